#!/usr/bin/env bash
# Builds all that a release has into dist/release: the programs, both images, the
# chart, an SBOM of each archive, and checksums. It takes the variables of images.sh and dist.sh.
set -euo pipefail
source "$(dirname "$0")/lib.sh"
cd "$(dirname "$0")/.."

: "${VERSION:?name the release, as in VERSION=v1.2.3}"
dist=${DIST:-dist}
out=$dist/release
helm=$(hack/helm.sh)
if ! have syft; then
	from_conda_forge syft syft || {
		say "syft is missing. conda-forge has it."
		exit 1
	}
	PATH="$PATH:$cache/syft/bin"
fi
sbom() { SYFT_CHECK_FOR_APP_UPDATE=false syft scan --quiet "$1" --source-name "$2" --output "spdx-json=$out/$2.spdx.json"; }
rm -rf "$out"
mkdir -p "$out"

hack/images.sh
for part in controller agent; do
	name=holdfast-$part-image_$VERSION
	sbom "docker-archive:$dist/holdfast-$part.tar" "$name"
	gzip --no-name <"$dist/holdfast-$part.tar" >"$out/$name.tar.gz"
done

hack/dist.sh >/dev/null
for folder in "$dist"/*_*/; do
	name=holdfast_${VERSION}_$(basename "$folder")
	sbom "dir:$folder" "$name"
	cp LICENSE "$folder"
	tar -czf "$out/$name.tar.gz" -C "$folder" .
done

# The packaged chart names this release's images.
chart=$(mktemp -d)
trap 'rm -rf "$chart"' EXIT
cp -R deploy/chart/. "$chart"
registry=${REGISTRY:-localhost}
sed -i -E "s|localhost/(holdfast-[a-z]+):dev|${registry%/}/\1:${VERSION//+/_}|" "$chart/values.yaml"
"$helm" package "$chart" --version "${VERSION#v}" --app-version "$VERSION" --destination "$out" >&2

(cd "$out" && sums=$(sha256sum -- *) && echo "$sums" >SHA256SUMS)
cat "$out/SHA256SUMS"
