// Package inspect reads a bare-metal cluster's balancers through its API server.
// It writes nothing.
package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"github.com/holdfast-lb/holdfast/internal/lbclass"
	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/allocator"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// Director is what an agent last observed on its node.
type Director = record.Director

// Usage is how full a pool is.
type Usage = allocator.Usage

// Cluster is a cluster as it was when it was read.
type Cluster struct {
	Directors []Director
	// Pools is empty without a configuration file.
	Pools []Usage

	slices map[string][]*discoveryv1.EndpointSlice
	dryRun *allocator.DryRun
	plane  dataplane.Kind
}

func reports(ctx context.Context, client kubernetes.Interface) ([]record.Report, error) {
	leases, err := client.CoordinationV1().Leases("").List(ctx, metav1.ListOptions{LabelSelector: record.DirectorLabel})
	if err != nil {
		return nil, fmt.Errorf("list the directors' Leases: %w", err)
	}
	var all []*coordinationv1.Lease
	for _, lease := range leases.Items {
		all = append(all, &lease)
	}
	return record.ReadLeases(all), nil
}

// Directors returns what the agents have published. One that has gone silent
// is listed with that problem, and as holding nothing.
func Directors(ctx context.Context, client kubernetes.Interface) ([]Director, error) {
	published, err := reports(ctx, client)
	if err != nil {
		return nil, err
	}
	var directors []Director
	for _, report := range published {
		if report.Silent(time.Now()) {
			report.Director = Director{
				Node:     report.Node,
				Problems: []string{"its agent has been silent since " + report.Renewed.UTC().Format(time.RFC3339)},
			}
		}
		directors = append(directors, report.Director)
	}
	return directors, nil
}

// Served returns the choice of Services that a file makes. The path may be empty.
func Served(configFile string) (lbclass.Selector, error) {
	if configFile == "" {
		return lbclass.Selector{Classes: []string{lbclass.Default}}, nil
	}
	file, err := config.Open(configFile)
	if err != nil {
		return lbclass.Selector{}, err
	}
	return file.Current().Services, nil
}

// Open reads a cluster that has these Services. The file's path may be empty.
func Open(
	ctx context.Context, client kubernetes.Interface, services []*v1.Service, configFile string,
) (*Cluster, error) {
	directors, err := Directors(ctx, client)
	if err != nil {
		return nil, err
	}
	c := &Cluster{Directors: directors, slices: map[string][]*discoveryv1.EndpointSlice{}}
	endpointSlices, err := client.DiscoveryV1().EndpointSlices("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the EndpointSlices: %w", err)
	}
	for _, slice := range endpointSlices.Items {
		c.slices[record.ServiceOf(&slice)] = append(c.slices[record.ServiceOf(&slice)], &slice)
	}
	if configFile == "" {
		return c, nil
	}

	file, err := config.Open(configFile)
	if err != nil {
		return nil, err
	}
	list, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the Nodes: %w", err)
	}
	var nodes []*v1.Node
	for _, node := range list.Items {
		nodes = append(nodes, &node)
	}
	used := map[netip.Addr]bool{}
	for _, service := range services {
		for _, addr := range record.Read(service).Addresses {
			used[addr] = true
		}
	}
	var reports []record.Report
	for _, director := range directors {
		reports = append(reports, record.Report{Director: director})
	}
	c.plane = file.Current().Traffic.DataPlane
	c.Pools = allocator.UsageOf(file.Current().Pools, maps.Keys(used))
	namespaces, err := namespaceLabels(ctx, client, file.Current())
	if err != nil {
		return nil, err
	}
	c.dryRun = allocator.NewDryRun(file.Current(), services, record.NodeAddresses(nodes, reports), namespaces)
	return c, nil
}

// namespaceLabels lists the namespaces only if a pool selects them. One that a manifest is yet to create has no labels.
func namespaceLabels(
	ctx context.Context, client kubernetes.Interface, cfg *config.Config,
) (allocator.NamespaceLabels, error) {
	byName := map[string]labels.Set{}
	if cfg.SelectsNamespaces() {
		list, err := client.CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, fmt.Errorf("list the namespaces: %w", err)
		}
		for _, namespace := range list.Items {
			byName[namespace.Name] = namespace.Labels
		}
	}
	return func(name string) (labels.Set, bool) { return byName[name], true }, nil
}

// Change is what the controller would do to a Service's assignment.
type Change struct {
	// Step is nil if nothing differs.
	Step      *loadbalancer.Step[struct{}]
	ChangesIP bool
	Notices   []loadbalancer.Notice
}

