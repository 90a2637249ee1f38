package project

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"strings"
	"sync"
	"time"

	"google.golang.org/api/compute/v1"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/sleep"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

const (
	// deniedFor is how long a firewall write that the host project denied is not tried again.
	deniedFor = 10 * time.Minute
	// firstListTries, a second apart, tell a passing denial from a missing permission.
	firstListTries = 3
)

// readFirewalls lets a Shared VPC's host project deny the read. The view then
// keeps the firewalls that it has, since a denial does not say that they are gone.
func (p *Project) readFirewalls(ctx context.Context, filter string, covered []model.Key) error {
	if p.cfg.UnmanagedFirewalls {
		return nil
	}
	listed, hidden := p.manual.visibility()
	everything := p.namesFilter(model.KindFirewall, model.BasePattern)
	if hidden {
		// If this read is allowed, it must show every Service's firewalls.
		filter = everything
	}
	for try := 1; ; try++ {
		err := p.readInto(ctx, model.KindFirewall, filter, covered)
		if err == nil && filter == everything {
			p.manual.setVisible(true)
		}
		if !p.cfg.SharedVPC() || cloudapi.ClassOf(err) != cloudapi.Forbidden {
			return err
		}
		if listed || hidden || try == firstListTries {
			klog.FromContext(ctx).Error(err, "Going on without a new list of the firewalls")
			p.manual.setVisible(false)
			return nil
		}
		if err := sleep.OrErr(ctx, time.Second); err != nil {
			return err
		}
	}
}

// possibleFirewalls stands in for a balancer's firewalls while none can be listed, so that a deletion tries them.
func possibleFirewalls(base model.Base, own model.Resources) []model.Resource {
	var firewalls []model.Resource
	for key, resource := range own {
		family, _ := model.FamilyOf(resource)
		firewalls = append(firewalls, model.Firewall{Name: base.Stem(family).TrafficFirewall().Name})
		if family == model.IPv6 {
			firewalls = append(firewalls, model.Firewall{Name: base.Stem(family).ProbeFirewall().Name})
		}
		if _, isCheck := resource.(model.HealthCheck); isCheck {
			firewalls = append(firewalls, model.Firewall{Name: model.ProbeFirewall(key).Name})
		}
	}
	return firewalls
}

func (p *Project) writeFirewall(ctx context.Context, action model.Action, firewall model.Firewall) error {
	api, project := p.api.Compute.Firewalls, p.cfg.Network.Project
	if action.Op == model.Delete {
		return cloudapi.Write(ctx, p.api, api.Delete(project, firewall.Name))
	}
	before, _ := action.Before.(model.Firewall)
	if len(firewall.Tags) == 0 || len(firewall.Sources) == 0 && (action.Op == model.Insert || len(before.Sources) > 0) {
		return errors.New("refusing to send empty source ranges or target tags, which GCE reads as everyone")
	}
	body := firewallBody(firewall)
	if action.Op == model.Insert {
		body.Network = p.cfg.Network.URL()
		return cloudapi.Write(ctx, p.api, api.Insert(project, body))
	}
	body.ForceSendFields = []string{"Description", "DestinationRanges", "Disabled", "Priority"}
	return cloudapi.Write(ctx, p.api, api.Patch(project, firewall.Name, body))
}

func firewallBody(firewall model.Firewall) *compute.Firewall {
	body := &compute.Firewall{
		Name:        firewall.Name,
		Description: firewall.Description,
		Priority:    firewall.Priority,
		Disabled:    firewall.Disabled,
		TargetTags:  firewall.Tags,
	}
	for _, source := range firewall.Sources {
		body.SourceRanges = append(body.SourceRanges, source.String())
	}
	for _, destination := range firewall.Destinations {
		body.DestinationRanges = append(body.DestinationRanges, bareIfSingle(destination))
	}
	for _, protocol := range firewall.Allowed.Protocols() {
		body.Allowed = append(body.Allowed,
			&compute.FirewallAllowed{
				IPProtocol: strings.ToLower(string(protocol)), Ports: portEntries(firewall.Allowed[protocol]),
			})
	}
	for _, protocol := range firewall.Denied.Protocols() {
		body.Denied = append(body.Denied,
			&compute.FirewallDenied{
				IPProtocol: strings.ToLower(string(protocol)), Ports: portEntries(firewall.Denied[protocol]),
			})
	}
	return body
}

// bareIfSingle spells a destination as upstream does, which compares the text.
func bareIfSingle(prefix netip.Prefix) string {
	if prefix.IsSingleIP() {
		return prefix.Addr().String()
	}
	return prefix.String()
}

func portEntries(ports model.Ports) []string {
	if ports.All() {
		return nil
	}
	return strings.Split(ports.String(), ",")
}

// manualChanges remembers the firewall writes that a Shared VPC's host project
// has denied, by their gcloud command.
type manualChanges struct {
	mu sync.Mutex
	// listed says that the firewalls have been listed, and hidden that every try so far was denied.
	listed, hidden bool
	denied         map[string]time.Time
}

func (m *manualChanges) record(command string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.denied == nil {
		m.denied = map[string]time.Time{}
	}
	maps.DeleteFunc(m.denied, func(_ string, at time.Time) bool { return time.Since(at) > deniedFor })
	m.denied[command] = time.Now()
}

func (m *manualChanges) visibility() (listed, hidden bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.listed, m.hidden
}

func (m *manualChanges) setVisible(visible bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.listed = m.listed || visible
	m.hidden = !m.listed
}

func (m *manualChanges) has(command string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Since(m.denied[command]) < deniedFor
}

// ManualChange returns the command for a step that is left to the host
// project's administrator.
func (p *Project) ManualChange(action model.Action) (command string, manual bool) {
	if action.Resource.Key().Kind != model.KindFirewall || !p.cfg.SharedVPC() {
		return "", false
	}
	command = p.gcloudCommand(action)
	// A deletion is tried even so. It does no harm to a firewall that turns out not to exist.
	_, hidden := p.manual.visibility()
	return command, p.manual.has(command) || hidden && action.Op != model.Delete
}
