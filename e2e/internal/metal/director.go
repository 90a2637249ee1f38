//go:build linux

package metal

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/confine"
	"github.com/holdfast-lb/holdfast/e2e/internal/image"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
)

const agentAddress = "127.0.0.1:10270"

// Director is a machine that runs the agent and keepalived.
type Director struct {
	*netlab.Machine

	// Agent and Keepalived are the latest processes of each.
	Agent, Keepalived *Program
	// ConfigFile is the lab's, unless a test gives the director another.
	ConfigFile string
	// Credentials is the folder of those for replication.
	Credentials string
	// KeepalivedImage runs the chart's container in place of this machine's keepalived.
	KeepalivedImage bool
	// BirdImage does the same for BIRD.
	BirdImage bool

	lab         *Lab
	client      *http.Client
	keepaliveds []*Program
}

func newDirector(l *Lab, m *netlab.Machine) *Director {
	transport := &http.Transport{DialContext: m.DialContext, DisableKeepAlives: true, DisableCompression: true}
	return &Director{
		Machine:     m,
		ConfigFile:  l.ConfigFile(),
		Credentials: l.Path("replication"),
		lab:         l,
		client:      &http.Client{Transport: transport, Timeout: 10 * time.Second},
	}
}

func (d *Director) String() string { return d.Name }

// RunDir returns the folder that the agent and keepalived share.
func (d *Director) RunDir() string { return d.lab.Path(d.Name, "run") }

// StateDir returns the folder that outlasts a reboot.
func (d *Director) StateDir() string { return d.lab.Path(d.Name, "state") }

// AgentProgram returns the path of holdfast-agent.
func (l *Lab) AgentProgram() string { return filepath.Join(l.env.Programs, "holdfast-agent") }

// Start starts keepalived and the agent.
func (d *Director) Start(ctx context.Context) error {
	return errors.Join(d.LoadModules(ctx), d.StartKeepalived(ctx), d.StartAgent(ctx))
}

// LoadModules has the kernel load IPVS, if the lab uses that.
func (d *Director) LoadModules(ctx context.Context) (err error) {
	if d.lab.Plane == IPVS {
		_, err = d.Run(ctx, "ipvsadm", "--list", "--numeric")
	}
	return err
}

// PowerOff stops the director as a loss of power would, and wipes what a reboot does not keep.
func (d *Director) PowerOff(ctx context.Context) error {
	err := d.Unplug()
	d.Agent.Kill()
	d.Keepalived.KillGroup()
	_, wipeErr := d.Run(ctx, "sh", "-ec", `nft flush ruleset; conntrack --flush
		ip -oneline address show eth0 | awk '$4 ~ /\/(32|128)$/ { print $4 }' |
			xargs -rI{} ip address delete {} dev eth0`)
	return errors.Join(err, wipeErr, os.RemoveAll(d.RunDir()))
}

// PowerOn follows PowerOff.
func (d *Director) PowerOn(ctx context.Context) error { return errors.Join(d.Attach(), d.Start(ctx)) }

// Table is the name of the agent's nftables tables.
const Table = "holdfast-run"

// Destinations returns the back ends of a virtual server on the lab's data plane, or nil if there is no such server.
func (d *Director) Destinations(
	ctx context.Context, protocol netlab.Protocol, server netip.AddrPort,
) (map[netip.AddrPort]netlab.Destination, error) {
	if d.lab.Plane == Nftables {
		return d.NATDestinations(ctx, Table, protocol, server)
	}
	return d.Host.Destinations(protocol, server)
}

// StartAgent starts the agent, through a wrapping command if one is given.
func (d *Director) StartAgent(ctx context.Context, wrapper ...string) (err error) {
	command := append(append(wrapper, d.lab.AgentProgram()), install().agentFlags...)
	command = append(command, "--config="+d.ConfigFile, "--node-name="+d.Name, "--listen="+agentAddress,
		"--run-dir="+d.RunDir(), "--state-dir="+d.StateDir(), "--replication-credentials="+d.Credentials,
		"--bgp-passwords="+d.lab.Path("bgp-passwords"))
	if d.lab.server != nil {
		command = append(command, "--kubeconfig="+d.lab.Path("agent.conf"))
	}
	d.Agent, err = d.lab.Start(ctx, d.Host, command[0], command[1:]...)
	return err
}

// StartKeepalived runs the chart's command line on the director's own folder,
// through a wrapping command if one is given.
func (d *Director) StartKeepalived(ctx context.Context, wrapper ...string) (err error) {
	if err := os.MkdirAll(d.RunDir(), 0o700); err != nil {
		return err
	}
	pod := install().keepalivedPod
	command := slices.Concat(wrapper, d.onRunDir(pod))
	if d.KeepalivedImage {
		d.Keepalived, err = d.startContainer(ctx, pod, command)
	} else {
		d.Keepalived, err = d.lab.Start(ctx, d.Host, command[0], command[1:]...)
	}
	if err != nil {
		return err
	}
	d.keepaliveds = append(d.keepaliveds, d.Keepalived)
	// One kernel runs every machine here, and an API server's start must not starve the adverts.
	if err := syscall.Setpriority(syscall.PRIO_PGRP, d.Keepalived.cmd.Process.Pid, -20); err != nil {
		return fmt.Errorf("raise keepalived's priority: %w", err)
	}
	return nil
}

