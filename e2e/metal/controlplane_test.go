//go:build linux

package metal_test

import (
	"context"
	"crypto/tls"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
)

// plane is a lab whose first two directors run an API server each.
type plane struct {
	*metal.Lab

	config metal.Config
	// The file names the first, and only the EndpointSlice names the second.
	servers [2]*metal.APIServer
}

// TestControlPlane follows a cluster from before its first API server. Each
// stage builds on the one before.
func TestControlPlane(t *testing.T) { followControlPlane(t, metal.IPVS) }

func TestNftablesControlPlane(t *testing.T) { followControlPlane(t, metal.Nftables) }

func followControlPlane(t *testing.T, dataPlane metal.Plane) {
	p := &plane{Lab: newLab(t)}
	p.Plane = dataPlane
	for _, stage := range []scenario{
		{"VIPBeforeAnythingElse", p.vipFirst},
		{"CertificateWithoutVIP", p.certificateWithoutVIP},
		{"BackendsFollowEndpointSlice", p.backendsFollow},
		{"RequestsReachEveryServer", p.reachEveryServer},
		{"AgentRestartBreaksNoWatch", p.agentRestart},
		{"HolderCutOff", p.holderCutOff},
		{"RollingShutdown", p.rollingShutdown},
		{"EveryServerDown", p.everyServerDown},
	} {
		if !t.Run(stage.name, stage.run) {
			return
		}
	}
}

func (p *plane) holder(t *testing.T, except ...*metal.Director) *metal.Director {
	t.Helper()
	return holder(t, p.Lab, metal.ControlPlaneAddress().Addr(), except...)
}

// undisturbed returns a check that keepalived has had nothing to do since this call.
func (p *plane) undisturbed(t *testing.T) func() {
	transitions, reloads := noTransitions(t, p.Directors...), noReloads(t, p.Directors...)
	return func() {
		t.Helper()
		transitions()
		reloads()
	}
}

// clients are outside, on directors with an API server, and on one without.
func (p *plane) clients() []*netlab.Host {
	return []*netlab.Host{p.Client.Host, p.Directors[0].Host, p.Directors[1].Host, p.Directors[2].Host}
}

// awaitBackends waits until new connections go to these machines and no other.
func (p *plane) awaitBackends(t *testing.T, machines ...*netlab.Machine) {
	t.Helper()
	eventually(t, func() error {
		return p.OnEach(func(d *metal.Director) error {
			all, err := d.Destinations(bounded(t), netlab.TCP, metal.ControlPlaneAddress())
			matches := 0
			for _, m := range machines {
				if all[metal.APIAddress(m)].Weight > 0 {
					matches++
				}
			}
			serving := 0
			for _, dest := range all {
				serving += min(dest.Weight, 1)
			}
			if err == nil && (matches != len(machines) || serving != matches) {
				return fmt.Errorf("%s has the back ends %+v", d, all)
			}
			return err
		})
	})
}

func (p *plane) startServer(t *testing.T, index int) {
	var err error
	p.servers[index], err = p.StartAPIServer(t.Context(), p.Directors[index].Machine)
	must(t, err)
}

func (p *plane) vipFirst(t *testing.T) {
	first := p.Directors[0]
	p.config = p.ControlPlaneConfig(metal.APIAddress(first.Machine), metal.APIAddress(p.Control))
	p.config.ControlPlane.VRRPInstances[0].AdvertInterval = advertInterval.String()
	must(t, p.Configure(p.config))

	must(t, first.LoadModules(bounded(t)))
	// Even with nothing that it waits for, the agent can be stopped.
	must(t, first.StartAgent(t.Context()))
	awaitProblem(t, first, "keepalived is not running")
	terminate(t, first.Agent)

	must(t, first.Start(t.Context()))
	eventually(t, heldBy(p.Lab, metal.ControlPlaneAddress().Addr(), first))
	for _, d := range p.Others(first) {
		must(t, d.Start(t.Context()))
	}
	awaitEligible(t, p.Directors...)
	// None passes its probe, so all are tried.
	p.awaitBackends(t, first.Machine, p.Control)
	eventually(t, func() error {
		return p.OnEach(func(d *metal.Director) error { return d.Knows(metal.ControlPlaneAddress().Addr()) })
	})
}

