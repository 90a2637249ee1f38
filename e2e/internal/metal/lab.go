//go:build linux

// Package metal is the bare-metal lab: directors with the real agent and
// keepalived, real API servers, pods and a client, each in a network namespace.
package metal

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"k8s.io/client-go/kubernetes"

	"github.com/holdfast-lb/holdfast/e2e/internal/confine"
	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
	"github.com/holdfast-lb/holdfast/e2e/internal/process"
)

// Environment is what hack/lab.sh provides.
type Environment struct {
	// Programs holds Holdfast's programs, and Assets those of Kubernetes.
	Programs, Assets string
	// Logs receives a lab's files when it closes.
	Logs string
	// Deploy is the repository's folder of that name.
	Deploy string
}

// FindEnvironment returns the environment, or says how to get one.
func FindEnvironment() (Environment, error) {
	env := Environment{
		Programs: os.Getenv("HOLDFAST_LAB_PROGRAMS"),
		Logs:     os.Getenv("HOLDFAST_LAB_LOGS"),
		Deploy:   os.Getenv("HOLDFAST_LAB_DEPLOY"),
	}
	if env.Programs == "" || env.Logs == "" {
		return env, errors.New("this needs the bare-metal lab: run make e2e-metal, e2e-control-plane or bench-metal")
	}
	var err error
	env.Assets, err = controlplane.Assets()
	return env, err
}

// Lab is a network and all that runs on it. It is not safe for concurrent use.
type Lab struct {
	Directors []*Director
	// Control runs etcd and the controller. The pods of Overlaid are behind VXLAN.
	Control, Worker, Overlaid, Client *netlab.Machine
	// API has an administrator's rights, and is set by StartCluster.
	API       kubernetes.Interface
	Authority *Authority
	// Plane is what Configure asks for, and where a director's destinations are looked for.
	Plane Plane
	// Webhooks has the API servers call validating webhooks.
	Webhooks bool

	env       Environment
	name, dir string
	network   *netlab.Network
	programs  []*Program
	pods      []*Pod
	server    *APIServer
}

// New builds the network and starts nothing. Close the lab when done.
func New(env Environment, name string) (*Lab, error) {
	dir, err := os.MkdirTemp("", "lab")
	if err != nil {
		return nil, fmt.Errorf("make the lab's folder: %w", err)
	}
	l := &Lab{env: env, name: name, dir: dir}
	l.network, err = netlab.New()
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	if err := l.build(); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *Lab) build() (err error) {
	var machines []*netlab.Machine
	for i, name := range []string{"director1", "director2", "director3", "worker", "overlaid", "control", "client"} {
		machine, err := l.network.AddMachine(name, i+1)
		if err != nil {
			return err
		}
		machines = append(machines, machine)
	}
	l.Worker, l.Overlaid, l.Control, l.Client = machines[3], machines[4], machines[5], machines[6]
	for _, machine := range machines[:3] {
		l.Directors = append(l.Directors, newDirector(l, machine))
	}
	l.Authority, err = newAuthority()
	if err != nil {
		return err
	}
	return errors.Join(l.Authority.WriteReplicationCredentials(l.Path("replication")),
		netlab.RoutePods(l.Overlaid, machines[:4]...))
}

// Switch returns the host whose bridge joins the machines.
func (l *Lab) Switch() *netlab.Host { return l.network.Switch() }

// Path returns the path of one of the lab's files.
func (l *Lab) Path(name ...string) string { return filepath.Join(l.dir, filepath.Join(name...)) }

// Close ends every process, and saves their logs.
func (l *Lab) Close() error {
	for _, program := range slices.Backward(l.programs) {
		program.KillGroup()
	}
	for _, pod := range l.pods {
		pod.Close()
	}
	return errors.Join(l.SaveLogs(), l.network.Close(), os.RemoveAll(l.dir))
}

