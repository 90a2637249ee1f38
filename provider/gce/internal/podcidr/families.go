package podcidr

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// The defaults are those of Kubernetes.
const (
	defaultMaskSizeIPv4 = 24
	defaultMaskSizeIPv6 = 64
)

// The flags that size a pod CIDR.
const (
	FlagMaskSize     = "node-cidr-mask-size"
	FlagMaskSizeIPv4 = FlagMaskSize + "-ipv4"
	FlagMaskSizeIPv6 = FlagMaskSize + "-ipv6"
)

// Families is what the flags say about each IP family of the cluster.
type Families struct {
	// Services is --service-cluster-ip-range.
	Services Ranges
	// The mask sizes are 0 where their flag is not set.
	MaskSize, MaskSizeIPv4, MaskSizeIPv6 int
}

// Ranges is a flag's value with at most one range of each IP family.
type Ranges []netip.Prefix

// Set implements pflag.Value.
func (r *Ranges) Set(text string) error {
	var ranges Ranges
	for part := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		cidr, err := netip.ParsePrefix(part)
		if err != nil {
			return fmt.Errorf("%q is not a CIDR", part)
		}
		if slices.ContainsFunc(ranges, func(other netip.Prefix) bool {
			return other.Addr().Is4() == cidr.Addr().Is4()
		}) {
			return errors.New("give at most one range of each IP family")
		}
		ranges = append(ranges, cidr.Masked())
	}
	*r = ranges
	return nil
}

// String implements pflag.Value.
func (r *Ranges) String() string { return strings.Join(texts(*r), ",") }

// Type implements pflag.Value.
func (*Ranges) Type() string { return "cidrs" }

// Pools returns what RangeAllocator hands out, in the order of --cluster-cidr. It refuses flags that leave nothing.
func (f Families) Pools(clusterCIDR string) ([]Pool, error) {
	var ranges Ranges
	if err := ranges.Set(clusterCIDR); err != nil {
		return nil, fmt.Errorf("--cluster-cidr: %w", err)
	}
	switch {
	case len(ranges) == 0:
		return nil, errors.New("--allocate-node-cidrs with RangeAllocator needs --cluster-cidr")
	case len(ranges) > 1 && f.MaskSize != 0:
		return nil, fmt.Errorf("--%s cannot size two IP families: use --%s and --%s",
			FlagMaskSize, FlagMaskSizeIPv4, FlagMaskSizeIPv6)
	}
	pools := make([]Pool, len(ranges))
	for i, cidr := range ranges {
		var err error
		pools[i], err = f.pool(cidr)
		if err != nil {
			return nil, err
		}
	}
	return pools, nil
}

func (f Families) pool(cidr netip.Prefix) (Pool, error) {
	flag, size, byDefault := FlagMaskSizeIPv4, f.MaskSizeIPv4, defaultMaskSizeIPv4
	if cidr.Addr().Is6() {
		flag, size, byDefault = FlagMaskSizeIPv6, f.MaskSizeIPv6, defaultMaskSizeIPv6
	}
	if f.MaskSize != 0 {
		if size != 0 && size != f.MaskSize {
			return Pool{}, fmt.Errorf("--%s=%d contradicts --%s=%d", FlagMaskSize, f.MaskSize, flag, size)
		}
		flag, size = FlagMaskSize, f.MaskSize
	}
	pool := Pool{Range: cidr, MaskSize: cmp.Or(size, byDefault)}
	switch longest := cidr.Addr().BitLen(); {
	case cidr.Addr().Is4In6():
		return Pool{}, fmt.Errorf("--cluster-cidr: write %s as an IPv4 range", cidr)
	case pool.MaskSize < cidr.Bits() || pool.MaskSize > longest:
		return Pool{}, fmt.Errorf("--cluster-cidr %s has no pod CIDRs of size /%d: set --%s between %d and %d",
			cidr, pool.MaskSize, flag, cidr.Bits(), longest)
	}
	if _, found := pool.firstFree(cidr.Addr(), f.Services); !found {
		return Pool{}, fmt.Errorf("--service-cluster-ip-range=%s leaves no pod CIDR in --cluster-cidr %s",
			&f.Services, cidr)
	}
	return pool, nil
}

func texts(cidrs []netip.Prefix) []string {
	written := make([]string, len(cidrs))
	for i, cidr := range cidrs {
		written[i] = cidr.String()
	}
	return written
}
