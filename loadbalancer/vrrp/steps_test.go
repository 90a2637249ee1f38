package vrrp

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const testDir = "/run/holdfast"

func vip(n byte) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, n}) }

func instance(name string, id uint8, vips ...netip.Addr) Instance {
	return Instance{
		Name: name, RouterID: id, AdvertInterval: 200 * time.Millisecond, Link: Link{Name: "eth0"}, VIPs: vips,
	}
}

// settled is a host whose keepalived runs these instances, as their master.
func settled(t *testing.T, instances ...Instance) observed {
	t.Helper()
	config, err := render(testDir, instances)
	if err != nil {
		t.Fatal(err)
	}
	live := observed{
		dir: testDir, daemon: daemon{state: running}, config: config, instances: parse(config),
		tracks: map[string]bool{quietFile("eth0"): false, maintenanceFile: false}, present: map[linkAddress]bool{},
	}
	for _, i := range instances {
		live.tracks[i.unfitFile()] = false
		for _, addr := range append([]netip.Addr{i.placeholder()}, i.VIPs...) {
			live.present[linkAddress{"eth0", addr}] = true
		}
	}
	return live
}

func wantSteps(t *testing.T, live observed, wanted []Instance, want ...string) []Step {
	t.Helper()
	steps, err := plan(wanted, live)
	var got []string
	for _, step := range steps {
		got = append(got, step.Name)
	}
	if err != nil || !slices.Equal(got, want) {
		t.Fatalf("steps on %q, want %q: %v", got, want, err)
	}
	return steps
}

func TestReloadsOnlyWhenTheBytesDiffer(t *testing.T) {
	live := settled(t, instance("a", 1, vip(10), vip(11)), instance("b", 2))
	wantSteps(t, live, []Instance{instance("b", 2), instance("a", 1, vip(11), vip(10))})

	unfit := instance("b", 2)
	unfit.Unfit = true
	wantSteps(t, live, []Instance{instance("a", 1, vip(10), vip(11)), unfit}, "b.track")

	steps := wantSteps(t, live, []Instance{instance("a", 1, vip(10)), instance("b", 2)}, configFile, "keepalived")
	before, after := live.instances[0], parse(steps[0].Action.contents)[0]
	if before.placeholder != after.placeholder || len(after.vips) != 1 {
		t.Errorf("the instance went from %+v to %+v", before, after)
	}
	live.pending = true
	wantSteps(t, live, []Instance{instance("a", 1, vip(10), vip(11)), instance("b", 2)}, "keepalived")
}

func TestAVIPMovesBetweenInstancesInTwoReloads(t *testing.T) {
	wanted := []Instance{instance("a", 1), instance("b", 2, vip(10))}
	first := wantSteps(t, settled(t, instance("a", 1, vip(10)), instance("b", 2)), wanted, configFile, "keepalived")
	second := wantSteps(t, settled(t, instance("a", 1), instance("b", 2)), wanted, configFile, "keepalived")
	if strings.Contains(string(first[0].Action.contents), "192.0.2.10") ||
		!strings.Contains(string(second[0].Action.contents), "192.0.2.10") {
		t.Errorf("first:\n%s\nsecond:\n%s", first[0].Action.contents, second[0].Action.contents)
	}
}

func TestLeftoversGoOnlyWhereTheNodeIsSurelyNotMaster(t *testing.T) {
	wanted := []Instance{instance("a", 1, vip(10))}
	live := settled(t, wanted...)
	live.daemon.state = hidden
	wantSteps(t, live, wanted)
	live.daemon.state = stopped
	wantSteps(t, live, wanted, "169.254.77.1", "192.0.2.10")
	live.daemon.state = running
	delete(live.present, linkAddress{"eth0", wanted[0].placeholder()})
	wantSteps(t, live, wanted, "192.0.2.10")
}

func TestNoFreeTextReachesTheFile(t *testing.T) {
	for name, spoil := range map[string]func(*Instance){
		"name":      func(i *Instance) { i.Name = "a {\nnotify x" },
		"interface": func(i *Instance) { i.Link.Name = "eth0#" },
		"VIP":       func(i *Instance) { i.VIPs = []netip.Addr{netip.MustParseAddr("fd00::1%}\ninclude x")} },
		"source":    func(i *Instance) { i.Link.Source = netip.MustParseAddr("fd00::1%$X") },
	} {
		i := instance("a", 1)
		spoil(&i)
		if config, err := render(testDir, []Instance{i}); err == nil {
			t.Errorf("a bad %s gives:\n%s", name, config)
		}
	}
	if _, err := Open("/run/a b", nil); err == nil || !strings.Contains(err.Error(), "cannot use the folder") {
		t.Errorf("a bad folder gives %v", err)
	}
}

