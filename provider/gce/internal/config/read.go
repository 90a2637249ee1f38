package config

import (
	"fmt"
	"slices"
	"strings"

	"gopkg.in/gcfg.v1"
	"gopkg.in/warnings.v0"

	"github.com/holdfast-lb/holdfast/provider/internal/textfile"
)

// maxFileSize is far more than any real gce.conf needs.
const maxFileSize = 64 << 10

// section is [global] as it was written. Keys that take one value are slices
// too, so that a repeated one can be noticed.
type section struct {
	ProjectID            []string `gcfg:"project-id"`
	NetworkProjectID     []string `gcfg:"network-project-id"`
	LocalZone            []string `gcfg:"local-zone"`
	NetworkName          []string `gcfg:"network-name"`
	SubnetworkName       []string `gcfg:"subnetwork-name"`
	Multizone            bool     `gcfg:"multizone"`
	Regional             bool     `gcfg:"regional"`
	NodeTags             []string `gcfg:"node-tags"`
	NodeInstancePrefix   []string `gcfg:"node-instance-prefix"`
	StackType            []string `gcfg:"stack-type"`
	SecondaryRangeName   []string `gcfg:"secondary-range-name"`
	APIEndpoint          []string `gcfg:"api-endpoint"`
	ContainerAPIEndpoint string   `gcfg:"container-api-endpoint"`
	TokenURL             []string `gcfg:"token-url"`
	TokenBody            string   `gcfg:"token-body"`
	AlphaFeatures        []string `gcfg:"alpha-features"`
	ManageFirewalls      bool     `gcfg:"manage-firewalls"`
	FirewallManagement   []string `gcfg:"firewall-rules-management"`
	ExternalGroupsPrefix []string `gcfg:"external-instance-groups-prefix"`
	Classes              []string `gcfg:"load-balancer-classes"`
	ServeWithoutClass    bool     `gcfg:"serve-without-class"`
	DefaultInterruptions []string `gcfg:"default-interruptions"`
	DefaultBackend       []string `gcfg:"default-backend"`
	Paused               bool     `gcfg:"paused"`
	RollbackSafe         bool     `gcfg:"rollback-safe"`
}

// read returns the file's known keys, and the places of the unknown ones.
func read(path string) (keys section, unknown []string, err error) {
	text, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return section{}, nil, err
	}

	file := struct{ Global section }{section{ManageFirewalls: true, ServeWithoutClass: true}}
	err = gcfg.ReadStringInto(&file, text)
	if fatal := gcfg.FatalOnly(err); fatal != nil {
		return section{}, nil, withLine(fatal, text)
	}
	for _, warning := range warnings.WarningsOnly(err) {
		if place := strings.TrimPrefix(warning.Error(), "can't store data at "); !slices.Contains(unknown, place) {
			unknown = append(unknown, place)
		}
	}
	return file.Global, unknown, nil
}

// withLine adds the key to a syntax error, which gcfg gives only a position.
// The value stays out, since token-body may be a secret.
func withLine(err error, text string) error {
	lines := strings.Split(text, "\n")
	var line int
	if _, scanErr := fmt.Sscanf(err.Error(), "%d:", &line); scanErr != nil || line < 1 || line > len(lines) {
		return err
	}
	start := strings.FieldsFunc(lines[line-1], func(r rune) bool { return strings.ContainsRune("=: \t", r) })
	if len(start) == 0 {
		return err
	}
	return fmt.Errorf("%.40s: line %w (the form is key = value, under [global])", start[0], err)
}
