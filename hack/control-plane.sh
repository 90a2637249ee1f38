#!/usr/bin/env bash
# Prints a folder that holds etcd, kube-apiserver and kubectl, and fetches them
# first if need be.
set -euo pipefail
source "$(dirname "$0")/lib.sh"

kubernetes=1.34.3

if [[ -n ${KUBEBUILDER_ASSETS:-} ]]; then
	for program in etcd kube-apiserver kubectl; do
		if [[ ! -x $KUBEBUILDER_ASSETS/$program ]]; then
			say "KUBEBUILDER_ASSETS=$KUBEBUILDER_ASSETS has no $program. Unset it to have one fetched."
			exit 1
		fi
	done
	# Tests run in their own folders, so the path must be absolute.
	cd "$KUBEBUILDER_ASSETS" && pwd
elif from_conda_forge "kubernetes-$kubernetes" "kubernetes-server=$kubernetes" "kubernetes-client=$kubernetes" etcd; then
	echo "$cache/kubernetes-$kubernetes/bin"
else
	if [[ ! -x $cache/bin/setup-envtest ]]; then
		say "Building setup-envtest into $cache/bin"
		GOBIN="$cache/bin" go install sigs.k8s.io/controller-runtime/tools/setup-envtest@latest >&2
	fi
	"$cache/bin/setup-envtest" use "${kubernetes%.*}.x" --bin-dir "$cache/envtest" --print path
	echo
fi
