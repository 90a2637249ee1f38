package config

import (
	"os"
	"regexp"
	"testing"
)

// People paste the examples, and no address is ever taken from a Service again.
func TestTheDocsPoolsSpareTheNetworkAndItsGateway(t *testing.T) {
	// The second form is the replacement in a sed command.
	pools := regexp.MustCompile(`addresses: \[(.*)\]|s\|192[^|]*\|([^|]*)\|`)
	found := 0
	for _, page := range []string{"explanation/bare-metal.md", "explanation/networks.md", "guides/install.md"} {
		text, err := os.ReadFile("../../../../docs/" + page)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range pools.FindAllStringSubmatch(string(text), -1) {
			found++
			for _, addresses := range mustParse(t, "pools: [{name: example, addresses: ["+match[1]+match[2]+"]}]").
				Pools[0].Ranges {
				first := addresses.From()
				subnet, _ := first.Prefix(map[bool]int{true: 24, false: 64}[first.Is4()])
				if addresses.Contains(subnet.Addr()) || addresses.Contains(subnet.Addr().Next()) {
					t.Errorf("%s has the pool %s", page, addresses)
				}
			}
		}
	}
	if found != 4 {
		t.Errorf("found %d pools, want 4", found)
	}
}
