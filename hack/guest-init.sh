#!/bin/busybox sh
# shellcheck shell=sh
# The first process of the lab's guest. It sees the host's files, keeps its own
# writes in memory, runs the script that lab.sh left for it, and powers off.
/bin/busybox --install -s /bin
trap 'poweroff -f' EXIT
set -e

mkdir -p /dev /proc /host /memory /guest /exchange
mount -t devtmpfs dev /dev
mount -t proc proc /proc
hostname lab
/bin/modprobe -a virtio_pci virtio_console 9pnet_virtio 9p overlay crc32c_generic
# Emulated, a walk through a table of the default size takes seconds.
/bin/modprobe nf_conntrack hashsize=16384

mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,cache=loose,ro host /host
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000 exchange /exchange
mount -t tmpfs memory /memory
mkdir /memory/upper /memory/work
mount -t overlay -o lowerdir=/host,upperdir=/memory/upper,workdir=/memory/work guest /guest
mount -t devtmpfs dev /guest/dev
mount -t proc proc /guest/proc
mount -t sysfs sys /guest/sys
mount -t tmpfs run /guest/run
mkdir -p /guest/lib/modules /guest/run/exchange /guest/run/tmp
mount --bind /lib/modules /guest/lib/modules
mount --bind /exchange /guest/run/exchange

status=0
TMPDIR=/run/tmp chroot /guest /bin/bash /run/exchange/command || status=$?
echo "$status" >/exchange/status
