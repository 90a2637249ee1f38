#!/usr/bin/env bash
# Runs e2e/cluster: the images of make images on real kubelets, in two QEMU guests.
# With "native" first, the nodes are namespaces on this kernel, and use the data plane nftables.
# Flags go to the tests. The logs are left in bin/cluster/logs.
#
#   IMAGES  A folder that hack/images.sh has just filled, to use instead of building again.
set -euo pipefail
source "$(dirname "$0")/lib.sh"
cd "$(dirname "$0")/.."
PATH="$PATH:/usr/sbin:/sbin"

if [[ $EUID -ne 0 || $(uname -sm) != 'Linux x86_64' ]]; then
	say "This needs root, on Linux and x86-64."
	exit 1
fi
from_debian ip iproute2
assets=$(hack/control-plane.sh)
helm=$(hack/helm.sh)
node=$(hack/node-root.sh)

out=$PWD/bin/cluster
root=$out/root
rm -rf "$out"
mkdir -p "$out"/{logs,context}
if [[ -n ${IMAGES:-} ]]; then
	cp -a "$IMAGES" "$out/dist"
else
	DIST=$out/dist BASE=${BASE:-none} VERSION='' REGISTRY='' hack/images.sh
fi

# The control plane and the clients are in the suite's namespace, and the nodes are plugged into it.
run_suite() {
	go test -c -tags cluster -o "$out/suite" ./e2e/cluster
	cd e2e/cluster
	exec unshare --net env "KUBEBUILDER_ASSETS=$assets" "HELM=$helm" "HOLDFAST_CLUSTER=$out" "$1" \
		"$out/suite" -test.v -test.timeout=90m "${@:2}"
}

# derive NAME DOCKERFILE builds a further image from the files in $out/context.
derive() {
	echo "$2" >"$out/context/Dockerfile"
	own_buildah build --quiet --pull-never --tag "localhost/$1" "$out/context" >/dev/null
	own_buildah push --quiet "localhost/$1" "docker-archive:$out/dist/${1/:/-}.tar:localhost/$1"
	own_buildah rmi "localhost/$1" >/dev/null
}

say "Building the pods"
go build -ldflags=-s -o "$out/context/" ./e2e/cmd/pod
derive pod:dev $'FROM scratch\nCOPY pod /\nENTRYPOINT ["/pod"]'
if [[ ${1:-} == native ]]; then
	run_suite "HOLDFAST_NODE_ROOT=$node" -test.run=TestChart "${@:2}"
fi

for need in qemu-system-x86_64:qemu-system-x86 qemu-img:qemu-utils mke2fs:e2fsprogs; do
	from_debian "${need%:*}" "${need#*:}"
done
say "Building the first release"
released=$(released_tree $first_release)
CGO_ENABLED=0 go -C "$released" build -trimpath -ldflags=-s -o "$out/context/" ./cmd/cloud-controller-manager ./cmd/holdfast-agent
derive holdfast-controller:first $'FROM localhost/holdfast-controller:dev\nCOPY cloud-controller-manager /usr/local/bin/'
# The first release's own image could not serve, for want of this file.
echo 'ipv6-icmp 58' >"$out/context/protocols"
derive holdfast-agent:first $'FROM localhost/holdfast-agent:dev\nCOPY holdfast-agent /usr/local/bin/\nCOPY protocols /etc/'

say "Making the nodes' disk"
cp -a "$node" "$root"
cp -r e2e/cluster/testdata/node/. "$root"
cp "$assets"/{kubelet,kubeadm,kube-{proxy,apiserver,controller-manager,scheduler}} "$out/dist/linux_amd64/holdfast-agent" "$root/usr/local/bin/"
cp -L "$root/vmlinuz" "$root/initrd.img" "$out"
truncate -s 0 "$root/etc/resolv.conf" "$root/etc/machine-id"
rm "$root/etc/hostname"
systemctl() { chroot "$root" systemctl --quiet "$@" 2>>"$out/logs/systemctl.log"; }
systemctl enable systemd-networkd shell.socket containerd
systemctl mask keepalived nftables systemd-firstboot systemd-networkd-wait-online getty.target serial-getty@ttyS0 apt-daily{,-upgrade}.timer

# Importing takes seconds here, and minutes in a guest. The PID namespace ends containerd.
unshare --mount --net --pid --fork --kill-child bash -ec '
	mount -t proc proc "$0/proc"
	mount -t tmpfs run "$0/run"
	mount --rbind /dev "$0/dev"
	chroot "$0" containerd &>"$1/logs/import.log" &
	ctr() { chroot "$0" ctr --connect-timeout 1m --namespace k8s.io "$@" >/dev/null; }
	until [[ -S $0/run/containerd/containerd.sock ]]; do sleep 0.1; kill -0 $!; done
	for archive in "$1"/dist/*.tar; do ctr images import - <"$archive"; done
	# kubeadm wants these. The programs are mounted into them.
	for part in apiserver controller-manager scheduler; do
		ctr images tag localhost/holdfast-agent:dev "localhost/kube-$part:$2"
	done
	kill $!
	wait' "$root" "$out" "$("$assets/kubeadm" version --output short)"
mke2fs -q -t ext4 -d "$root" "$out/disk.raw" 8G >/dev/null
rm -rf "$root" "$out/context"

run_suite "HOLDFAST_FIRST_RELEASE=$released" "$@"
