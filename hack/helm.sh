#!/usr/bin/env bash
# Prints the path of helm, and fetches it first if need be.
set -euo pipefail
source "$(dirname "$0")/lib.sh"

version=4.2.0

# The pinned one comes first: another may space the plain manifests differently.
if from_conda_forge "helm-$version" "kubernetes-helm=$version"; then
	echo "$cache/helm-$version/bin/helm"
elif ! command -v helm; then
	say "helm is missing. conda-forge has it as kubernetes-helm."
	exit 1
fi