// SaveLogs copies what every process has printed so far to where it outlasts the lab.
func (l *Lab) SaveLogs() error {
	var errs []error
	for i, program := range l.programs {
		name := fmt.Sprintf("%s-%02d-%s.log", l.name, i, program.name)
		errs = append(errs, os.WriteFile(filepath.Join(l.env.Logs, name), []byte(program.Output()), 0o600))
	}
	return errors.Join(errs...)
}

// Program is a process on one of the lab's hosts.
type Program struct {
	*process.Process

	name string
	cmd  *exec.Cmd
}

// Start starts a program on a host. It runs until it is stopped or the lab closes.
func (l *Lab) Start(ctx context.Context, host *netlab.Host, program string, args ...string) (*Program, error) {
	cmd := exec.CommandContext(context.WithoutCancel(ctx), program, args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + l.dir}
	// hack/lab.sh sets these to spare the processor, and leaves them out where it measures the defaults.
	for _, name := range []string{"GOGC", "GOMAXPROCS"} {
		if value := os.Getenv(name); value != "" {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	p := &Program{name: host.Name + "-" + filepath.Base(program), cmd: cmd}
	if err := host.Do(func() (err error) {
		p.Process, err = process.Start(cmd, l.dir)
		return err
	}); err != nil {
		return nil, err
	}
	l.programs = append(l.programs, p)
	return p, nil
}

// StartConfined starts a container or a unit on a host.
func (l *Lab) StartConfined(ctx context.Context, host *netlab.Host, spec confine.Spec) (*Program, error) {
	spec.Env = append(slices.Clone(spec.Env), "GOGC=400", "GOMAXPROCS=1")
	return l.Start(ctx, host, l.confine(), spec.Argument())
}

// RunConfined runs a command to its end.
func (l *Lab) RunConfined(ctx context.Context, host *netlab.Host, spec confine.Spec) (string, error) {
	return host.Run(ctx, l.confine(), spec.Argument())
}

func (l *Lab) confine() string { return filepath.Join(l.env.Programs, "confine") }

// Deployed returns a file of the repository's folder deploy.
func (l *Lab) Deployed(path string) ([]byte, error) {
	return os.ReadFile(filepath.Join(l.env.Deploy, path))
}

// Ended returns an error with the last of the log if the program has ended.
func (p *Program) Ended() error {
	select {
	case <-p.Done():
		return fmt.Errorf("%s has ended:\n%s", p.name, process.Tail(p.Output(), 10))
	default:
		return nil
	}
}

// PID returns the process ID.
func (p *Program) PID() int { return p.cmd.Process.Pid }

// KillGroup kills the program and its children, and gives none a chance to tidy up.
func (p *Program) KillGroup() {
	if p.Ended() == nil {
		// Stopped first, or a child could act on its parent's death.
		_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGSTOP)
		_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL)
	}
	<-p.Done()
}

// Holder returns the director that has an address, if exactly one of them
// does. Those in except are not asked.
func (l *Lab) Holder(vip netip.Addr, except ...*Director) (*Director, error) {
	var holders []*Director
	for _, d := range l.Others(except...) {
		has, err := d.HasAnywhere(vip)
		if err != nil {
			return nil, err
		}
		if has {
			holders = append(holders, d)
		}
	}
	if len(holders) != 1 {
		return nil, fmt.Errorf("%s should have one holder, and has %d: %v", vip, len(holders), holders)
	}
	return holders[0], nil
}

// Others returns the directors apart from some.
func (l *Lab) Others(except ...*Director) []*Director {
	return slices.DeleteFunc(slices.Clone(l.Directors), func(d *Director) bool { return slices.Contains(except, d) })
}

// OnEach calls f for every director, and joins the errors.
func (l *Lab) OnEach(f func(*Director) error) error {
	var errs []error
	for _, d := range l.Directors {
		errs = append(errs, f(d))
	}
	return errors.Join(errs...)
}

// WriteFile replaces a file in one step, as the kubelet does for a ConfigMap.
func WriteFile(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", content, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
