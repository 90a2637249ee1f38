package conformance

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"path"
	"strings"

	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/util/retry"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/process"
)

// The Services' ports. Every edit keeps the first.
const (
	keptPort = echoPort + 1 + iota
	nextPort
	thirdPort
	farPort = echoPort + 100
)

// A subject is one of the suite's Services.
type subject struct {
	*controller
	name string
	// base is what its resources are named after.
	base string
}

// A change changes a Service.
type change func(*v1.Service)

func port(protocol v1.Protocol, number int32) v1.ServicePort {
	p := controlplane.Port(protocol, number)
	p.TargetPort = intstr.FromInt32(echoPort)
	return p
}

func tcp(number int32) v1.ServicePort { return port(v1.ProtocolTCP, number) }

func ports(ports ...v1.ServicePort) change { return func(s *v1.Service) { s.Spec.Ports = ports } }

func annotate(key, value string) change {
	return func(s *v1.Service) { metav1.SetMetaDataAnnotation(&s.ObjectMeta, key, value) }
}

func unannotate(key string) change { return func(s *v1.Service) { delete(s.Annotations, key) } }

func internal() change { return annotate("networking.gke.io/load-balancer-type", "Internal") }

func onIP(ip netip.Addr) change { return func(s *v1.Service) { s.Spec.LoadBalancerIP = ip.String() } }

// edit makes the changes. Without the class, the cluster's own controller would take the Service.
func (c *controller) edit(service *v1.Service, changes []change) {
	for _, apply := range changes {
		apply(service)
	}
	if service.Spec.Type == v1.ServiceTypeLoadBalancer {
		service.Spec.LoadBalancerClass = new(c.class())
	}
}

// serve creates a Service, and waits until it answers.
func (c *controller) serve(ctx context.Context, name string, changes ...change) (*subject, error) {
	ctx, cancel := context.WithTimeout(ctx, c.opts.Timeout)
	defer cancel()
	service := &v1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.ServiceSpec{
		Type: v1.ServiceTypeLoadBalancer, Selector: echoLabels(), Ports: []v1.ServicePort{tcp(keptPort)},
	}}
	c.edit(service, changes)
	created, err := c.services().Create(ctx, service, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("create the Service %s: %w", name, err)
	}
	s := &subject{controller: c, name: name, base: cloudprovider.DefaultLoadBalancerName(created)}
	_, err = s.awaitServed(ctx)
	return s, err
}

func (s *subject) get(ctx context.Context) (*v1.Service, error) {
	return s.services().Get(ctx, s.name, metav1.GetOptions{})
}

func (s *subject) update(ctx context.Context, changes ...change) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		service, err := s.get(ctx)
		if err != nil {
			return err
		}
		s.edit(service, changes)
		_, err = s.services().Update(ctx, service, metav1.UpdateOptions{})
		return err
	})
}

// await is until, but gives up as soon as the controller's process ends.
func (c *controller) await(ctx context.Context, check func() error) error {
	var ended error
	err := until(ctx, c.pause(), func() error {
		select {
		case <-c.process.Done():
			ended = fmt.Errorf("the controller has ended: %s", process.Tail(c.process.Output(), 1))
			return nil
		default:
			return check()
		}
	})
	if ended != nil {
		return ended
	}
	return err
}

// awaitServed waits until the Service is in sync and each of its ports answers, and returns its IP.
func (s *subject) awaitServed(ctx context.Context) (ip netip.Addr, err error) {
	// A new balancer comes up unevenly, so one answer is not enough.
	const answers = 10
	err = s.await(ctx, func() error {
		service, err := s.get(ctx)
		if err != nil {
			return err
		}
		ip, err = controlplane.ServedIP(service)
		for i := 0; err == nil && i < answers*len(service.Spec.Ports); i++ {
			p := service.Spec.Ports[i%len(service.Spec.Ports)]
			err = answered(ctx, p.Protocol, netip.AddrPortFrom(ip, uint16(p.Port)))
		}
		return err
	})
	return ip, err
}

func answered(ctx context.Context, protocol v1.Protocol, at netip.AddrPort) error {
	conn, err := connect(ctx, protocol, at)
	if err != nil {
		return err
	}
	return conn.Close()
}

// A snapshot is what an edit may have changed in a Service's balancer.
type snapshot struct {
	service *v1.Service
	rules   []compute.ForwardingRule
	// target is the first rule's pool or backend service.
	target struct {
		Name, SessionAffinity   string
		HealthChecks, Instances []string
		Backends                []compute.Backend
		ConnectionDraining      compute.ConnectionDraining
		LogConfig               compute.BackendServiceLogConfig
	}
	// check is a legacy one with a Port, or a current one.
	check struct {
		Port            int64
		HTTPHealthCheck compute.HTTPHealthCheck
	}
	firewall compute.Firewall
}

func (live snapshot) checkPort() int64 { return live.check.Port + live.check.HTTPHealthCheck.Port }

func (s *subject) snapshot(ctx context.Context) (live snapshot, err error) {
	live.service, err = s.get(ctx)
	if err != nil {
		return live, err
	}
	live.rules, err = list[compute.ForwardingRule](ctx, s.cloud, http.MethodGet, s.site.regional("forwardingRules"),
		fmt.Sprintf(`name eq "%s.*"`, s.base))
	if err != nil {
		return live, err
	}
	if len(live.rules) == 0 {
		return live, fmt.Errorf("the Service %s has no forwarding rule", s.name)
	}
	err = getInto(ctx, s.cloud, live.rules[0].Target+live.rules[0].BackendService, &live.target)
	if err == nil && len(live.target.HealthChecks) > 0 {
		err = getInto(ctx, s.cloud, live.target.HealthChecks[0], &live.check)
	}
	if err == nil {
		err = getInto(ctx, s.cloud, s.site.inNetwork("firewalls/k8s-fw-"+s.base), &live.firewall)
	}
	return live, err
}

func getInto[T any](ctx context.Context, c cloud, link string, resource *T) (err error) {
	*resource, err = get[T](ctx, c, link)
	return err
}

// awaitNoResources waits until nothing in the project is named after the Service.
func (s *subject) awaitNoResources(ctx context.Context) error {
	return s.await(ctx, func() error {
		for _, collection := range s.site.collections() {
			left, err := s.find(ctx, collection, func(name string) bool { return strings.Contains(name, s.base) })
			if err != nil {
				return err
			}
			if len(left) > 0 {
				return fmt.Errorf("%s still has %s", path.Base(collection), path.Base(left[0]))
			}
		}
		return nil
	})
}
