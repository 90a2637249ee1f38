#!/usr/bin/env bash
# Fails on a change that breaks what was released: the Go API, or a flag, key,
# chart value, annotation, Event reason, metric or stored file.
set -euo pipefail
source "$(dirname "$0")/lib.sh"
cd "$(dirname "$0")/.."

version=v0.0.0-20261121134650-e1094eeca1b5
apidiff="$cache/apidiff-${version##*-}/bin/apidiff"
if [[ ! -x $apidiff ]]; then
	say "Building apidiff into ${apidiff%/*}"
	GOBIN="${apidiff%/*}" go install "golang.org/x/exp/cmd/apidiff@$version"
fi
module=$(go list -m)
# Some names exist only there.
export GOOS=linux

# Every commit on main counts as released, so this is held to the latest one too.
latest=$(git merge-base HEAD origin/main 2>/dev/null || echo $first_release)
if git diff --quiet "$latest" 2>/dev/null; then
	latest=$first_release
fi
for commit in $(printf '%.12s\n' $first_release "$latest" | uniq); do
	say "Comparing the Go API with that of $commit"
	tree=$(released_tree "$commit")
	api="$tree/.api-${version##*-}-$(go env GOVERSION)"
	if [[ ! -e $api ]]; then
		(cd "$tree" && "$apidiff" -m -w "$api.part" "$module")
		mv "$api.part" "$api"
	fi
	# apidiff succeeds whatever it finds.
	breaks=$("$apidiff" -m -incompatible "$api" "$module" 2> >(grep -v '^Ignoring internal package' >&2))
	if [[ -n $breaks ]]; then
		say "These changes break programs that were written against it:"
		say "$breaks"
		exit 1
	fi
done
unset GOOS

say "Comparing names and files with those of version 1"
packages=$(git ls-files '*/testdata/version1/*' | sed 's,^,./,; s,/testdata/.*,,' | uniq)
# shellcheck disable=SC2086 # One word for each package.
HELM=$(hack/helm.sh) go test -run 'OfVersion1$' $packages
