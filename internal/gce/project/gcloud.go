package project

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
)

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
