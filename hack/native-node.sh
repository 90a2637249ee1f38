#!/usr/bin/env bash
# The first process of a Kubernetes node that runs on this kernel, in namespaces that
# e2e/cluster has made for it. It changes no setting of the host.
#
#   hack/native-node.sh NAME FOLDER
set -euo pipefail
name=$1 work=$2 root=$2/root

hostname "$name"
mkdir -p "$work"/{upper,work,root,containerd,kubelet,settings}
mount -t overlay -o "lowerdir=$HOLDFAST_NODE_ROOT,upperdir=$work/upper,workdir=$work/work" node "$root"
mkdir -p "$root"/{images,assets,old,var/lib/kubelet,var/lib/containerd}
mount --bind -o ro "$HOLDFAST_CLUSTER/dist" "$root/images"
mount --bind -o ro "$KUBEBUILDER_ASSETS" "$root/assets"
# containerd's own overlays cannot lie on another.
for folder in containerd kubelet; do mount --bind "$work/$folder" "$root/var/lib/$folder"; done
mount -t proc proc "$root/proc"
mount -t sysfs -o ro sys "$root/sys"
mount -t cgroup2 cgroup "$root/sys/fs/cgroup"
mount -t tmpfs run "$root/run"
mount -t tmpfs dev "$root/dev"
for device in null zero full random urandom tty; do
	touch "$root/dev/$device"
	mount --bind "/dev/$device" "$root/dev/$device"
done
ln -s /proc/self/fd "$root/dev/fd"
mkdir "$root/dev/shm"
# The kubelet hangs on this unless someone holds it open.
mkfifo "$root/dev/kmsg"
exec 9<>"$root/dev/kmsg"

# Only the network's settings are the node's own. The kubelet insists on six others, and gets plain files for them.
mount --bind "$root/proc/sys/net" "$root/proc/sys/net"
mount --rbind "$root/proc/sys" "$root/proc/sys"
mount -o remount,bind,ro "$root/proc/sys"
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	file=$work/settings/${setting//[\/=]/-}
	echo "${setting#*=}" >"$file"
	mount --bind "$file" "$root/proc/sys/${setting%=*}"
done

cp "$(dirname "$0")/../e2e/cluster/testdata/native/containerd.toml" "$root/etc/containerd/config.toml"
: >"$root/etc/resolv.conf"
cd "$root"
pivot_root . old
cd /
hash -r
umount --lazy /old
mount --make-rshared /
echo 1 >/proc/sys/net/ipv4/ip_forward

containerd &
until [[ -S /run/containerd/containerd.sock ]]; do
	sleep 0.1
	kill -0 $!
done
for archive in /images/*.tar; do ctr --namespace k8s.io images import - <"$archive"; done
touch /run/booted
wait
