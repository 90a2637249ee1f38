package fake

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/api/compute/v1"
)

// A span is an inclusive range of ports.
type span struct{ low, high uint16 }

func everyPort() span { return span{1, math.MaxUint16} }

// parseSpan reads "80" or "80-90".
func parseSpan(text string) (span, bool) {
	first, last, isRange := strings.Cut(text, "-")
	if !isRange {
		last = first
	}
	low, errLow := strconv.ParseUint(first, 10, 16)
	high, errHigh := strconv.ParseUint(last, 10, 16)
	return span{uint16(low), uint16(high)}, errLow == nil && errHigh == nil && low <= high
}

func (s span) String() string { return fmt.Sprintf("%d-%d", s.low, s.high) }

func (s span) intersect(other span) (span, bool) {
	common := span{max(s.low, other.low), min(s.high, other.high)}
	return common, common.low <= common.high
}

type portSet []span

// parsePorts reads a list of ports and ranges. The empty list means every port.
func parsePorts(texts []string) portSet {
	if len(texts) == 0 {
		return portSet{everyPort()}
	}
	var set portSet
	for _, text := range texts {
		if s, ok := parseSpan(text); ok {
			set = append(set, s)
		}
	}
	return set
}

func portsOf(rule *compute.ForwardingRule) portSet {
	if rule.PortRange != "" {
		return parsePorts([]string{rule.PortRange})
	}
	return parsePorts(rule.Ports)
}

func (p portSet) contains(port uint16) bool {
	return slices.ContainsFunc(p, func(s span) bool { return s.low <= port && port <= s.high })
}

func (p portSet) intersect(other portSet) portSet {
	var common portSet
	for _, a := range p {
		for _, b := range other {
			if s, ok := a.intersect(b); ok {
				common = append(common, s)
			}
		}
	}
	return common
}