// certificateWithoutVIP has a stand-in answer /readyz, which saves an API server's start.
func (p *plane) certificateWithoutVIP(t *testing.T) {
	defer p.undisturbed(t)()
	credentials, err := p.Authority.Issue(pkix.Name{CommonName: "stand-in"}, p.Control.IPv4)
	must(t, err)
	certificate, err := tls.X509KeyPair(credentials.Certificate, credentials.Key)
	must(t, err)
	listener, err := p.Control.Listen(t.Context(), metal.APIAddress(p.Control).Port())
	must(t, err)
	standIn := &httptest.Server{
		Listener: listener, TLS: &tls.Config{Certificates: []tls.Certificate{certificate}},
		Config: &http.Server{
			ErrorLog: log.New(io.Discard, "", 0),
			Handler:  http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}),
		},
	}
	standIn.StartTLS()
	defer standIn.Close()

	must(t, metal.WriteFile(p.config.ControlPlane.CAFile, p.Authority.PEM))
	p.awaitBackends(t, p.Control)
	for _, d := range p.Directors {
		awaitOutput(t, d.Agent, "certificate lacks")
	}
}

func (p *plane) backendsFollow(t *testing.T) {
	defer p.undisturbed(t)()
	must(t, p.StartEtcd(t.Context()))
	for i := range p.servers {
		p.startServer(t, i)
	}
	for _, server := range p.servers {
		must(t, server.AwaitReady(t.Context()))
	}
	p.awaitBackends(t, p.Directors[0].Machine)

	must(t, metal.Authorize(bounded(t), p.servers[0].Client))
	must(t, p.WriteAgentKubeconfig(p.config.ControlPlane.Kubeconfig, metal.ControlPlaneAddress()))
	p.awaitBackends(t, p.Directors[0].Machine, p.Directors[1].Machine)
	awaitReady(t, p.Directors...)
}

func (p *plane) reachEveryServer(t *testing.T) {
	for _, host := range p.clients() {
		seen := map[string]bool{}
		for attempt := 0; attempt < 40 && len(seen) < len(p.servers); attempt++ {
			server, err := p.ListAfresh(bounded(t), host)
			must(t, err)
			seen[server] = true
		}
		if len(seen) != len(p.servers) {
			t.Errorf("requests from %s reached only %v", host.Name, seen)
		}
	}
}

func (p *plane) newClient(t *testing.T, host *netlab.Host) *metal.APIClient {
	client, err := p.NewAPIClient(host)
	must(t, err)
	t.Cleanup(client.Close)
	return client
}

func (p *plane) agentRestart(t *testing.T) {
	defer p.undisturbed(t)()
	// These are bare watches, which do not reconnect.
	watches := map[string]watch.Interface{}
	for _, host := range p.clients() {
		w, err := p.newClient(t, host).CoreV1().ConfigMaps(metav1.NamespaceDefault).
			Watch(t.Context(), metav1.ListOptions{})
		must(t, err)
		defer w.Stop()
		watches[host.Name] = w
	}
	everyWatchSees := func(name string) {
		t.Helper()
		object := &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}
		_, err := p.newClient(t, p.Client.Host).CoreV1().ConfigMaps(metav1.NamespaceDefault).
			Create(bounded(t), object, metav1.CreateOptions{})
		must(t, err)
		for host, w := range watches {
			select {
			case event := <-w.ResultChan():
				if got, ok := event.Object.(*v1.ConfigMap); !ok || got.Name != name {
					t.Fatalf("the watch from %s gave %+v, want %s", host, event, name)
				}
			case <-time.After(waitTimeout):
				t.Fatalf("the watch from %s did not see %s", host, name)
			}
		}
	}

	for _, d := range p.Directors {
		terminate(t, d.Agent)
	}
	everyWatchSees("without-agents")
	must(t, p.OnEach(func(d *metal.Director) error { return d.StartAgent(t.Context()) }))
	awaitReady(t, p.Directors...)
	everyWatchSees("with-new-agents")
}

