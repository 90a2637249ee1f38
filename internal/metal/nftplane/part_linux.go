package nftplane

import (
	"fmt"
	"hash/fnv"
	"slices"

	"sigs.k8s.io/knftables"
)

// A part is the objects of a table that change together, such as those of one port of one VIP.
// Parts are built from parsed addresses, numbers and a checked interface name only.
type part struct {
	// kind and name describe the part in a step.
	kind, name string
	sets       []set
	chains     []chain
	elements   []element

	// revision is set by seal.
	revision revision
}

// set is a set or a map.
type set struct {
	name string
	// typeOf is an expression, not a type: nft 1.0 crashes on reading a set that nft 1.1.2 or later declared by type.
	typeOf string
	isMap  bool
	// timed sets are filled by packets. Their elements are state, and outlast a rewrite of the table.
	timed bool
	// size is 0 for the kernel's default.
	size uint64
}

type chain struct {
	name string
	// at is zero in a chain that is only jumped to.
	at    attachment
	rules []string
}

// attachment is where a base chain sees packets.
type attachment struct {
	kind     knftables.BaseChainType
	hook     knftables.BaseChainHook
	priority knftables.BaseChainPriority
}

func filterAt(hook knftables.BaseChainHook, priority knftables.BaseChainPriority) attachment {
	return attachment{knftables.FilterType, hook, priority}
}

func natAt(hook knftables.BaseChainHook, priority knftables.BaseChainPriority) attachment {
	return attachment{knftables.NATType, hook, priority}
}

// element belongs to a set that is not timed. Only that of a verdict map has a value.
type element struct{ set, key, value string }

// revision identifies a table's contents. It is a sum over the parts, so that
// a change of one part costs no pass over the others' rules.
type revision struct {
	contents uint64
	// shape covers only how many rules each chain has, and how many elements each set.
	// The kernel can tell that much, which shows whether the table is whole.
	shape uint64
}

func (r revision) plus(other revision) revision {
	return revision{r.contents + other.contents, r.shape + other.shape}
}

func (r revision) String() string { return fmt.Sprintf("%x %x", r.contents, r.shape) }

func parseRevision(text string) (r revision, ok bool) {
	_, err := fmt.Sscanf(text, "%x %x", &r.contents, &r.shape)
	return r, err == nil
}

func digest(text string) uint64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(text)) // A hash does not fail.
	return hash.Sum64()
}

// seal completes a part, which must not change afterwards.
func (p *part) seal() *part {
	p.revision.contents = digest(fmt.Sprint(p.sets, p.chains, p.elements))
	for _, c := range p.chains {
		p.revision.shape += digest(c.name) * uint64(len(c.rules))
	}
	for _, e := range p.elements {
		p.revision.shape += digest(e.set)
	}
	return p
}

func (p *part) addChain(name string, rules ...string) {
	p.chains = append(p.chains, chain{name: name, rules: rules})
}

func (p *part) chain(name string) (chain, bool) {
	at := slices.IndexFunc(p.chains, func(c chain) bool { return c.name == name })
	if at < 0 {
		return chain{}, false
	}
	return p.chains[at], true
}

func (s set) object() knftables.Object {
	var flags []knftables.SetFlag
	if s.timed {
		flags = []knftables.SetFlag{knftables.DynamicFlag, knftables.TimeoutFlag}
	}
	var size *uint64
	if s.size > 0 {
		size = &s.size
	}
	if s.isMap {
		return &knftables.Map{Name: s.name, TypeOf: s.typeOf, Flags: flags, Size: size}
	}
	return &knftables.Set{Name: s.name, TypeOf: s.typeOf, Flags: flags, Size: size}
}

func (c chain) object() *knftables.Chain {
	if c.at == (attachment{}) {
		return &knftables.Chain{Name: c.name}
	}
	return &knftables.Chain{Name: c.name, Type: &c.at.kind, Hook: &c.at.hook, Priority: &c.at.priority}
}

func (e element) object() *knftables.Element {
	if e.value == "" {
		return &knftables.Element{Set: e.set, Key: []string{e.key}}
	}
	return &knftables.Element{Map: e.set, Key: []string{e.key}, Value: []string{e.value}}
}
