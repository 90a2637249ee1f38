package agent

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
)

// desiredCache spares a poll from building the wanted state anew. Its zero value holds nothing.
type desiredCache struct {
	in    inputs
	built desired
	// lookups repeats each different lookup of the last build, and reports whether the answer is the same.
	lookups map[lookup]func(inputs) bool
}

// lookup names a node in one family, or else a segment.
type lookup struct {
	node    nodeInFamily
	segment string
}

// get is buildDesired. The caller must not change what it returns.
func (c *desiredCache) get(in inputs) desired {
	if c.holds(in) {
		return c.built
	}
	c.in, c.lookups = in, map[lookup]func(inputs) bool{}
	c.in.marks = maps.Clone(in.marks)
	in.findNode = func(name string, vip netip.Addr) (dataplane.Node, bool) {
		node, found := c.in.findNode(name, vip)
		c.lookups[lookup{node: nodeInFamily{name, vip.Is4()}}] = func(now inputs) bool {
			again, foundAgain := now.findNode(name, vip)
			return again == node && foundAgain == found
		}
		return node, found
	}
	in.findSegment = func(name string) (vrrp.Link, bool) {
		link, found := c.in.findSegment(name)
		c.lookups[lookup{segment: name}] = func(now inputs) bool {
			again, foundAgain := now.findSegment(name)
			return reflect.DeepEqual(again, link) && foundAgain == found
		}
		return link, found
	}
	c.built = buildDesired(in)
	return c.built
}

func (c *desiredCache) holds(in inputs) bool {
	// DeepEqual is quick on slices and maps that are shared, as those of the Services and the nodes are at rest.
	rest := func(in inputs) inputs {
		in.held, in.findNode, in.findSegment = nil, nil, nil
		return in
	}
	if c.lookups == nil || !slices.Equal(in.held, c.in.held) || !reflect.DeepEqual(rest(in), rest(c.in)) {
		return false
	}
	for _, same := range c.lookups {
		if !same(in) {
			return false
		}
	}
	return true
}
