#!/usr/bin/env bash
# Builds both images for this machine's architecture, as archives that containerd
# and Docker load. It needs no daemon.
#
#   VERSION   The programs' stamp, and the images' tag. Without it the tag is dev.
#   REGISTRY  Where to push them, such as registry.example/team.
#   BASE      The base image. If it cannot be pulled, or is "none", one is made.
#   DIST      The folder for the programs and the archives.
set -euo pipefail
source "$(dirname "$0")/lib.sh"
cd "$(dirname "$0")/.."

dist=${DIST:-dist}
base=${BASE:-docker.io/library/debian:13-slim}
# A tag cannot hold the plus sign of a semantic version.
tag=${VERSION:-dev}
tag=${tag//+/_}
registry=${REGISTRY:-localhost}
arch=$(go env GOHOSTARCH)

# Like Debian's slim image, the base has no manuals, and nothing of this machine's.
make_base() {
	local root=$dist/base.tar container
	from_debian mmdebstrap mmdebstrap debian-archive-keyring
	say "Making a minimal Debian 13 as $1"
	mmdebstrap --quiet --variant=apt --format=tar \
		--dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
		--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-include=/usr/share/doc/*/copyright' \
		--customize-hook='truncate -s 0 "$1/etc/hostname" "$1/etc/resolv.conf"' trixie "$root"
	container=$(own_buildah from scratch)
	own_buildah add --quiet "$container" "$root" / >/dev/null
	own_buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
	own_buildah commit --quiet --rm "$container" "$1" >/dev/null
	rm "$root"
}

from_debian buildah buildah
PLATFORMS=linux/$arch hack/dist.sh >/dev/null

# What is cached holds Debian's packages, whose fixes a release must not miss.
layers=(--layers)
[[ -z ${VERSION:-} ]] || layers=(--no-cache)

if [[ $base == none ]] || ! own_buildah pull --quiet --policy always "$base" >/dev/null; then
	[[ $base == none ]] || say "$base cannot be pulled, so the base is made from Debian's packages."
	base=localhost/holdfast-base:trixie
	if [[ -n ${VERSION:-} ]] || ! own_buildah inspect --type image "$base" &>/dev/null; then
		make_base "$base"
	fi
fi

for part in controller agent; do
	name=${registry%/}/holdfast-$part:$tag archive=$dist/holdfast-$part.tar
	say "Building $name into $archive"
	own_buildah build "${layers[@]}" --pull-never --platform "linux/$arch" --build-arg "BASE=$base" \
		--label "holdfast-lb.io/image=$part" --file "deploy/images/$part.Dockerfile" --tag "$name" "$dist" &>"$dist/build.log" || {
		cat "$dist/build.log" >&2
		exit 1
	}
	own_buildah push --quiet "$name" "docker-archive:$archive:$name"
	if [[ -n ${REGISTRY:-} ]]; then
		say "Pushing $name"
		own_buildah push --quiet "$name" "docker://$name"
	fi
done
rm "$dist/build.log"
# Otherwise the store would grow by both programs with every build.
own_buildah images --quiet --filter dangling=true --filter label=holdfast-lb.io/image | while read -r image; do
	own_buildah rmi "$image" >/dev/null
done