// Preview decides as the controller would. Later previews see the result as taken.
func (c *Cluster) Preview(service *v1.Service) (Change, error) {
	if c.dryRun == nil {
		return Change{}, errors.New("a plan for bare metal needs the pools: give --cloud-config")
	}
	before := record.Read(service)
	after, notices, err := c.dryRun.Assign(service)
	type fields struct {
		Addresses []netip.Addr   `diff:"addresses"`
		Ports     []record.Port  `diff:"ports"`
		RouterID  int            `diff:"routerID"`
		Policy    record.Policy  `diff:"policy"`
		DataPlane dataplane.Kind `diff:"dataPlane"`
		Interface string         `diff:"interface"`
	}
	old := fields{
		before.Addresses, before.Ports, int(before.RouterID), before.Policy, c.planeOf(before), before.Interface,
	}
	wanted := fields{after.Addresses, after.Ports, int(after.RouterID), after.Policy, c.plane, after.Interface}
	if old.DataPlane == "" || len(after.Addresses) == 0 {
		old.DataPlane, wanted.DataPlane = "", ""
	}
	step := &loadbalancer.Step[struct{}]{
		Verb:        loadbalancer.Update,
		Kind:        "assignment",
		Name:        service.Namespace + "/" + service.Name,
		Differences: loadbalancer.Compare(old, wanted),
	}
	change := Change{Step: step, Notices: notices}
	switch {
	case err != nil || len(step.Differences) == 0:
		change.Step = nil
	case len(before.Addresses) == 0:
		step.Verb, step.Differences = loadbalancer.Create, loadbalancer.Describe(wanted)
	case len(after.Addresses) == 0:
		step.Verb, step.Interrupts, change.ChangesIP = loadbalancer.Delete, true, true
	default:
		change.ChangesIP = slices.ContainsFunc(before.Addresses, func(a netip.Addr) bool {
			return !slices.Contains(after.Addresses, a)
		})
		if old.DataPlane != wanted.DataPlane {
			step.Why = lostInSwitch(before, c.plane)
		}
		keepsClients := (before.Policy == record.PolicyCluster) == (after.Policy == record.PolicyCluster)
		regroups := before.RouterID != after.RouterID || record.IsAssigned(service) &&
			before.Interface != after.Interface
		step.Interrupts = change.ChangesIP || regroups || !keepsClients || step.Why != ""
	}
	return change, err
}

// planeOf returns the data plane of the director that holds an assignment's first address, or "" if none does.
func (c *Cluster) planeOf(assignment record.Assignment) dataplane.Kind {
	for _, director := range c.Directors {
		if len(assignment.Addresses) > 0 && slices.Contains(director.Held(), assignment.Addresses[0]) {
			return cmp.Or(director.DataPlane, dataplane.IPVS)
		}
	}
	return ""
}

// lostInSwitch says which of a Service's traffic does not outlast a switch to a data plane, or is empty.
func lostInSwitch(assignment record.Assignment, to dataplane.Kind) string {
	switch {
	case assignment.Policy == record.PolicyLocal && to == dataplane.IPVS:
		return "IPVS reaches only pods on directors, so open connections are lost"
	case slices.ContainsFunc(assignment.Ports, func(p record.Port) bool { return p.Protocol == v1.ProtocolUDP }):
		return "UDP flows are balanced anew, and may reach another pod"
	default:
		return ""
	}
}

// Holders returns the directors that hold an address. More than one is a fault.
func (c *Cluster) Holders(vip netip.Addr) []string {
	var nodes []string
	for _, director := range c.Directors {
		if slices.Contains(director.Held(), vip) {
			nodes = append(nodes, director.Node)
		}
	}
	return nodes
}

// Describe returns a Service's balancer from its addresses down to the pods.
func (c *Cluster) Describe(service *v1.Service) loadbalancer.Description {
	assignment := record.Read(service)
	var description loadbalancer.Description
	// Pods are counted by address, in the first IP family.
	serving := map[netip.Addr]bool{}
	for i, vip := range assignment.Addresses {
		holders := c.Holders(vip)
		ip := loadbalancer.Part{Kind: "IP", Name: vip.String(), Fault: len(holders) != 1}
		ip.Detail = fmt.Sprintf("pool %s, held by %s",
			cmp.Or(assignment.Pool, "unknown"), cmp.Or(strings.Join(holders, " and "), "no director"))
		for _, port := range service.Spec.Ports {
			server := loadbalancer.Part{
				Kind: "virtual server",
				Name: fmt.Sprintf("%s %s", port.Protocol, netip.AddrPortFrom(vip, uint16(port.Port&0xffff))),
			}
			for _, backend := range c.backends(service, assignment, vip, port.Name, holders) {
				server.Parts = append(server.Parts, loadbalancer.Part{
					Kind: "endpoint", Name: backend.String(), Detail: "serving",
				})
				if i == 0 {
					serving[backend.Addr()] = true
				}
			}
			server.Fault = len(server.Parts) == 0
			server.Parts = append(server.Parts, c.draining(server.Name, holders)...)
			ip.Parts = append(ip.Parts, server)
		}
		description.IPs = append(description.IPs, ip)
	}
	for _, slice := range c.slices[service.Namespace+"/"+service.Name] {
		if len(assignment.Addresses) > 0 &&
			(slice.AddressType == discoveryv1.AddressTypeIPv4) == assignment.Addresses[0].Is4() {
			description.Backends += len(slice.Endpoints)
		}
	}
	description.Healthy = new(len(serving))
	return description
}

func (c *Cluster) backends(
	service *v1.Service, assignment record.Assignment, vip netip.Addr, port string, holders []string,
) []netip.AddrPort {
	onlyOn := ""
	if assignment.Policy == record.PolicyLocalOnDirector {
		if len(holders) == 0 {
			return nil
		}
		onlyOn = holders[0]
	}
	return record.Backends(c.slices[service.Namespace+"/"+service.Name], vip, port, onlyOn)
}

func (c *Cluster) draining(server string, holders []string) []loadbalancer.Part {
	var parts []loadbalancer.Part
	for _, director := range c.Directors {
		for _, drain := range director.Draining {
			if drain.Server.String() == server && slices.Contains(holders, director.Node) {
				parts = append(parts, loadbalancer.Part{
					Kind:   "endpoint",
					Name:   drain.Destination.String(),
					Detail: fmt.Sprintf("draining, %d connections", drain.Connections),
				})
			}
		}
	}
	return parts
}