func TestADaemonOutOfSightIsNotTakenForStopped(t *testing.T) {
	proc, dir := t.TempDir(), t.TempDir()
	write := func(path, text string) {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, step := range []struct {
		path, text string
		want       daemonState
	}{
		{filepath.Join(dir, pidFile), "7\n", stopped},
		{filepath.Join(proc, "net", "raw"), "  112: 00000000:0070 00000000:0000 07\n", hidden},
		{filepath.Join(proc, "7", "cmdline"), "another\x00program", hidden},
		{filepath.Join(proc, "9", "comm"), "keepalived\n", stopped},
		{filepath.Join(proc, "7", "cmdline"), "keepalived\x00-f\x00" + filepath.Join(dir, configFile), starting},
		{filepath.Join(proc, "7", "status"), "SigBlk:\t0000000000004a03\n", running},
	} {
		write(step.path, step.text)
		if findDaemon(proc, dir).state != step.want {
			t.Errorf("after %s, the state is %d, want %d", step.path, findDaemon(proc, dir).state, step.want)
		}
	}
}

func TestTheFileSparesKeepalivedANameLookup(t *testing.T) {
	if config, err := render(testDir, nil); err != nil || !strings.Contains(string(config), "\n  router_id ") {
		t.Errorf("there is no router_id (%v) in:\n%s", err, config)
	}
}

func TestAnUnconfirmedInstanceStaysAsItIs(t *testing.T) {
	known, unconfirmed := instance("a", 1, vip(10)), instance("a", 1, vip(10))
	unconfirmed.Unconfirmed = true
	live := settled(t, known)
	wantSteps(t, live, []Instance{unconfirmed})
	live.tracks["a.track"] = true
	wantSteps(t, live, []Instance{unconfirmed})
	wantSteps(t, live, []Instance{known}, "a.track")
	delete(live.tracks, "a.track")
	if steps := wantSteps(t, live, []Instance{unconfirmed}, "a.track"); string(steps[0].Action.contents) != "1\n" {
		t.Errorf("a new instance starts with %q", steps[0].Action.contents)
	}
}

func TestARemovedVIPIsRetiredUntilItIsGone(t *testing.T) {
	wanted, removed := []Instance{instance("a", 1, vip(10))}, linkAddress{"eth0", vip(11)}
	steps := wantSteps(t, settled(t, instance("a", 1, vip(10), vip(11))), wanted, configFile, "keepalived")
	dir := t.TempDir()
	err := writeRetired(dir, steps[0].Action.addresses)
	if err != nil || !slices.Equal(ConfiguredVIPs(dir), []netip.Addr{vip(11)}) {
		t.Fatalf("the host may hold %v: %v", ConfiguredVIPs(dir), err)
	}

	live := settled(t, wanted...)
	live.retired, live.present[removed], live.pending = readRetired(dir), true, true
	wantSteps(t, live, wanted, "keepalived")
	// A keepalived that starts on the new file would never remove it.
	live.pending = false
	if steps := wantSteps(t, live, wanted, "192.0.2.11", retiredFile); len(steps[1].After) != 1 {
		t.Error("the VIP can be forgotten before it is removed")
	}
}

func TestOnlyAMastersVIPsAreMarkedDeprecated(t *testing.T) {
	wanted := []Instance{instance("a", 1, vip(10))}
	live := settled(t, wanted...)
	live.preferred = live.present
	wantSteps(t, live, wanted, "192.0.2.10")
	live.tracks[maintenanceFile] = true
	wantSteps(t, live, wanted)
}

func TestSteadyReloadsDoNotPutTheRefreshOff(t *testing.T) {
	var m muter
	announced, start := 0, time.Now()
	for now := start; now.Sub(start) <= 3*refreshInterval; now = now.Add(10 * time.Second) {
		if !m.mayMute(now) {
			announced++
		}
	}
	if announced != 3 || !m.mayMute(start.Add(time.Hour)) {
		t.Errorf("%d reloads in three intervals announced every VIP, want 3, and none after a pause", announced)
	}
}

func TestAMasterThatIgnoresItsTrackFileIsReportedAndReloaded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		live := settled(t, instance("a", 1, vip(10)))
		live.tracks[maintenanceFile] = true
		// The next look at inotify is put off, so that this machine's state plays no part.
		w := trackingWatch{lastPoll: time.Now().Add(time.Hour)}
		for n, want := range []string{"false false", "true true", "false true"} {
			if reload, err := w.check(live); fmt.Sprint(reload, err != nil) != want {
				t.Errorf("look %d gives %t and %v", n, reload, err)
			}
			time.Sleep(ignoredAfter)
		}
	})
}

// An upgrade keeps every instance's router ID, placeholder and VIPs, so keepalived stays master.
func TestTheConfigurationOfVersion1(t *testing.T) {
	released, err := os.ReadFile("testdata/version1/keepalived.conf")
	if err != nil {
		t.Fatal(err)
	}
	now := settled(t, instance("services_100", 100, vip(10)), instance("local_101", 101, vip(11)))
	_, before, _ := strings.Cut(string(released), "track_file")
	_, after, _ := strings.Cut(string(now.config), "track_file")
	if before != after || !reflect.DeepEqual(parse(released), now.instances) {
		t.Errorf("the instances were:\n%s\nand are:\n%s", before, after)
	}
}
