package connect

import (
	"net/http"
	"strconv"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/config"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/providertest"
)

func network(name string) cloudapi.Link {
	return cloudapi.Link{Project: providertest.Project, Scope: "global", Collection: "networks", Name: name}
}

func subnetwork(name string) cloudapi.Link {
	return cloudapi.Link{
		Project: providertest.Project, Scope: "regions/" + providertest.Region, Collection: "subnetworks", Name: name,
	}
}

// completeFile leaves nothing to look up.
func completeFile() *config.File {
	return &config.File{
		Path: "gce.conf", Project: "acme", Zone: providertest.Zone,
		Network: cloudapi.Link{Name: "default"}, Subnetwork: cloudapi.Link{Collection: "subnetworks", Name: "other"},
	}
}

func TestLocate(t *testing.T) {
	number := strconv.Itoa(fake.ProjectNumber)
	for name, tc := range map[string]struct {
		file     func(*config.File)
		cloud    func(*providertest.Cloud)
		metadata bool
		want     func(*gce.Config)
		reads    []string
	}{
		"a complete file": {},
		"links for names": {
			file: func(f *config.File) {
				f.Network, f.Subnetwork = network("default"), subnetwork("other")
			},
		},
		"settings": {
			file: func(f *config.File) {
				f.MultiZone, f.NodeTags, f.NodeInstancePrefix = true, []string{"web"}, "node-"
				f.UnmanagedFirewalls, f.UnmanagedGroups, f.HandOverInternal = true, true, true
			},
			want: func(c *gce.Config) {
				c.MultiZone, c.NodeTags, c.NodeInstancePrefix = true, []string{"web"}, "node-"
				c.UnmanagedFirewalls, c.UnmanagedGroups, c.HandOverInternal = true, true, true
			},
		},
		"no file, in a custom-mode network": {
			file:     func(f *config.File) { *f = config.File{} },
			metadata: true,
			want:     func(c *gce.Config) { c.Subnetwork = cloudapi.Link{} },
			reads:    []string{"networks.get"},
		},
		"a project number is resolved once": {
			file:  func(f *config.File) { f.Project, f.NetworkProject, f.Network.Project = number, number, number },
			reads: []string{"projects.get"},
		},
		"Shared VPC": {
			file: func(f *config.File) { f.NetworkProject = "host" },
			want: func(c *gce.Config) { c.Network.Project, c.Subnetwork.Project = "host", "host" },
		},
		"an auto-mode network": {
			file: func(f *config.File) { f.Network.Name, f.Subnetwork = "auto", cloudapi.Link{} },
			cloud: func(c *providertest.Cloud) {
				auto := network("auto").URL()
				c.MustLoad(fake.State{
					Networks: []*compute.Network{{SelfLink: auto, AutoCreateSubnetworks: true}},
					Subnetworks: []*compute.Subnetwork{
						{SelfLink: subnetwork("added").URL(), Network: auto, IpCidrRange: "10.1.0.0/20"},
						{SelfLink: subnetwork("automatic").URL(), Network: auto, IpCidrRange: "10.128.0.0/20"},
						{
							SelfLink:    subnetwork("foreign").URL(),
							Network:     network("default").URL(),
							IpCidrRange: "10.130.0.0/20",
						},
					},
				})
			},
			want:  func(c *gce.Config) { c.Network.Name, c.Subnetwork.Name = "auto", "automatic" },
			reads: []string{"networks.get", "subnetworks.list"},
		},
		"a legacy network": {
			file: func(f *config.File) { f.Network.Name, f.Subnetwork = "old", cloudapi.Link{} },
			cloud: func(c *providertest.Cloud) {
				c.MustLoad(fake.State{
					Networks: []*compute.Network{{SelfLink: network("old").URL(), IPv4Range: "10.240.0.0/16"}},
				})
			},
			want:  func(c *gce.Config) { c.Network.Name, c.Subnetwork, c.LegacyNetwork = "old", cloudapi.Link{}, true },
			reads: []string{"networks.get"},
		},
		"a network that may not be read": {
			file:  func(f *config.File) { f.Subnetwork = cloudapi.Link{} },
			cloud: func(c *providertest.Cloud) { c.Fail("networks.get", fake.Fault{Status: 403, Reason: "forbidden"}) },
			want:  func(c *gce.Config) { c.Subnetwork = cloudapi.Link{} },
			reads: []string{"networks.get"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			cloud, file, want := providertest.NewCloud(t, fake.Options{}), completeFile(), providertest.Cluster()
			want.Subnetwork, want.Services.Classes = subnetwork("other"), []string{"holdfast-lb.io/lb"}
			apply(tc.file, file)
			apply(tc.cloud, cloud)
			apply(tc.want, &want)
			if tc.metadata {
				providertest.Serve(t, cloud)
			} else {
				providertest.Serve(t, http.NotFoundHandler())
			}

			got, err := Locate(t.Context(), file, cloud.API)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
			if diff := cmp.Diff(tc.reads, cloud.Methods()); diff != "" {
				t.Errorf("reads (-want +got):\n%s", diff)
			}
		})
	}
}

func apply[T any](edit func(T), value T) {
	if edit != nil {
		edit(value)
	}
}

func TestLocateBlamesTheKey(t *testing.T) {
	for want, edit := range map[string]func(*config.File){
		"project-id: it is not set":              func(f *config.File) { f.Project = "" },
		"local-zone: it is not set":              func(f *config.File) { f.Zone = "" },
		"project-id: find the ID of project 404": func(f *config.File) { f.Project = "404" },
		"network-name: read network typo": func(f *config.File) {
			f.Network.Name = "typo"
			f.Subnetwork = cloudapi.Link{}
		},
		"network-name: it is in project a": func(f *config.File) {
			f.Network.Project = "a"
			f.NetworkProject = "b"
		},
		"subnetwork-name: it is in project a":   func(f *config.File) { f.Subnetwork.Project = "a" },
		"subnetwork-name: it is in region mars": func(f *config.File) { f.Subnetwork.Scope = "regions/mars" },
	} {
		t.Run(want, func(t *testing.T) {
			providertest.Serve(t, http.NotFoundHandler())
			file := completeFile()
			edit(file)
			_, err := Locate(t.Context(), file, providertest.NewCloud(t, fake.Options{}).API)
			providertest.WantError(t, err, "gce.conf: "+want)
		})
	}
}
