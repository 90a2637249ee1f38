#!/usr/bin/env bash
# Runs the bare-metal lab, on this kernel if it can and otherwise in a guest.
#
#   hack/lab.sh test [-test.run=PATTERN ...]
#   hack/lab.sh bench [-measure=LIST] [-rounds=N] [-clients=N] [-connections=N] [-rate=N]
#   hack/lab.sh bench-ipvs [the same flags]
#   hack/lab.sh demo
#   hack/lab.sh tutorial
#
# Whatever needs no IPVS runs on this kernel in any case, if the user is root.
# The programs' logs are left in bin/lab/logs.
set -euo pipefail
source "$(dirname "$0")/lib.sh"
cd "$(dirname "$0")/.."
PATH="$PATH:/usr/sbin:/sbin"

mode=${1:?usage: hack/lab.sh test|bench|bench-ipvs|demo|tutorial [flags]}
shift
out="${LAB_DIR:-$PWD/bin/lab}"

# Without these the emulated guest reads its clock from a device, and translates
# a program anew each time that it is run at another address.
quick='tsc=reliable norandmaps mitigations=off init_on_alloc=0 apparmor=0 audit=0'

with_ipvs='^Test(Agent|ControlPlane|Services)'

skip() {
	echo "--- SKIP: the bare-metal lab: $*"
	[[ $mode == test && ${CI:-} != true ]] && exit 0
	say "A skip fails a benchmark, and any run with CI=true."
	exit 1
}

# The trial is made in a network namespace that ends with it.
host_will_do() {
	[[ $EUID -eq 0 && ${LAB_GUEST:-} != 1 ]] && unshare --net sh -ec '
		ipvsadm -A -t 192.0.2.1:80 -s mh
		ip link add trial0 type nlmon
		ip link add trial1 type vxlan id 1 dstport 4789' &>/dev/null
}

# A guest that has crashed or hung says nothing about the product. These end it.
fragile='oops=panic softlockup_panic=1 sysctl.kernel.panic_on_rcu_stall=1 panic=-1'
guest_failed=125

# relay SECONDS passes the guest's output on, and ends a guest that is silent for that long.
relay() {
	local line pid
	while IFS= read -r -t "$1" line; do
		[[ $line == *'reboot: Power down'* ]] || echo "${line%$'\r'}"
	done
	# QEMU removes the file as it ends, which may be at any moment now.
	{ read -r pid <"$out/guest.pid" && kill "$pid"; } 2>/dev/null || true
}

# boot SECONDS ACCELERATOR CPU runs $out/command in the guest, and returns its status.
boot() {
	rm -f "$out/status" "$out/guest.pid"
	qemu-system-x86_64 -accel "$2" -cpu "$3" -smp "$(($(nproc) < 4 ? 2 : 4))" -m 4096 -pidfile "$out/guest.pid" \
		-nodefaults -nic none -display none -no-reboot -serial stdio \
		-kernel "$guest/vmlinuz" -initrd "$guest/initrd" -append "console=ttyS0 loglevel=1 $fragile $quick" \
		-virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
		-virtfs "local,path=$out,mount_tag=exchange,security_model=none" </dev/null | relay "$1"
	if [[ ! -s $out/status ]]; then
		say "The guest ended or hung before its command did."
		return $guest_failed
	fi
	return "$(<"$out/status")"
}

# Inside another virtual machine, /dev/kvm may open and yet run nothing.
kvm_works() {
	[[ -w /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo && echo true >"$out/command" && boot 10 kvm host &>/dev/null
}

[[ $(uname -s) == Linux ]] || skip "it needs Linux"
missing=0
for need in keepalived:keepalived nft:nftables ipvsadm:ipvsadm iptables:iptables ipset:ipset conntrack:conntrack \
	ip:iproute2 modprobe:kmod setpriv:util-linux bird:bird2 vtysh:frr; do
	from_debian "${need%:*}" "${need#*:}" || missing=1
done
((missing == 0)) || skip "the programs named above are missing"
assets=$(hack/control-plane.sh)

# unpack NAME turns an image's archive into a folder and a file with its configuration.
unpack() {
	local archive="$out/dist/$1.tar" manifest layer
	manifest=$(tar -xOf "$archive" manifest.json)
	mkdir -p "$out/images/$1"
	tar -xOf "$archive" "$(grep -oE '[0-9a-f]{64}\.json' <<<"$manifest")" >"$out/images/$1.json"
	for layer in $(grep -oE '[0-9a-f]{64}\.tar' <<<"$manifest"); do
		tar -xOf "$archive" "$layer" | tar -x -C "$out/images/$1"
	done
}

images=
rm -rf "$out/logs" "$out/images"
mkdir -p "$out/logs"
go build -o "$out/" ./cmd/cloud-controller-manager ./cmd/holdfast-agent
case $mode in
test)
	go build -o "$out/" ./cmd/holdfast ./e2e/cmd/confine
	go test -c -o "$out/suite" ./e2e/metal
	command=("$out/suite" -test.v -test.timeout=25m -test.parallel=16 "$@")
	# Others have no way to unpack or enter an image, and the tests of images then skip.
	if [[ $EUID -eq 0 ]]; then
		DIST=$out/dist BASE=${BASE:-none} VERSION='' REGISTRY='' hack/images.sh
		unpack holdfast-agent
		unpack holdfast-controller
		images=$out/images
	fi
	;;
bench)
	go build -o "$out/" ./e2e/cmd/bench-metal
	command=("$out/bench-metal" "$@")
	;;
