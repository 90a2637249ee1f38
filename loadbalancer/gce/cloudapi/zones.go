package cloudapi

import (
	"context"
	"fmt"
	"path"
	"slices"
)

// Zones returns the sorted names of a region's zones.
func (c *Client) Zones(ctx context.Context, project, region string) ([]string, error) {
	found, err := Read(ctx, c, c.Compute.Regions.Get(project, region).Fields("zones"))
	if err != nil {
		return nil, err
	}
	if len(found.Zones) == 0 {
		return nil, fmt.Errorf("region %s lists no zone", region)
	}
	zones := make([]string, len(found.Zones))
	for i, link := range found.Zones {
		zones[i] = path.Base(link)
	}
	slices.Sort(zones)
	return zones, nil
}
