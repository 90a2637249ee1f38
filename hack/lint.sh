#!/usr/bin/env bash
# Runs gofmt, go vet and golangci-lint, which it fetches if need be.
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
say "go vet"
go vet ./...
say "golangci-lint"
"$folder/golangci-lint" run ./...
