//go:build linux

package metal_test

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-lb/holdfast/e2e/internal/image"
	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
	"github.com/holdfast-lb/holdfast/e2e/internal/traffic"
)

// pair is two directors with a VIP that its holder answers on by itself. It needs no IPVS or API server.
type pair struct {
	*metal.Lab

	vip            netip.Addr
	master, backup *metal.Director
}

func vipConfig(vips ...netip.Addr) metal.Config {
	return metal.Config{
		ControlPlane: metal.ControlPlane{
			VRRPInstances: []metal.VRRP{{VirtualIPs: vips, AdvertInterval: advertInterval.String()}},
		},
	}
}

// TestVRRP runs each scenario with this machine's keepalived, and with the image's.
func TestVRRP(t *testing.T) {
	for name, scenario := range map[string]func(*pair, *testing.T){
		"HealedPartition":  (*pair).healedPartition,
		"Announcements":    (*pair).announcements,
		"ForeignMaster":    (*pair).foreignMaster,
		"HandoverToNoOne":  (*pair).handoverToNoOne,
		"RebootWithFaults": (*pair).rebootWithFaults,
		"LaterInstall":     (*pair).laterInstall,
		"Cleanup":          (*pair).cleanup,
	} {
		for version, inImage := range map[string]bool{"host": false, "image": true} {
			t.Run(name+"/"+version, func(t *testing.T) {
				t.Parallel()
				scenario(startPair(t, inImage), t)
			})
		}
	}
	t.Run("NoInotify", func(t *testing.T) {
		t.Parallel()
		startPair(t, false).noInotify(t)
	})
}

func needImages(t *testing.T) image.Image {
	agent, err := image.Open("holdfast-agent")
	if err != nil {
		t.Skip(err)
	}
	return agent
}

func startPair(t *testing.T, inImage bool) *pair {
	p := &pair{Lab: newLab(t), vip: netlab.LAN(50)}
	if inImage {
		needImages(t)
	}
	must(t, p.Configure(vipConfig(p.vip)))
	for _, d := range p.Directors {
		d.KeepalivedImage = inImage
		listenOnSSH(t, d)
	}
	p.master, p.backup = p.Directors[0], p.Directors[1]
	start(t, p.master)
	p.awaitServed(t, p.master)
	start(t, p.backup)
	awaitEligible(t, p.backup)
	return p
}

func start(t *testing.T, d *metal.Director, wrapper ...string) {
	t.Helper()
	must(t, errors.Join(d.StartKeepalived(t.Context(), wrapper...), d.StartAgent(t.Context(), wrapper...)))
}

func stop(t *testing.T, d *metal.Director) {
	t.Helper()
	terminate(t, d.Agent)
	terminate(t, d.Keepalived)
}

func (p *pair) awaitServed(t *testing.T, by *metal.Director) {
	t.Helper()
	eventually(t, func() error {
		answer, err := traffic.Ask(t.Context(), p.Client, "tcp", netip.AddrPortFrom(p.vip, ssh), silence)
		return errors.Join(err, errorIf(answer.Server != by.Name, "%q answers, not %s", answer.Server, by))
	})
}

// healedPartition leaves the client silent, so that only an announcement can correct its ARP cache.
func (p *pair) healedPartition(t *testing.T) {
	for round := range 10 {
		run(t, p.Switch(),
			"nft add table bridge lab ; add chain bridge lab forward { type filter hook forward priority 0 ; } ; "+
				"add rule bridge lab forward ip protocol 112 drop")
		eventually(t, func() error {
			_, err := p.Holder(p.vip)
			return errorIf(err == nil, "there is still one master")
		})
		// A different length each time, so that either master can be the first to be heard.
		time.Sleep(2*time.Second + time.Duration(round)*advertInterval/10)
		run(t, p.Switch(), "nft delete table bridge lab")
		winner := holder(t, p.Lab, p.vip)
		mac := strings.Fields(run(t, winner.Host, "ip -brief link show eth0"))[2]
		// This is well before the slow refresh.
		deadline := time.Now().Add(10 * time.Second)
		for !strings.Contains(run(t, p.Client.Host, "ip neighbour show "+p.vip.String()), mac) {
			if time.Now().After(deadline) {
				t.Fatalf("after heal %d, the client keeps the loser's MAC", round+1)
			}
			time.Sleep(100 * time.Millisecond)
		}
	}
}