bench-ipvs)
	go build -o "$out/" ./e2e/cmd/bench-metal
	# An emulated guest cannot carry the full load.
	lighter=(-connections=1000 -rate=50 -rounds=3)
	! host_will_do || lighter=()
	command=("$out/bench-metal" -plane=ipvs '-measure=moves,control-plane' "${lighter[@]}" "$@")
	;;
demo)
	go build -o "$out/" ./e2e/cmd/demo-metal
	command=("$out/demo-metal" "$@")
	;;
tutorial)
	[[ $EUID -eq 0 ]] || skip "it needs root"
	from_debian curl curl
	go build -o "$out/" ./e2e/cmd/demo-metal ./cmd/holdfast
	# The reader's shell needs the terminal, so nothing is piped.
	exec unshare --net env "KUBEBUILDER_ASSETS=$assets" "HOLDFAST_LAB_PROGRAMS=$out" "HOLDFAST_LAB_DEPLOY=$PWD/deploy" \
		"HOLDFAST_LAB_LOGS=$out/logs" "$out/demo-metal" -tutorial
	;;
*)
	say "There is no mode $mode."
	exit 2
	;;
esac
# Emulated, waking a thread is dear.
environment=(env GOMAXPROCS=1 GOGC=400 "PATH=$PATH" "KUBEBUILDER_ASSETS=$assets" "HOLDFAST_LAB_PROGRAMS=$out"
	"HOLDFAST_LAB_IMAGES=$images" "HOLDFAST_LAB_DEPLOY=$PWD/deploy")

# The controller's image listens on every address, so it gets a network of its own.
# The API server wants a default route there.
controller_image() {
	[[ $mode == test && $# -eq 0 ]] || return 0
	nice go test -c -o "$out/images-suite" ./e2e/images
	local isolated=()
	[[ $EUID -ne 0 ]] || isolated=(unshare --net sh -ec 'ip link set lo up; ip link add lan up type bridge
		ip address add 192.0.2.1/24 dev lan; ip route add default via 192.0.2.254; exec "$@"' -)
	(cd e2e/images && nice "${isolated[@]}" "${environment[@]}" GOMAXPROCS= "$out/images-suite" -test.v)
}

# Real kubelets run the same images.
native_cluster() {
	[[ $mode == test && $# -eq 0 && $EUID -eq 0 && $(uname -m) == x86_64 ]] || return 0
	IMAGES=$out/dist nice hack/cluster.sh native
}

run() {
	if [[ $mode == bench || $mode == demo ]]; then
		[[ $EUID -eq 0 ]] || skip "it needs root"
		unshare --net "${environment[@]}" GOMAXPROCS= GOGC= "HOLDFAST_LAB_LOGS=$out/logs" "${command[@]}"
		return
	fi
	if host_will_do; then
		say "Running the lab on this kernel, $(uname -r)"
		unshare --net "${environment[@]}" "HOLDFAST_LAB_LOGS=$out/logs" "${command[@]}"
		controller_image "$@"
		native_cluster "$@"
		return
	fi
	[[ $(uname -m) == x86_64 ]] || skip "it needs root and IPVS, or else an x86-64 host for its guest"
	from_debian qemu-system-x86_64 qemu-system-x86 || skip "it needs root and IPVS, or else QEMU"
	guest=$(hack/guest-kernel.sh) || skip "there is no kernel for its guest"
	# Emulated AVX is slower than the code that it replaces.
	local machine=(tcg 'qemu64,+aes,+pclmulqdq,+ssse3,+sse4.1,+sse4.2,+popcnt')
	kvm_works && machine=(kvm host)
	say "Running the lab in a guest, with ${machine[0]}"
	local on_host=(true)
	if [[ $mode == test && $EUID -eq 0 ]]; then
		on_host=(unshare --net "${environment[@]}" "HOLDFAST_LAB_LOGS=$out/logs" "${command[@]}" -test.skip="$with_ipvs")
		command+=(-test.skip='^Test(VRRP|Nftables)')
	fi
	# The guest mostly waits, and leaves time for these.
	{
		"${on_host[@]}"
		controller_image "$@"
		native_cluster "$@"
	} &>"$out/beside" &
	local beside=$!
	printf '%q ' "${environment[@]}" HOLDFAST_LAB_LOGS=/run/exchange/logs "${command[@]}" >"$out/command"
	local attempt status
	for attempt in 1 2 3; do
		status=0
		boot 360 "${machine[@]}" || status=$?
		# A test that has failed is never run again.
		if ((status != guest_failed)) || grep -qE '^ +[a-z_]+\.go:[0-9]+: |--- FAIL' "$out/output"; then
			break
		fi
		say "That was attempt $attempt of 3."
	done
	wait "$beside" || status=1
	cat "$out/beside"
	return $status
}

run "$@" | tee "$out/output"
if grep -q '^ *--- SKIP' "$out/output"; then
	say "Some tests were skipped."
	[[ ${CI:-} != true ]]
fi
