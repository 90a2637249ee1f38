// Package config reads gce.conf. It does no I/O beyond that file; what the
// file leaves out is found by package connect.
package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/lbclass"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// DefaultCredentials is the TokenURL that selects Application Default Credentials.
const DefaultCredentials = "nil"

// File is a checked and normalised gce.conf. A zero field was not set.
type File struct {
	// Path is empty if there is no file.
	Path string
	// Warnings name what was ignored, and why.
	Warnings []string

	// Project and NetworkProject are IDs or numbers.
	Project, NetworkProject string
	Zone                    string
	MultiZone               bool
	// Network and Subnetwork hold as much of a link as the file gave.
	Network, Subnetwork cloudapi.Link

	NodeTags           []string
	NodeInstancePrefix string
	IPv6First          bool
	SecondaryRangeName string

	// Endpoint ends in a slash.
	Endpoint            string
	TokenURL, TokenBody string

	UnmanagedFirewalls, UnmanagedGroups, HandOverInternal bool
	ExternalGroupsPrefix                                  string

	// Classes is nil for the default, and empty for none.
	Classes              []string
	SkipClassless        bool
	DefaultInterruptions model.Interruptions
	DefaultBackend       model.Backend
	Paused, RollbackSafe bool
}

// Services returns the choice of Services that the file makes.
func (f *File) Services() lbclass.Selector {
	selector := lbclass.Selector{Classes: f.Classes, SkipClassless: f.SkipClassless}
	if f.Classes == nil {
		selector.Classes = []string{lbclass.Default}
	}
	return selector
}

// Load reads the file at path, or returns the defaults if path is empty.
// An error names the file, and every bad key with its cause.
func Load(path string) (*File, error) {
	if path == "" {
		return &File{}, nil
	}
	keys, unknown, err := read(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	p := parser{file: &File{Path: path}}
	for _, place := range unknown {
		p.warn(place, "it is unknown, and ignored")
	}
	p.parse(keys)
	if err := errors.Join(p.errs...); err != nil {
		return nil, err
	}
	return p.file, nil
}

// Override replaces what the file says with the flags that are not empty.
func (f *File) Override(project, zone, network string) error {
	return errors.Join(
		override(&f.Project, "--project", project, parseProject),
		override(&f.Zone, "--zone", zone, parseZone),
		override(&f.Network, "--network", network, parseNetwork),
	)
}

func override[T any](field *T, flag, text string, parse func(string) (T, error)) (err error) {
	if text == "" {
		return nil
	}
	*field, err = parse(text)
	if err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	return nil
}

// KeyError blames a key, and the file if there is one, for err.
func (f *File) KeyError(key string, err error) error {
	if f.Path == "" {
		return fmt.Errorf("%s (no --cloud-config was given): %w", key, err)
	}
	return fmt.Errorf("%s: %s: %w", f.Path, key, err)
}

// A parser collects every mistake, so that one attempt shows them all.
type parser struct {
	file *File
	errs []error
}

func (p *parser) parse(keys section) {
	f := p.file
	f.Project = single(p, "project-id", keys.ProjectID, parseProject)
	f.NetworkProject = single(p, "network-project-id", keys.NetworkProjectID, parseProject)
	f.Zone = single(p, "local-zone", keys.LocalZone, parseZone)
	f.MultiZone = keys.Multizone || keys.Regional
	f.Network = single(p, "network-name", keys.NetworkName, parseNetwork)
	f.Subnetwork = single(p, "subnetwork-name", keys.SubnetworkName, parseSubnetwork)
	f.NodeInstancePrefix = single(p, "node-instance-prefix", keys.NodeInstancePrefix, parsePrefix)
	f.IPv6First = single(p, "stack-type", keys.StackType, isIPv6Stack)
	f.SecondaryRangeName = single(p, "secondary-range-name", keys.SecondaryRangeName, parseName)
	f.Endpoint = single(p, "api-endpoint", keys.APIEndpoint, parseEndpoint)
	f.TokenURL = single(p, "token-url", keys.TokenURL, parseTokenURL)
	disabled := single(p, "firewall-rules-management", keys.FirewallManagement, isDisabled)
	f.UnmanagedFirewalls = disabled || !keys.ManageFirewalls
	f.ExternalGroupsPrefix = single(p, "external-instance-groups-prefix", keys.ExternalGroupsPrefix, parsePrefix)
	f.DefaultInterruptions = single(p, "default-interruptions", keys.DefaultInterruptions, parseInterruptions)
	f.DefaultBackend = single(p, "default-backend", keys.DefaultBackend, parseBackend)
	f.Paused, f.RollbackSafe = keys.Paused, keys.RollbackSafe
	p.parseClasses(keys)

	if f.TokenURL != "" && f.TokenURL != DefaultCredentials {
		f.TokenBody = keys.TokenBody
	} else if keys.TokenBody != "" {
		p.warn("token-body", "it is ignored, because token-url is not a URL")
	}
	if keys.ContainerAPIEndpoint != "" {
		p.warn("container-api-endpoint", "it is ignored, because nothing calls the GKE API")
	}

	for _, word := range words(keys.NodeTags) {
		if tag, err := parseName(word); err != nil {
			p.fail("node-tags", err)
		} else if !slices.Contains(f.NodeTags, tag) {
			f.NodeTags = append(f.NodeTags, tag)
		}
	}
	for _, feature := range words(keys.AlphaFeatures) {
		switch {
		case strings.EqualFold(feature, "ILBSubsets"):
			f.HandOverInternal = true
		case strings.EqualFold(feature, "SkipIGsManagement"):
			f.UnmanagedGroups = true
		default:
			p.warn("alpha-features", fmt.Sprintf("%q is unknown, and ignored", feature))
		}
	}
}

func (p *parser) parseClasses(keys section) {
	f := p.file
	f.SkipClassless = !keys.ServeWithoutClass
	if len(keys.Classes) == 0 {
		return
	}
	f.Classes = []string{}
	for _, class := range words(keys.Classes) {
		if !lbclass.Valid(class) {
			p.fail("load-balancer-classes", fmt.Errorf("%q is not a class, such as %s", class, lbclass.Default))
		}
		f.Classes = append(f.Classes, class)
	}
	if f.SkipClassless && len(f.Classes) == 0 {
		p.fail("load-balancer-classes",
			errors.New("it is empty and serve-without-class is false, so nothing is served"))
	}
}

// single parses a key that takes one value. As upstream, the last line counts.
func single[T any](p *parser, key string, lines []string, parse func(string) (T, error)) T {
	var value T
	if len(lines) == 0 {
		return value
	}
	text := bare(lines[len(lines)-1])
	if slices.ContainsFunc(lines, func(line string) bool { return bare(line) != text }) {
		p.warn(key, fmt.Sprintf("it is set more than once, and only the last value, %q, counts", text))
	}
	if text == "" {
		return value
	}
	value, err := parse(text)
	if err != nil {
		p.fail(key, err)
	}
	return value
}

func (p *parser) fail(key string, err error) { p.errs = append(p.errs, p.file.KeyError(key, err)) }

func (p *parser) warn(key, message string) {
	p.file.Warnings = append(p.file.Warnings, p.file.Path+": "+key+": "+message)
}
