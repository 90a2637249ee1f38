package fake_test

import (
	"testing"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
)

func TestInsertedVMRunsInItsSubnetwork(t *testing.T) {
	h := start(t, fake.Options{})
	vm := &compute.Instance{Name: "d", MachineType: zoneURL + "machineTypes/e2-micro"}
	h.refuse(h.Instances.Insert(project, zone, vm), "A boot disk must be specified")
	vm.Disks = []*compute.AttachedDisk{{Boot: true}}
	h.refuse(h.Instances.Insert(project, zone, vm), "resource.networkInterfaces")
	vm.NetworkInterfaces = []*compute.NetworkInterface{{Subnetwork: subnetURL}}
	h.do(h.Instances.Insert(project, zone, vm))

	made := get(h, h.Instances.Get(project, zone, "d"))
	equal(h, made.Status, "RUNNING")
	equal(h, made.NetworkInterfaces[0].Network, projectURL+"global/networks/default")
	h.contains(made.NetworkInterfaces[0].NetworkIP, "127.128.")
}
