#!/usr/bin/env bash
# Prints the plain manifest of a provider, gce or metal, or for metal-bgp what BGP adds. Further flags go to helm.
set -euo pipefail
cd "$(dirname "$0")/.."

provider=${1:?usage: hack/manifest.sh gce|metal|metal-bgp [helm flags]}
shift
values=(--set "provider=${provider%-bgp}")
[[ $provider != metal-bgp ]] || values+=(--set metal.bird.enabled=true --show-only templates/bird.yaml)
if [[ $provider == metal* ]]; then
	values+=(--set 'metal.config.pools[0].name=default' --set 'metal.config.pools[0].addresses={192.0.2.10-192.0.2.20}')
	# A published manifest must hold no key.
	values+=(--set metal.replication.existingSecret=holdfast-replication)
fi
helm=${HELM:-$(hack/helm.sh)}
objects=$("$helm" template holdfast deploy/chart --namespace holdfast-system "${values[@]}" "$@")

echo "# Rendered from deploy/chart by make generate. docs/guides/install.md says what to set in your copy."
[[ $provider == metal-bgp ]] || cat <<END
apiVersion: v1
kind: Namespace
metadata:
  name: holdfast-system
  labels:
    # Pods here use the host's network.
    pod-security.kubernetes.io/enforce: privileged
END
[[ $provider != metal-bgp ]] || objects=${objects#---}
# Versions of helm differ in the empty lines that they leave.
grep -v -e '^$' -e '^# Source:' <<<"$objects"