// onRunDir returns a pod's command line for the director's own folder.
func (d *Director) onRunDir(pod v1.PodSpec) (command []string) {
	for _, word := range slices.Concat(pod.Containers[0].Command, pod.Containers[0].Args) {
		command = append(command, strings.ReplaceAll(word, "/run/holdfast", d.RunDir()))
	}
	return command
}

func (d *Director) startContainer(ctx context.Context, pod v1.PodSpec, command []string) (*Program, error) {
	spec, err := d.lab.Node(d.Machine).Pod(pod)
	if err != nil {
		return nil, err
	}
	spec.Command, spec.Mounts = command, append(spec.Mounts, confine.Mount{Source: d.RunDir(), Target: d.RunDir()})
	return d.lab.StartConfined(ctx, d.Host, spec)
}

// Node returns a machine as a host of containers and units.
func (l *Lab) Node(m *netlab.Machine) image.Node {
	return image.Node{Name: m.Name, IP: m.IPv4.String(), Dir: l.Path(m.Name, "root")}
}

// Handover asks the director to give its VIPs up.
func (d *Director) Handover(ctx context.Context) error { return d.Command(ctx, "handover") }

// Resume undoes Handover.
func (d *Director) Resume(ctx context.Context) error { return d.Command(ctx, "resume") }

// Command runs a subcommand of holdfast-agent on the director's folders.
func (d *Director) Command(ctx context.Context, args ...string) error {
	_, err := d.Run(ctx, d.lab.AgentProgram(), append(args, "--run-dir="+d.RunDir(), "--state-dir="+d.StateDir())...)
	return err
}

// Get returns the status and the body of one of the agent's endpoints.
func (d *Director) Get(ctx context.Context, path string) (int, string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+agentAddress+path, nil)
	if err != nil {
		return 0, "", err
	}
	response, err := d.client.Do(request)
	if err != nil {
		return 0, "", errors.Join(fmt.Errorf("%s: %w", d, err), d.Agent.Ended())
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return response.StatusCode, string(body), err
}

// Metric returns the value of one of the agent's metrics that has no labels.
func (d *Director) Metric(ctx context.Context, name string) (float64, error) {
	_, body, err := d.Get(ctx, "/metrics")
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(body) {
		if value, found := strings.CutPrefix(line, name+" "); found {
			return strconv.ParseFloat(strings.TrimSpace(value), 64)
		}
	}
	return 0, fmt.Errorf("%s has no metric %s", d, name)
}

// Ready returns an error with the problems that the agent's /readyz lists, or nil.
func (d *Director) Ready(ctx context.Context) error {
	status, body, err := d.Get(ctx, "/readyz")
	if err == nil && status != http.StatusOK {
		return fmt.Errorf("%s is not ready: %s", d, body)
	}
	return err
}

func (d *Director) keepalivedLog() string {
	var log strings.Builder
	for _, program := range d.keepaliveds {
		log.WriteString(program.Output())
	}
	return log.String()
}

// Transition is a change of state that keepalived logged.
type Transition struct {
	Instance, State string
}

var transitionLine = regexp.MustCompile(`\((\S+)\):? (?:Entering|entering) (MASTER|BACKUP|FAULT) (?:STATE|state)`)

// Transitions returns every transition so far, oldest first.
func (d *Director) Transitions() []Transition {
	var transitions []Transition
	for _, match := range transitionLine.FindAllStringSubmatch(d.keepalivedLog(), -1) {
		transitions = append(transitions, Transition{Instance: match[1], State: match[2]})
	}
	return transitions
}

var priorityLine = regexp.MustCompile(`effective priority from (\d+) to (\d+)`)

// Demoted returns an error unless keepalived's latest change of priority lowered it.
func (d *Director) Demoted() error {
	if all := priorityLine.FindAllStringSubmatch(d.Keepalived.Output(), -1); len(all) > 0 {
		from, _ := strconv.Atoi(all[len(all)-1][1])
		if to, _ := strconv.Atoi(all[len(all)-1][2]); to < from {
			return nil
		}
	}
	return fmt.Errorf("%s has its full priority", d)
}

// Reloads returns how often keepalived has been reloaded.
func (d *Director) Reloads() int { return strings.Count(d.keepalivedLog(), "Reloading ...") }

// Knows returns an error unless keepalived has read a file that has the VIP.
func (d *Director) Knows(vip netip.Addr) error { return d.hasLoaded(vip, true) }

// Forgot returns an error unless keepalived has read a file that lacks the VIP.
func (d *Director) Forgot(vip netip.Addr) error { return d.hasLoaded(vip, false) }

func (d *Director) hasLoaded(vip netip.Addr, want bool) error {
	config, err := os.ReadFile(filepath.Join(d.RunDir(), "keepalived.conf"))
	if err != nil {
		return err
	}
	if slices.Contains(strings.Fields(string(config)), vip.String()) != want {
		return fmt.Errorf("keepalived.conf of %s has yet to change for %s", d, vip)
	}
	if _, err := os.Stat(filepath.Join(d.RunDir(), "reload.pending")); err == nil {
		return fmt.Errorf("keepalived on %s has yet to reload", d)
	}
	return nil
}