// countAnnouncements returns how many the client has heard for an address since this call.
func (p *pair) countAnnouncements(t *testing.T, vip netip.Addr) func() string {
	table, match := "arp", fmt.Sprintf("arp saddr ip %s arp daddr ip %[1]s", vip)
	if vip.Is6() {
		table, match = "ip6", fmt.Sprintf("ip6 saddr %s ip6 daddr ff02::1 icmpv6 type nd-neighbor-advert", vip)
	}
	table += fmt.Sprintf(" lab%x", vip.AsSlice())
	run(t, p.Client.Host, fmt.Sprintf("nft add table %s ; "+
		"add chain %[1]s input { type filter hook input priority 0 ; } ; add rule %[1]s input %s counter",
		table, match))
	return func() string {
		return regexp.MustCompile(`packets (\d+)`).FindStringSubmatch(run(t, p.Client.Host, "nft list table "+table))[1]
	}
}

func (p *pair) announcements(t *testing.T) {
	vips := []netip.Addr{p.vip, netlab.LAN6(50), netlab.LAN(51)}
	time.Sleep(election) // The first announcement is repeated.
	var counts []func() string
	for n, vip := range vips {
		counts = append(counts, p.countAnnouncements(t, vip))
		if n == 0 {
			continue
		}
		must(t, p.Configure(vipConfig(vips[:n+1]...)))
		eventually(t, func() error { return errorIf(counts[n]() == "0", "the new VIP %s is not announced", vip) })
		awaitQuiet(t, p.master)
		time.Sleep(election)
		if n == 1 {
			run(t, p.Client.Host, fmt.Sprintf("nft delete table ip6 lab%x", vip.AsSlice()))
			counts[n] = p.countAnnouncements(t, vip)
		}
	}
	for n, vip := range vips[:2] {
		if got := counts[n](); got != "0" {
			t.Errorf("adding another VIP announced %s %s times", vip, got)
		}
	}
	if log := p.master.Keepalived.Output(); strings.Contains(log, "Error") {
		t.Errorf("keepalived has logged errors:\n%s", log)
	}
	for n, vip := range vips[:2] {
		eventually(t, func() error { return errorIf(counts[n]() == "0", "%s is never refreshed", vip) })
	}
}

// foreignMaster starts another cluster's director, with the same router ID and another VIP.
func (p *pair) foreignMaster(t *testing.T) {
	other, vip := p.Directors[2], netlab.LAN(60)
	other.ConfigFile = p.Path("other.yaml")
	config := vipConfig(vip)
	must(t, config.Write(other.ConfigFile))
	start(t, other)
	awaitProblem(t, other, "router ID 51 on eth0 has a foreign master")
	awaitProblem(t, other, "change controlPlane.vrrpInstances[0].routerID")
	// The true backup has been one for longer.
	must(t, errors.Join(p.master.Ready(bounded(t)), p.backup.Ready(bounded(t))))

	config.ControlPlane.VRRPInstances[0].RouterID = 52
	must(t, config.Write(other.ConfigFile))
	eventually(t, heldBy(p.Lab, vip, other))
	awaitReady(t, other)
}

func (p *pair) handoverToNoOne(t *testing.T) {
	must(t, p.master.Handover(bounded(t)))
	p.awaitServed(t, p.backup)
	err := p.backup.Handover(bounded(t))
	if err == nil || !strings.Contains(err.Error(), "no other director took over [192.0.2.50]") {
		t.Errorf("the last director's handover gives: %v", err)
	}
	p.awaitServed(t, p.backup)
	must(t, p.backup.Command(bounded(t), "handover", "--force"))
	throughout(t, election, p.unheld)
}

func (p *pair) unheld() error {
	return p.OnEach(func(d *metal.Director) error {
		has, err := d.Has(p.vip)
		return errors.Join(err, errorIf(has, "%s has the VIP", d))
	})
}

func (p *pair) rebootWithFaults(t *testing.T) {
	stop(t, p.backup)
	wrongInterface := "controlPlane: {vrrpInstances: [{virtualIPs: [192.0.2.50], interface: eht0}]}"
	for text, fault := range map[string]string{
		"controlPlane: {vrrpInstance: []}": "vrrpInstance", wrongInterface: "eht0", "": "nothing to do",
	} {
		stop(t, p.master)
		must(t, errors.Join(
			os.RemoveAll(p.master.RunDir()),
			metal.WriteFile(p.ConfigFile(), []byte(text)),
			metal.WriteFile(filepath.Join(p.master.StateDir(), "apiservers.json"), []byte("\x00\x00")),
		))
		start(t, p.master)
		p.awaitServed(t, p.master)
		awaitProblem(t, p.master, fault)
		awaitProblem(t, p.master, "apiservers.json")
	}
	must(t, p.Configure(vipConfig(p.vip)))
	awaitReady(t, p.master)
}

