#!/usr/bin/env bash
# Builds static programs into dist/OS_ARCH/, and their checksums into
# dist/SHA256SUMS. PLATFORMS, VERSION and DIST override the defaults below.
set -euo pipefail
source "$(dirname "$0")/lib.sh"
cd "$(dirname "$0")/.."

dist=${DIST:-dist}
platforms=${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}
commit=$(git rev-parse HEAD)
tree=clean
[[ -z $(git status --porcelain) ]] || tree=dirty
version=${VERSION:-$(git describe --tags --match 'v[0-9]*' 2>/dev/null || echo "v0.0.0-dev+${commit:0:12}")}

# The framework parses the version as the program starts, and panics on a bad one.
number='(0|[1-9][0-9]*)'
if [[ ! $version =~ ^v$number\.$number\.$number([-+][0-9A-Za-z.+-]+)?$ ]]; then
	say "VERSION=$version is not a semantic version, such as v1.2.3."
	exit 1
fi

ldflags='-s -w'
# The commit's date, so that the same commit gives the same bytes.
for stamp in "gitVersion=$version" "gitMajor=${BASH_REMATCH[1]}" "gitMinor=${BASH_REMATCH[2]}" "gitCommit=$commit" \
	"gitTreeState=$tree" "buildDate=$(TZ=UTC git log -1 --date=format-local:%Y-%m-%dT%H:%M:%SZ --format=%cd)"; do
	ldflags+=" -X k8s.io/component-base/version.$stamp -X k8s.io/client-go/pkg/version.$stamp"
done

rm -rf "$dist"/{linux,darwin}_* "$dist"/holdfast-*.tar
for platform in $platforms; do
	os=${platform%/*} arch=${platform#*/}
	folder=$dist/${os}_$arch
	commands=(./cmd/holdfast)
	[[ $os != linux ]] || commands+=(./cmd/cloud-controller-manager ./cmd/holdfast-agent)
	say "Building $version into $folder; a first build takes several minutes."
	GOOS=$os GOARCH=$arch nice -n 19 go build -ldflags "$ldflags" -o "$folder/" "${commands[@]}"
	ln "$folder/holdfast" "$folder/kubectl-holdfast"
done

checksum=(sha256sum)
have sha256sum || checksum=(shasum -a 256)
(cd "$dist" && "${checksum[@]}" -- */* >SHA256SUMS)
cat "$dist"/SHA256SUMS
