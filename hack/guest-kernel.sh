#!/usr/bin/env bash
# Prints a folder that holds Debian's kernel (vmlinuz) and an initramfs for the
# bare-metal lab (initrd), and makes them first if need be.
set -euo pipefail
source "$(dirname "$0")/lib.sh"
init="$(cd "$(dirname "$0")" && pwd)/guest-init.sh"

# The guest loads these on demand, as a real node does.
wanted='virtio_pci|virtio_console|9p|9pnet_virtio|overlay|crc32c_generic|veth|bridge|dummy|vxlan|nlmon'
wanted+='|ip_vs.*|ip_set.*|nf_.*|nfnetlink.*|nft_.*|xt_.*|ipt_REJECT|ip6t_REJECT'

folder="$cache/guest-$(cat "$0" "$init" | sha256sum | cut -c 1-12)"
if [[ -e $folder/.complete ]]; then
	echo "$folder"
	exit
fi

from_debian cpio cpio
from_debian depmod kmod
from_debian busybox busybox-static
if ldd "$(command -v busybox)" &>/dev/null; then
	say "busybox is not static. On Debian: apt-get install busybox-static"
	exit 1
fi

# Kept apart from the result, so that an edit of these scripts needs no download.
unpacked="$cache/debian-kernel"
if [[ ! -e $unpacked/.complete ]]; then
	image() { apt-cache depends linux-image-amd64 2>/dev/null | awk '$1 == "Depends:" { print $2; exit }'; }
	if [[ -z $(image) && $EUID -eq 0 ]] && have apt-get; then
		apt-get update -qq >&2
	fi
	if [[ -z $(image) ]]; then
		say "The guest's kernel is Debian's linux-image-amd64, which apt does not offer here."
		exit 1
	fi
	say "Fetching $(image) into $unpacked"
	rm -rf "$unpacked"
	mkdir -p "$unpacked"
	(cd "$unpacked" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$(image)" && dpkg -x ./*.deb . && rm ./*.deb) >&2
	# Since Debian 13 the modules are under /usr.
	[[ -d $unpacked/lib ]] || ln -s usr/lib "$unpacked/lib"
	depmod -b "$unpacked" "$(ls "$unpacked/lib/modules")"
	touch "$unpacked/.complete"
fi

release=$(ls "$unpacked/lib/modules")
root="$folder/root"
modules="lib/modules/$release"
rm -rf "$folder"
mkdir -p "$root"/{bin,sbin,"$modules"}
cp "$(command -v busybox)" "$root/bin/busybox"
# IPVS itself is loaded only by name, so that a test can see an agent without it.
printf '#!/bin/sh\ncase "$*" in *family-IPVS*) exit 1 ;; esac\nexec /bin/modprobe "$@"\n' >"$root/sbin/modprobe"
chmod +x "$root/sbin/modprobe"
install -m 755 "$init" "$root/init"
grep -E "/($wanted)\.ko[.a-z]*:" "$unpacked/$modules/modules.dep" | tr -d : | tr ' ' '\n' | sort -u |
	(cd "$unpacked/$modules" && cpio --quiet -pd "$root/$modules")
find "$root" -name '*.ko.xz' -exec busybox unxz {} +
cp "$unpacked/$modules"/modules.{builtin,builtin.modinfo,order} "$root/$modules"
depmod -b "$root" "$release"
(cd "$root" && find . | cpio --quiet -o -H newc -R 0:0) >"$folder/initrd"
cp "$unpacked/boot/vmlinuz-$release" "$folder/vmlinuz"
rm -rf "$root"
touch "$folder/.complete"
echo "$folder"
