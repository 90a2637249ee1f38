// Package conformance checks what no document settles: the fake's readings of
// the Compute API, and the controller's restarts and edits under traffic. The
// same checks run on the fake and on a real project, which differ only in their Target.
package conformance

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/holdfast-lb/holdfast/fake"
)

// Target is a project, and a cluster in it.
type Target struct {
	// Name is what the report calls it.
	Name            string
	Project, Region string
	// Endpoint is the Compute API's URL, and Transport has the credentials for it.
	Endpoint  string
	Transport http.RoundTripper
	Cluster   *rest.Config
}

// Options configures a Suite.
type Options struct {
	Target Target
	// Prefix is the one that NewPrefix has made for this run.
	Prefix string
	// Controller is the path of cloud-controller-manager, which runs on this machine.
	Controller string
	// Image has sh and socat, for the pods that answer.
	Image string
	// Only chooses the checks by name.
	Only *regexp.Regexp
	// Internal says that this machine can reach internal load balancers.
	Internal bool
	// Settle is the controller's --cloud-settle-time, and how long traffic is watched after a change.
	Settle time.Duration
	// Timeout bounds each check.
	Timeout time.Duration
	// Progress hears of each result.
	Progress *log.Logger
}

var validPrefix = regexp.MustCompile(`^hfconf-[a-z2-7]{8}$`)

// NewPrefix returns a prefix that nothing has yet.
func NewPrefix() string { return "hfconf-" + strings.ToLower(rand.Text()[:8]) }

// PrepareFake makes those operations slow that a check must overlap, as GCE's all are.
// It also adds the subnetworks that the checks of IPv6 need.
func PrepareFake(cloud *fake.Cloud) {
	cloud.Break(fake.Outage{Resource: "*-" + slow, Kind: fake.Write, Fault: fake.Fault{OperationLatency: time.Second}})
	for accessType, ipv4 := range map[string]string{schemeExternal: "10.255.0.0/24", schemeInternal: "10.255.1.0/24"} {
		name := "ipv6-" + strings.ToLower(accessType)
		// If either fails, the report says that those checks lack their subnetwork.
		_ = cloud.AddSubnetwork(name, netip.MustParsePrefix(ipv4))
		_ = cloud.EnableSubnetworkIPv6(name, accessType)
	}
}

// Suite is one run on one target.
type Suite struct {
	opts  Options
	guard *guard
	// cloud, client and cluster are all behind the guard.
	cloud   cloud
	client  kubernetes.Interface
	cluster http.RoundTripper
	server  *url.URL
	site    site
	version string
}

// Open finds the cluster's nodes in the project. It writes nothing.
func Open(ctx context.Context, opts Options) (*Suite, error) {
	if !validPrefix.MatchString(opts.Prefix) {
		return nil, fmt.Errorf("%q is not the prefix of a run, which looks like %s", opts.Prefix, NewPrefix())
	}
	if !slices.ContainsFunc(checkNames(), opts.Only.MatchString) {
		return nil, fmt.Errorf("no check's name matches %q", opts.Only)
	}
	s := &Suite{opts: opts}
	s.guard = &guard{prefix: opts.Prefix, balancerNames: s.balancerNames}
	s.cloud = cloud{
		client:   &http.Client{Transport: s.guard.compute(opts.Target.Transport)},
		endpoint: strings.TrimSuffix(opts.Target.Endpoint, "/") + "/",
	}
	if err := s.connect(); err != nil {
		return nil, fmt.Errorf("connect to the cluster: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, opts.Timeout)
	defer cancel()
	var err error
	s.site, err = locate(ctx, s.cloud, s.client, opts.Target.Project, opts.Target.Region)
	if err != nil {
		return nil, err
	}
	s.guard.allowProjects(s.site.project, s.site.networkProject())
	version, err := s.client.Discovery().ServerVersion()
	if err != nil {
		return nil, fmt.Errorf("read the cluster's version: %w", err)
	}
	s.version = version.GitVersion
	return s, nil
}

func checkNames() []string {
	names := []string{restartStory}
	for _, r := range readings() {
		names = append(names, r.id)
	}
	for _, s := range stories() {
		names = append(names, s.name)
	}
	return names
}

func (s *Suite) connect() (err error) {
	config := rest.CopyConfig(s.opts.Target.Cluster)
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	s.server, _, err = rest.DefaultServerUrlFor(config)
	if err != nil {
		return err
	}
	transport, err := rest.TransportFor(config)
	if err != nil {
		return err
	}
	s.cluster = s.guard.kubernetes(s.server.Path, transport)
	s.client, err = kubernetes.NewForConfigAndClient(config, &http.Client{Transport: s.cluster, Timeout: time.Minute})
	return err
}

func (s *Suite) services() corev1.ServiceInterface { return s.client.CoreV1().Services(s.opts.Prefix) }

func (s *Suite) balancerNames(ctx context.Context) ([]string, error) {
	services, err := s.services().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the suite's Services: %w", err)
	}
	names := make([]string, len(services.Items))
	for i := range services.Items {
		names[i] = cloudprovider.DefaultLoadBalancerName(&services.Items[i])
	}
	return names, nil
}

// pause is the time between two looks.
func (s *Suite) pause() time.Duration { return min(s.opts.Settle/10, time.Second) }

// Plan says what Run will create.
func (s *Suite) Plan() string {
	return fmt.Sprintf(`The target is %[1]s: project %[2]s, region %[3]s, and the cluster at %[4]s with %[5]d nodes.
The suite will create, and delete again:
  - the namespace %[6]s, with Services, and a pod of the image %[7]s on each node's own network;
  - addresses, forwarding rules, target pools, backend services, health checks, instance groups and endpoint groups;
  - three e2-micro VMs, and routes that apply to no VM;
  - firewalls in project %[8]s. They let anyone reach those pods through the suite's own IPs, and Google's probes
    reach the health-check ports of VMs with the tags %[9]s.
Each is named after %[6]s, or after the UID of a Service in that namespace. Any other write is refused.
The nodes join the suite's pools and groups, and are not changed.
Ctrl-C cleans up too. If the suite is killed, run it again with -clean=%[6]s.
`, s.opts.Target.Name, s.site.project, s.site.region, s.server.Redacted(), len(s.site.nodes), s.opts.Prefix,
		s.opts.Image, s.site.networkProject(), strings.Join(s.site.tags, ", "))
}

// Run runs the checks until ctx ends, and cleans up. The report holds what has run, even with an error.
func (s *Suite) Run(ctx context.Context) (Report, error) {
	report := s.newReport()
	if s.opts.Internal {
		if err := s.site.checkNodesAreFree(ctx, s.cloud); err != nil {
			return report, err
		}
	}
	err := s.startEcho(ctx)
	if err == nil {
		report.readings = s.checkReadings(ctx)
		report.edits, err = s.checkController(ctx)
	}
	s.opts.Progress.Print("Cleaning up")
	err = errors.Join(cmp.Or(context.Cause(ctx), err), s.Clean(ctx))
	_, report.refused = s.guard.tally()
	return report, err
}

func (s *Suite) announce(res result) result {
	if res.detail != interrupted {
		s.opts.Progress.Printf("%-9s %s", res.verdict, res.name)
	}
	return res
}