func (p *plane) awaitService(t *testing.T, hosts ...*netlab.Host) {
	t.Helper()
	for _, host := range hosts {
		eventually(t, func() error {
			ctx, cancel := context.WithTimeout(t.Context(), 3*silence)
			defer cancel()
			_, err := p.ListAfresh(ctx, host)
			return err
		})
	}
}

// holderCutOff takes an API server away together with the VIP.
func (p *plane) holderCutOff(t *testing.T) {
	old := p.holder(t)
	must(t, old.Detach())
	next := p.holder(t, old)
	p.awaitService(t, p.Client.Host, p.Others(old)[0].Host, p.Others(old)[1].Host)
	eventually(t, old.Demoted)

	defer noTransitions(t, p.Others(old)...)()
	must(t, old.Attach())
	eventually(t, heldBy(p.Lab, metal.ControlPlaneAddress().Addr(), next))
	p.awaitBackends(t, p.Directors[0].Machine, p.Directors[1].Machine)
	p.awaitService(t, old.Host)
}

// keepAsking makes requests from every client, on a lasting connection and on
// new ones, until the returned check is called.
func (p *plane) keepAsking(t *testing.T) (check func()) {
	var asking sync.WaitGroup
	done := make(chan struct{})
	var requests int
	var errs []error
	var lasting []*metal.APIClient
	for _, host := range p.clients() {
		lasting = append(lasting, p.newClient(t, host))
	}
	asking.Go(func() {
		for {
			for _, client := range lasting {
				ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
				_, onOld := client.List(ctx)
				_, onNew := p.ListAfresh(ctx, client.Host)
				cancel()
				requests, errs = requests+2, append(errs, onOld, onNew)
				select {
				case <-done:
					return
				case <-time.After(100 * time.Millisecond):
				}
			}
		}
	})
	return func() {
		t.Helper()
		close(done)
		asking.Wait()
		if err := errors.Join(errs...); err != nil || requests < 2*len(lasting) {
			t.Errorf("of %d requests, these failed: %v", requests, err)
		}
	}
}

func (p *plane) rollingShutdown(t *testing.T) {
	defer p.undisturbed(t)()
	shutDown := func(index int) {
		defer p.keepAsking(t)()
		p.reachEveryServer(t)
		_, err := p.servers[index].Stop(bounded(t), syscall.SIGTERM)
		must(t, err)
		p.awaitBackends(t, p.Directors[1-index].Machine)
	}
	shutDown(1)
	p.startServer(t, 1)
	must(t, p.servers[1].AwaitReady(t.Context()))
	p.awaitBackends(t, p.Directors[0].Machine, p.Directors[1].Machine)
	shutDown(0)
}

// everyServerDown ends with a cold start, in which only the disk knows of the server that returns.
func (p *plane) everyServerDown(t *testing.T) {
	defer p.undisturbed(t)()
	master := p.holder(t)
	p.servers[1].Kill()
	throughout(t, election, heldBy(p.Lab, metal.ControlPlaneAddress().Addr(), master))

	wipe := map[metal.Plane]string{metal.IPVS: "ipvsadm --clear", metal.Nftables: "nft flush ruleset"}
	for _, d := range p.Directors {
		d.Agent.Kill()
		run(t, d.Host, wipe[p.Plane])
		must(t, d.StartAgent(t.Context()))
	}
	p.startServer(t, 1)
	must(t, p.servers[1].AwaitReady(t.Context()))
	p.awaitBackends(t, p.Directors[1].Machine)
	p.awaitService(t, p.clients()...)
}
