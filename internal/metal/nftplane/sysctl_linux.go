package nftplane

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/holdfast-lb/holdfast/loadbalancer"
)

const forwardIPv4 = "ipv4/ip_forward"

func (o Options) sysctl(name string) string {
	// An unreadable sysctl counts as different. Setting it then reports the error.
	value, _ := os.ReadFile(filepath.Join(o.SysctlDir, name))
	return strings.TrimSpace(string(value))
}

func (o Options) sysctlNumber(name string) int {
	number, _ := strconv.Atoi(o.sysctl(name))
	return number
}

// enableSysctls turns on the settings that virtual servers depend on. Those of conntrack exist once a table uses it.
func (o Options) enableSysctls(ipv6 bool) error {
	names := []string{
		forwardIPv4,
		// A copy has no sequence numbers, and a master that returns has missed packets.
		"netfilter/nf_conntrack_tcp_be_liberal",
		// By default, an entry that is made while the agent is down never sends an event.
		"netfilter/nf_conntrack_events",
	}
	if ipv6 {
		names = append(names, "ipv6/conf/all/forwarding")
	}
	var errs []error
	for _, name := range names {
		old := o.sysctl(name)
		if old == "1" {
			continue
		}
		if err := os.WriteFile(filepath.Join(o.SysctlDir, name), []byte("1"), 0); err != nil {
			errs = append(errs, fmt.Errorf("set net/%s: %w", name, err))
			continue
		}
		o.OnStep(Step{
			Verb: loadbalancer.Update, Kind: "sysctl", Name: "net/" + name,
			Differences: []loadbalancer.Difference{{Field: "value", Old: old, New: "1"}},
		})
	}
	return errors.Join(errs...)
}
