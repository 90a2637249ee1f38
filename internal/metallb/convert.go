package metallb

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	strictjson "sigs.k8s.io/json"
)

// converter collects a file, what could not be carried over into it, and the faults of the input.
type converter struct {
	file    File
	objects []Object
	notes   []string
	errs    []error
}

// Convert returns Holdfast's file for some objects, and a note for each thing
// that it does not carry over. class is that of MetalLB's --lb-class, or empty.
func Convert(objects []Object, class string) (File, []string, error) {
	c := &converter{objects: objects}
	c.file.Traffic.DataPlane = "nftables"
	if class != "" {
		c.file.Services = &services{Classes: []string{class}}
	}
	for _, o := range ofKind(objects, kindPool) {
		c.addPool(o)
	}
	if len(c.file.Pools) == 0 {
		return File{}, nil, errors.New("there is no IPAddressPool of " + group + ": this needs MetalLB 0.13 or later")
	}
	for _, o := range ofKind(objects, kindL2) {
		c.addL2(o)
	}
	c.settleDirectors()
	c.addBGP()
	for _, p := range c.file.Pools {
		if p.l2 == nil && p.bgp == nil {
			c.note(p.source, "no advertisement applies to it, but Holdfast announces every pool, by default in layer 2")
		}
	}
	for _, o := range objects {
		if !o.isMetalLBs() || !slices.Contains(convertedKinds(), o.Kind) {
			c.note(o, "it is not read")
		}
	}
	return c.file, slices.Compact(slices.Sorted(slices.Values(c.notes))), errors.Join(c.errs...)
}

func (c *converter) note(o Object, format string, args ...any) {
	c.notes = append(c.notes, fmt.Sprintf("%s: %s", o, fmt.Sprintf(format, args...)))
}

func (c *converter) fail(o Object, err error) { c.errs = append(c.errs, fmt.Errorf("%s: %w", o, err)) }

// specOf decodes an object's spec, and notes each field that T lacks.
func specOf[T any](c *converter, o Object) (spec T) {
	if len(o.Spec) == 0 {
		return spec
	}
	unknown, err := strictjson.UnmarshalStrict(o.Spec, &spec)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		c.fail(o, fmt.Errorf("spec.%s cannot be a value of type %s", wrong.Field, wrong.Value))
	} else if err != nil {
		c.fail(o, err)
	}
	for _, fault := range unknown {
		if field, ok := errors.AsType[strictjson.FieldError](fault); ok {
			c.note(o, "spec.%s is not carried over", field.FieldPath())
		} else {
			c.fail(o, fault)
		}
	}
	return spec
}

// parsed skips an invalid selector, which it reports.
func (c *converter) parsed(o Object, list selectors) (parsed []labels.Selector) {
	for _, one := range list {
		if selector, err := metav1.LabelSelectorAsSelector(&one); err != nil {
			c.fail(o, err)
		} else {
			parsed = append(parsed, selector)
		}
	}
	return parsed
}

func (c *converter) texts(o Object, list selectors) (texts []string) {
	for _, selector := range c.parsed(o, list) {
		texts = append(texts, selector.String())
	}
	return texts
}

func (c *converter) addPool(o Object) {
	spec := specOf[poolSpec](c, o)
	allocation := spec.ServiceAllocation
	p := &pool{
		source: o, Name: o.Name, AvoidBuggyIPs: spec.AvoidBuggyIPs, Priority: allocation.Priority,
		Namespaces:         allocation.Namespaces,
		NamespaceSelectors: c.texts(o, allocation.NamespaceSelectors),
		ServiceSelectors:   c.texts(o, allocation.ServiceSelectors),
	}
	p.FallBack = len(p.Namespaces)+len(p.NamespaceSelectors)+len(p.ServiceSelectors) > 0
	if !ptr.Deref(spec.AutoAssign, true) {
		p.AutoAssign = spec.AutoAssign
	}
	if len(spec.Addresses) == 0 {
		c.fail(o, errors.New("it has no spec.addresses"))
	}
	for _, text := range spec.Addresses {
		addresses, err := parseRange(text)
		if err != nil {
			c.fail(o, err)
		}
		// A range keeps the ends that Holdfast would take off a large CIDR.
		p.ranges, p.Addresses = append(p.ranges, addresses), append(p.Addresses, addresses.String())
	}
	c.file.Pools = append(c.file.Pools, p)
}

// poolsOf returns the pools that an advertisement applies to.
func (c *converter) poolsOf(o Object, spec advertisementSpec) (pools []*pool) {
	byLabel := c.parsed(o, spec.PoolSelectors)
	for _, p := range c.file.Pools {
		selected := slices.ContainsFunc(byLabel, func(s labels.Selector) bool {
			return s.Matches(labels.Set(p.source.Labels))
		})
		if selected || slices.Contains(spec.Pools, p.Name) || len(spec.Pools)+len(spec.PoolSelectors) == 0 {
			pools = append(pools, p)
		}
	}
	for _, name := range spec.Pools {
		if !slices.ContainsFunc(pools, func(p *pool) bool { return p.Name == name }) {
			c.note(o, "there is no pool %s", name)
		}
	}
	if len(pools) == 0 {
		c.note(o, "it applies to no pool")
	}
	return pools
}

func (c *converter) addL2(o Object) {
	if saved, paused := o.Annotations[savedSelectors]; paused {
		c.note(o, "a takeover has replaced its nodeSelectors, which were %s", saved)
	}
	spec := specOf[l2Spec](c, o)
	link, directors := "", c.texts(o, spec.NodeSelectors)
	if len(spec.Interfaces) > 0 {
		link = spec.Interfaces[0]
	}
	if len(spec.Interfaces) > 1 {
		c.note(o, "of spec.interfaces only %s is carried over, because a pool has one", link)
	}
	if link == "" && len(directors) > 0 {
		c.note(o, "spec.nodeSelectors is not carried over: choose the directors among the nodes %q", directors)
		directors = nil
	}
	for _, p := range c.poolsOf(o, spec.advertisementSpec) {
		if p.l2 == nil {
			p.l2, p.Interface, p.Directors = &o, link, directors
		} else if p.Interface != link || !slices.Equal(p.Directors, directors) {
			c.note(o, "its interfaces and nodes are not carried over for pool %s, which has those of %s", p.Name, p.l2)
		}
	}
}

// settleDirectors gives the pools on one interface the same directors, as Holdfast requires.
func (c *converter) settleDirectors() {
	first := map[string]*pool{}
	for _, p := range c.file.Pools {
		earlier := cmp.Or(first[p.Interface], p)
		if first[p.Interface] = earlier; !slices.Equal(p.Directors, earlier.Directors) {
			c.note(*p.l2, "spec.nodeSelectors is not carried over for pool %s, which gets those of pool %s on %s",
				p.Name, earlier.Name, p.Interface)
			p.Directors = earlier.Directors
		}
	}
}
