package project

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
)

// deniedFor is how long a firewall write that the host project denied is not
// tried again.
const deniedFor = 10 * time.Minute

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
		Name: firewall.Name, Description: firewall.Description, Priority: firewall.Priority, Disabled: firewall.Disabled,
		TargetTags: firewall.Tags,
	}
	for _, source := range firewall.Sources {
		body.SourceRanges = append(body.SourceRanges, source.String())
	}
	for _, destination := range firewall.Destinations {
		body.DestinationRanges = append(body.DestinationRanges, bareIfSingle(destination))
	}
	for _, protocol := range firewall.Allowed.Protocols() {
		body.Allowed = append(body.Allowed,
			&compute.FirewallAllowed{IPProtocol: strings.ToLower(string(protocol)), Ports: portEntries(firewall.Allowed[protocol])})
	}
	for _, protocol := range firewall.Denied.Protocols() {
		body.Denied = append(body.Denied,
			&compute.FirewallDenied{IPProtocol: strings.ToLower(string(protocol)), Ports: portEntries(firewall.Denied[protocol])})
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
	// hidden says that even reading is denied.
	hidden atomic.Bool

	mu     sync.Mutex
	denied map[string]time.Time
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

func (m *manualChanges) has(command string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.hidden.Load() || time.Since(m.denied[command]) < deniedFor
}

// ManualChange returns the command for a step that is left to the host
// project's administrator.
func (p *Project) ManualChange(action model.Action) (command string, manual bool) {
	if action.Resource.Key().Kind != model.KindFirewall || !p.cfg.SharedVPC() {
		return "", false
	}
	command = p.gcloudCommand(action)
	return command, p.manual.has(command)
}

func (p *Project) gcloudCommand(action model.Action) string {
	firewall, _ := action.Resource.(model.Firewall)
	verb := map[model.Op]string{model.Insert: "create", model.Patch: "update", model.Delete: "delete"}[action.Op]
	words := []string{"gcloud", "compute", "firewall-rules", verb, shellWord(firewall.Name)}
	flag := func(name string, values ...string) {
		words = append(words, "--"+name+"="+shellWord(strings.Join(values, ",")))
	}
	flag("project", p.cfg.Network.Project)
	if action.Op == model.Delete {
		return strings.Join(words, " ")
	}

	traffic, effect := firewall.Allowed, "ALLOW"
	if len(firewall.Denied) > 0 {
		traffic, effect = firewall.Denied, "DENY"
	}
	if action.Op == model.Insert {
		flag("network", p.cfg.Network.Name)
		flag("action", effect)
	} else if !firewall.Disabled {
		words = append(words, "--no-disabled")
	}
	body := firewallBody(firewall)
	flag("rules", gcloudRules(traffic)...)
	flag("source-ranges", body.SourceRanges...)
	if action.Op == model.Patch || len(body.DestinationRanges) > 0 {
		flag("destination-ranges", body.DestinationRanges...)
	}
	flag("target-tags", body.TargetTags...)
	flag("priority", strconv.FormatInt(body.Priority, 10))
	flag("description", body.Description)
	return strings.Join(words, " ")
}

func gcloudRules(traffic model.Traffic) []string {
	var rules []string
	for _, protocol := range traffic.Protocols() {
		name, entries := strings.ToLower(string(protocol)), portEntries(traffic[protocol])
		if len(entries) == 0 {
			rules = append(rules, name)
		}
		for _, entry := range entries {
			rules = append(rules, name+":"+entry)
		}
	}
	return rules
}

var inertInShell = regexp.MustCompile(`^[A-Za-z0-9_.,:/-]+$`)

// shellWord quotes text so that a POSIX shell reads it back as it is.
func shellWord(text string) string {
	if inertInShell.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
