package routes

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"

	netutils "k8s.io/utils/net"
)

// maxClusterName leaves room for a hyphen and a UID in a name of 63 characters.
const maxClusterName = 26

var (
	prefixPattern = regexp.MustCompile(`^[a-z][-a-z0-9]*$`)
	suffixPattern = regexp.MustCompile(`^([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32}-v6)$`)
)

// CheckFlags refuses a --cluster-name or --cluster-cidr that routes cannot use.
func CheckFlags(clusterName, clusterCIDR string) error {
	if !prefixPattern.MatchString(namePrefix(clusterName)) {
		return fmt.Errorf("--cluster-name=%s cannot start a route's name: use a lower-case letter, "+
			"then such letters, digits and hyphens", clusterName)
	}
	if _, err := netutils.ParseCIDRs(strings.Split(strings.TrimSpace(clusterCIDR), ",")); err != nil {
		return fmt.Errorf("--cluster-cidr: %w", err)
	}
	return nil
}

func namePrefix(clusterName string) string {
	return clusterName[:min(len(clusterName), maxClusterName)] + "-"
}

// routeName gives an IPv6 route a name of its own. Upstream uses one name for
// both families, so a dual-stack Node gets only one route there.
func routeName(clusterName, nodeUID string, destination netip.Prefix) string {
	if destination.Addr().Is6() {
		return namePrefix(clusterName) + strings.ReplaceAll(nodeUID, "-", "") + "-v6"
	}
	return namePrefix(clusterName) + nodeUID
}

// isNameOf checks the whole name, so that "prod" does not claim the routes of "prod-2".
func isNameOf(clusterName, name string) bool {
	suffix, ok := strings.CutPrefix(name, namePrefix(clusterName))
	return ok && suffixPattern.MatchString(suffix)
}