// laterInstall finds the files of an install that was not cleaned up.
func (p *pair) laterInstall(t *testing.T) {
	stop(t, p.backup)
	stop(t, p.master)
	next := netlab.LAN(51)
	must(t, p.Configure(vipConfig(next)))
	must(t, p.master.StartKeepalived(t.Context()))
	awaitOutput(t, p.master.Keepalived, "FAULT")
	throughout(t, election, p.unheld)
	must(t, p.master.StartAgent(t.Context()))
	eventually(t, func() error {
		must(t, p.unheld())
		return heldBy(p.Lab, next, p.master)()
	})
}

func (p *pair) cleanup(t *testing.T) {
	d := p.master
	refuses := func(words string) {
		t.Helper()
		if err := d.Command(bounded(t), "cleanup"); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("cleanup gives %v, want %q", err, words)
		}
		p.awaitServed(t, d)
	}
	refuses("another agent uses")
	terminate(t, d.Agent)
	refuses("keepalived still runs")

	d.Keepalived.KillGroup()
	run(t, d.Host, "ip address add 192.0.2.77/32 dev eth0")
	must(t, metal.WriteFile(filepath.Join(d.StateDir(), "apiservers.json"), nil))
	for range 2 {
		eventually(t, func() error { return d.Command(bounded(t), "cleanup") })
	}
	got := strings.Fields(run(t, d.Host, "ip -brief -4 address show eth0"))[2:]
	if fmt.Sprint(got) != "[192.0.2.1/24 192.0.2.77/32]" {
		t.Errorf("the addresses are now %v", got)
	}
	// That file is another agent's, since this one had no virtual server.
	if left := filesOf(d); fmt.Sprint(left) != "[apiservers.json]" {
		t.Errorf("the files are now %v", left)
	}
}

func filesOf(d *metal.Director) (names []string) {
	for _, dir := range []string{d.RunDir(), d.StateDir()} {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
	}
	return names
}

// noInotify runs the director as a user of its own, so that no other program goes short.
func (p *pair) noInotify(t *testing.T) {
	const user, capabilities = 61234, "+net_admin,+net_raw,+sys_nice,+dac_override"
	d := p.master
	stop(t, d)
	stop(t, p.backup)
	// keepalived checks its file with the user's own rights.
	must(t, errors.Join(os.Chmod(p.Path(), 0o711), os.Chmod(p.Path(d.Name), 0o711)))
	run(t, d.Host, fmt.Sprintf("chown -R %d %s", user, d.RunDir()))
	release := useUpInotify(t, user)
	asUser := []string{
		"setpriv", fmt.Sprint("--reuid=", user), "--inh-caps=" + capabilities, "--ambient-caps=" + capabilities,
		"--pdeathsig=KILL",
	}
	start(t, d, asUser...)
	awaitOutput(t, d.Keepalived, "Unable to monitor track files")
	awaitProblem(t, d, "fs.inotify.max_user_instances")

	p.awaitServed(t, d)
	_, err := d.Run(bounded(t), asUser[0], append(asUser[1:], p.AgentProgram(), "handover", "--run-dir="+d.RunDir())...)
	if err == nil || !strings.Contains(err.Error(), "inotify is used up") {
		t.Errorf("a handover gives: %v", err)
	}

	// The handover that failed does not take effect now.
	reloads := d.Reloads()
	release()
	awaitReady(t, d)
	eventually(t, func() error { return errorIf(d.Reloads() == reloads, "keepalived has not been reloaded") })
	throughout(t, election, heldBy(p.Lab, p.vip, d))
	must(t, d.Command(bounded(t), "handover", "--force"))
	must(t, p.unheld())
}

func useUpInotify(t *testing.T, user int) (release func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// The raw call changes only this thread's user.
	become := func(user int) {
		if _, _, errno := syscall.RawSyscall(unix.SYS_SETRESUID, ^uintptr(0), uintptr(user), ^uintptr(0)); errno != 0 {
			t.Fatal(errno)
		}
	}
	become(user)
	defer become(0)
	var instances []int
	release = func() {
		for _, instance := range instances {
			_ = unix.Close(instance)
		}
		instances = nil
	}
	t.Cleanup(release)
	for {
		instance, err := unix.InotifyInit1(unix.IN_CLOEXEC)
		if err != nil {
			return release
		}
		instances = append(instances, instance)
	}
}
