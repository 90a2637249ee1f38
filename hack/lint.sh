#!/usr/bin/env bash
# Runs gofmt, go vet, the check of compatibility and golangci-lint, which it fetches if need be.
set -euo pipefail
source "$(dirname "$0")/lib.sh"
cd "$(dirname "$0")/.."

version=2.12.2
folder="$cache/golangci-lint-$version/bin"

if have golangci-lint && [[ $(golangci-lint version --short 2>/dev/null) == "$version" ]]; then
	folder=$(dirname "$(command -v golangci-lint)")
elif [[ ! -x $folder/golangci-lint ]] && ! from_conda_forge "golangci-lint-$version" "golangci-lint=$version"; then
	say "Building golangci-lint $version into $folder"
	GOBIN="$folder" go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$version"
fi

say "gofmt"
unformatted=$(gofmt -l .)
if [[ -n $unformatted ]]; then
	say "Run gofmt -w on:"
	say "$unformatted"
	exit 1
fi
say "go vet for linux"
GOOS=linux go vet -tags cluster ./...
# The command line and the demo are for macOS too. Nothing runs what this compiles, so it is not optimized.
say "go vet for darwin"
GOOS=darwin go vet -gcflags='all=-N -l' -tags cluster ./...
hack/compatibility.sh
status=0
findings=$(hack/progress.sh golangci-lint "$folder/golangci-lint" run ./...) || status=$?
# Checkouts share its cache. A finding that comes from there bears another
# checkout's path, and is judged by the nolint comments in that one's files.
if ((status != 0)) && grep -q '^\.\./' <<<"$findings"; then
	say "Another checkout has filled golangci-lint's cache. Running again without it."
	"$folder/golangci-lint" cache clean
	exec "$folder/golangci-lint" run ./...
fi
echo "$findings"
exit $status
