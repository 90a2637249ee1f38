#!/usr/bin/env bash
# Prints a folder with the root file system of a Kubernetes node, and makes it
# first if need be: Debian 13 with systemd, containerd and CNI plugins.
set -euo pipefail
source "$(dirname "$0")/lib.sh"

packages=linux-image-cloud-amd64,initramfs-tools,systemd,systemd-sysv,udev,dbus,kmod,apparmor,procps,mount
packages+=,containerd,runc,containernetworking-plugins,iptables,nftables,ipvsadm,conntrack,iproute2,ethtool,keepalived

folder="$cache/node-$(sha256sum <"$0" | cut -c 1-12)"
if [[ ! -e $folder/.complete ]]; then
	from_debian mmdebstrap mmdebstrap debian-archive-keyring
	say "Making a node's file system in $folder"
	rm -rf "$folder"
	mkdir -p "$cache"
	# The initramfs needs only to find the disk, and a small one boots sooner under emulation.
	mmdebstrap --quiet --variant=apt --include="$packages" \
		--setup-hook='mkdir -p "$1/etc/initramfs-tools/conf.d" "$1/usr/share/initramfs-tools/modules.d"' \
		--setup-hook='echo MODULES=list >"$1/etc/initramfs-tools/conf.d/list"' \
		--setup-hook='printf "%s\n" virtio_pci virtio_blk crc32c ext4 >"$1/usr/share/initramfs-tools/modules.d/disk"' \
		trixie "$folder" >&2
	touch "$folder/.complete"
fi
echo "$folder"
