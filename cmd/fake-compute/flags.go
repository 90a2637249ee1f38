package main

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/holdfast-lb/holdfast/fake"
)

const defaultNodes = 3

var zoneName = regexp.MustCompile(`^([a-z][-a-z0-9]*)-[a-z0-9]+$`)

type config struct {
	options   fake.Options
	listen    netip.AddrPort
	nodes     int
	nodeTags  []string
	stateFile string
	dataPlane bool
	// ipv6 has the IPv6 access type of each dual-stack subnetwork, by name.
	ipv6 map[string]string
}

func parseFlags(args []string, out io.Writer) (config, error) {
	var cfg config
	o := &cfg.options
	flags := pflag.NewFlagSet("fake-compute", pflag.ContinueOnError)
	flags.SetOutput(out)
	flags.SortFlags = false
	listen := flags.String("listen", "127.0.0.1:8480", "loopback address to serve the API on; port 0 picks a free one")
	flags.StringVar(&o.Project, "project", "acme", "project ID")
	flags.StringVar(&o.NetworkProject, "network-project", "", "Shared VPC host project, if any")
	flags.StringSliceVar(&o.Zones, "zones", []string{"us-central1-a", "us-central1-b", "us-central1-c"},
		"zones, all of one region")
	flags.IntVar(&cfg.nodes, "nodes", defaultNodes, "number of VMs, named node-0 onwards and spread over the zones")
	flags.StringSliceVar(&cfg.nodeTags, "node-tags", []string{"node"}, "network tags of those VMs")
	flags.StringToStringVar(&cfg.ipv6, "ipv6", nil,
		"dual-stack subnetworks, such as default=EXTERNAL,other=INTERNAL; the VMs are dual-stack if default is")
	flags.StringVar(&cfg.stateFile, "state", "", "file of resources to start with, in the format of /fake/dump")
	flags.DurationVar(&o.CallLatency, "call-latency", 0, "delay of each API call")
	flags.DurationVar(&o.OperationLatency, "operation-latency", 0, "duration of each operation")
	flags.DurationVar(&o.ProbeDelay, "probe-delay", 0, "time that health checks take to notice a change")
	flags.BoolVar(&cfg.dataPlane, "data-plane", true, "make load balancers listen on their loopback IPs")
	flags.TextVar(&o.ExternalRange, "external-range", netip.Prefix{},
		"CIDR `range` of external IPs (default 127.64.0.0/16)")
	flags.TextVar(&o.InternalRange, "internal-range", netip.Prefix{},
		"CIDR `range` of the subnetworks (default 127.128.0.0/16)")
	addSwitches(flags, o)
	if err := flags.Parse(args); err != nil {
		return cfg, fmt.Errorf("%w; see --help", err)
	}
	if flags.NArg() > 0 {
		return cfg, fmt.Errorf("unexpected argument %q; see --help", flags.Arg(0))
	}
	var err error
	cfg.listen, err = parseListenAddress(*listen)
	if err != nil {
		return cfg, err
	}
	return cfg, cfg.validate()
}

// addSwitches adds the flags that make the fake take another reading of what Google does not document.
func addSwitches(flags *pflag.FlagSet, o *fake.Options) {
	flags.BoolVar(&o.AllowSetTargetFromService, "allow-set-target-from-service", false,
		"let setTarget move a rule from a backend service to a pool or another service")
	flags.BoolVar(&o.AllowBackendTypeChange, "allow-backend-type-change", false,
		"let one write replace instance groups by endpoint groups, or back")
	flags.BoolVar(&o.AllowL3DefaultBesidePool, "allow-l3-default-beside-pool", false,
		"let an L3_DEFAULT rule share an IP with a target pool's rule")
	flags.BoolVar(&o.AllowStrongAffinity, "allow-strong-affinity", false,
		"accept enableStrongAffinity on external backend services")
	flags.BoolVar(&o.IgnoreRepeatedAttach, "ignore-repeated-attach", false,
		"accept attaching an endpoint that is attached already")
	flags.BoolVar(&o.IgnoreDetachOfNonMember, "ignore-detach-of-non-member", false,
		"accept detaching an endpoint that is not attached")
	flags.BoolVar(&o.DropDeletedEndpoints, "drop-deleted-endpoints", false,
		"take a deleted VM out of its endpoint groups")
	flags.BoolVar(&o.EarlyDetach, "early-detach", false,
		"end a detach's operation without waiting for draining")
	flags.BoolVar(&o.SerialEndpointOperations, "serial-endpoint-operations", false,
		"refuse an attach or detach while another runs on the group")
}

// parseListenAddress insists on loopback, because the API asks for no credentials.
func parseListenAddress(text string) (netip.AddrPort, error) {
	literal := text
	if port, ok := strings.CutPrefix(text, "localhost:"); ok {
		literal = "127.0.0.1:" + port
	}
	address, err := netip.ParseAddrPort(literal)
	if err != nil || !address.Addr().IsLoopback() {
		return address, fmt.Errorf("--listen %q: want a loopback address and a port, such as 127.0.0.1:8480", text)
	}
	return address, nil
}

func (c *config) validate() error {
	o := c.options
	if c.nodes < 0 {
		return errors.New("--nodes must not be negative")
	}
	if o.Project == "" {
		return errors.New("--project must not be empty")
	}
	return errors.Join(
		checkDuration("--call-latency", o.CallLatency),
		checkDuration("--operation-latency", o.OperationLatency),
		checkDuration("--probe-delay", o.ProbeDelay),
		checkRange("--external-range", o.ExternalRange),
		checkRange("--internal-range", o.InternalRange),
		checkZones(o.Zones),
	)
}

func checkDuration(flag string, d time.Duration) error {
	if d < 0 {
		return fmt.Errorf("%s must not be negative", flag)
	}
	return nil
}

func checkRange(flag string, prefix netip.Prefix) error {
	const longest = 28
	if prefix.IsValid() && (!prefix.Addr().Is4() || prefix.Bits() > longest) {
		return fmt.Errorf("%s %s: want an IPv4 range of /%d or wider", flag, prefix, longest)
	}
	return nil
}

func checkZones(zones []string) error {
	regions := map[string]bool{}
	for _, zone := range zones {
		parts := zoneName.FindStringSubmatch(zone)
		if parts == nil {
			return fmt.Errorf("--zones: %q is not a zone name such as us-central1-a", zone)
		}
		regions[parts[1]] = true
	}
	if len(regions) != 1 {
		return errors.New("--zones: want at least one zone, and all in one region")
	}
	return nil
}
