# shellcheck shell=bash
# Shared by the scripts in this folder. Progress goes to standard error,
# because some of them print a result.

cache="${XDG_CACHE_HOME:-$HOME/.cache}/holdfast"

# Everything is built as a release is, so that lint, the lab and the images compile each dependency once.
export CGO_ENABLED=0
GOFLAGS=$(go env GOFLAGS)
[[ $GOFLAGS == *-trimpath* ]] || GOFLAGS+=' -trimpath'
export GOFLAGS

say() { echo "$*" >&2; }

have() { command -v "$1" >/dev/null; }

# from_conda_forge NAME PACKAGE... makes sure that $cache/NAME holds the
# packages. It fails if it does not and there is no conda client.
from_conda_forge() {
	local prefix="$cache/$1" client
	shift
	# Written last, so that an interrupted download is not taken for a whole one.
	[[ -e $prefix/.complete ]] && return
	for client in micromamba mamba conda; do
		have "$client" || continue
		say "Fetching $* from conda-forge into $prefix"
		rm -rf "$prefix"
		mkdir -p "$cache"
		if "$client" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2; then
			touch "$prefix/.complete"
			return
		fi
	done
	return 1
}

# from_debian PROGRAM PACKAGE... makes sure that PROGRAM is on PATH. It installs
# the packages if it may, and otherwise names them and fails.
from_debian() {
	local program=$1
	shift
	have "$program" && return
	if [[ $EUID -ne 0 ]] || ! have apt-get; then
		say "$program is missing. On Debian: apt-get install $*"
		return 1
	fi
	say "Installing $*"
	apt-get update -qq >&2 || return
	# The tests start their own daemons. This file keeps a package from starting one on the host.
	local policy=/usr/sbin/policy-rc.d ours= status=0
	if [[ ! -e $policy ]]; then
		ours=$policy
		install -m 755 /dev/stdin "$policy" <<<$'#!/bin/sh\nexit 101'
	fi
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >&2 || status=$?
	[[ -z $ours ]] || rm "$ours"
	return $status
}

# own_buildah is buildah with a store of its own, and without a container runtime.
own_buildah() {
	BUILDAH_ISOLATION=chroot buildah --root "$cache/containers" --runroot "${XDG_RUNTIME_DIR:-/run}/holdfast-containers" "$@"
}

# first_release is the commit whose API, flags and files every later one must keep.
first_release=6a972597fb13

# released_tree COMMIT prints a folder with the files of a commit.
released_tree() {
	local folder="$cache/tree-$1"
	if [[ ! -e $folder/.complete ]]; then
		if ! git cat-file -e "$1^{commit}" 2>/dev/null; then
			say "This checkout lacks the released commit $1. In a shallow clone: git fetch --unshallow"
			return 1
		fi
		mkdir -p "$folder"
		git archive "$1" | tar -x -C "$folder" || return
		touch "$folder/.complete"
	fi
	echo "$folder"
}
