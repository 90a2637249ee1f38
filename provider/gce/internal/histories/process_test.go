package histories

import (
	"context"
	"errors"
	"net/http"
	"path"
	"slices"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/informers"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/controllers/service"
	"k8s.io/component-base/featuregate"
	"k8s.io/component-base/metrics"
	controllermetrics "k8s.io/component-base/metrics/prometheus/controllers"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/services"
)

// This is the only file that imports the product.

const (
	stockWorkers  = 8
	leaseDuration = 15 * time.Second
)

var errNoLease = errors.New("the lease is not fresh")

// A process is one run of the controller manager.
type process struct {
	h      *history
	ctx    context.Context
	cancel context.CancelFunc
	leads  atomic.Bool
	frozen atomic.Bool
	thawed chan struct{}
}

// provider gives the stock controller the two methods that it calls.
type provider struct {
	cloudprovider.Interface

	balancers cloudprovider.LoadBalancer
}

func (p provider) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return p.balancers, true }

func (provider) ProviderName() string { return "gce" }

// startLeader starts a process that has the lease and remembers nothing.
func (h *history) startLeader(tag string) {
	h.move(func() { h.logf("a controller starts with node tag %s", tag) })
	p := &process{h: h, thawed: make(chan struct{})}
	p.ctx, p.cancel = context.WithCancel(klog.NewContext(context.Background(), logr.Discard()))
	p.leads.Store(true)
	h.leader, h.processes = p, append(h.processes, p)

	api, err := cloudapi.New(p.ctx, cloudapi.Options{
		HTTPClient: &http.Client{Transport: p}, Limits: cloudapi.DefaultLimits(), BeforeWrite: p.checkLease,
	})
	must(err)
	balancers := services.New(services.Options{
		Cloud: h.settings.config(tag), API: api, DriftInterval: driftInterval,
		Register: func(...metrics.Registerable) {},
	})
	factory := informers.NewSharedInformerFactory(h.api.clientFor(p), 12*time.Hour)
	must(balancers.Start(p.ctx, h.api.clientFor(p), factory))
	core := factory.Core().V1()
	stock, err := service.New(provider{balancers: balancers}, h.api.clientFor(p), core.Services(),
		nodesForStock(core.Nodes()), "kubernetes", featuregate.NewFeatureGate())
	must(err)
	go stock.Run(p.ctx, stockWorkers, controllermetrics.NewControllerManagerMetrics("histories"))
	factory.Start(p.ctx.Done())
	synctest.Wait()
}

func (s settings) config(tag string) gce.Config {
	host := s.cloud.NetworkProject
	return gce.Config{
		Project: project, Region: region, Zone: region + "-a", MultiZone: true,
		Network: cloudapi.Link{Project: host, Scope: "global", Collection: "networks", Name: "default"},
		Subnetwork: cloudapi.Link{
			Project: host, Scope: "regions/" + region, Collection: "subnetworks", Name: "default",
		},
		NodeTags: []string{tag}, DenyFirewalls: s.denyFirewalls,
	}
}

func (p *process) kill() {
	p.leads.Store(false)
	p.cancel()
}

// awaitThaw blocks while the process is stopped.
func (p *process) awaitThaw() {
	if p.frozen.Load() {
		select {
		case <-p.thawed:
		case <-p.ctx.Done():
		}
	}
}

// checkLease plays the lease. A stopped process gets no further than asking.
func (p *process) checkLease() error {
	p.awaitThaw()
	if !p.leads.Load() {
		return errNoLease
	}
	return nil
}

// RoundTrip is the process's way to the cloud.
func (p *process) RoundTrip(r *http.Request) (*http.Response, error) {
	p.awaitThaw()
	if err := p.ctx.Err(); err != nil {
		return nil, err
	}
	if isWrite(r) {
		p.h.beforeWrite(p, r)
	}
	defer p.awaitThaw()
	return p.h.cloud.Client().Transport.RoundTrip(r)
}

func isWrite(r *http.Request) bool {
	reads := []string{"wait", "getHealth", "listInstances", "listNetworkEndpoints"}
	return r.Method != http.MethodGet && !slices.Contains(reads, path.Base(r.URL.Path))
}

// crash kills the leader. Moves go on while there is none.
func (h *history) crash() {
	if p := h.loseLeader("crashes", h.upTo(2*leaseDuration)); p != nil {
		p.kill()
	}
}

// freeze stops the leader until another has taken over, and then lets it run on for a while.
func (h *history) freeze() {
	p := h.loseLeader("freezes", leaseDuration)
	if p == nil {
		return
	}
	p.frozen.Store(true)
	p.leads.Store(false)
	h.after(leaseDuration+h.upTo(h.operations(30)), func() {
		h.move(func() { h.logf("the frozen controller thaws") })
		close(p.thawed)
		h.after(h.operations(10), p.kill)
	})
}

// loseLeader returns the leader, if there is one, and schedules its successor.
func (h *history) loseLeader(how string, gap time.Duration) *process {
	p := h.leader
	if p == nil {
		return nil
	}
	h.move(func() {
		h.logf("the controller %s", how)
		h.noLeaderFor(gap)
	})
	h.leader = nil
	h.after(gap, func() { h.startLeader(nodeTag) })
	return p
}
