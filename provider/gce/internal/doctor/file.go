package doctor

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/internal/checkup"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/config"
)

const kopsLabel = "kops.k8s.io/instancegroup"

// NeedsFile is for a user who gave no gce.conf. If the controller has one, or may have, it records where to get it.
func (c Controller) NeedsFile(check *checkup.Check) bool {
	if c.Flags != nil && c.Flags.CloudConfig == "" && !c.partlyKnown {
		return false
	}
	cure := "give a copy of it with --cloud-config"
	if c.Program != nil && c.Flags != nil && c.Flags.CloudConfig != "" {
		cure += fmt.Sprintf("; it is %s in pod %s", c.Flags.CloudConfig, c.Program.PodName())
		if name, key := c.Program.ConfigMapOf(c.Flags.CloudConfig); name != "" {
			cure += fmt.Sprintf(", from key %s of ConfigMap %s", key, name)
		}
	}
	check.Add(checkup.NotChecked, "the controller's gce.conf was not given", cure)
	return true
}

// CheckFile checks gce.conf against the controller's pod and the distribution.
func (c Controller) CheckFile(check *checkup.Check, file *config.File, nodes []v1.Node) {
	if c.Program != nil && c.Program.Variable(credentialsVariable) != nil && file.TokenURL == "" {
		check.Add(checkup.Problem,
			"the pod sets "+credentialsVariable+", but Holdfast would use the service account of its VM",
			"set token-url = nil in gce.conf")
	}
	if c.Flags != nil && file.SkipClassless && (c.Flags.Nodes || c.Flags.NodeLifecycle || c.Flags.Routes) {
		check.Add(checkup.Warning,
			"serve-without-class is false, which is for running beside the present controller, "+
				"but these flags also turn on the controllers of nodes or routes",
			"run Holdfast with --controllers=service, and give doctor those flags after --")
	}
	if slices.ContainsFunc(nodes, func(node v1.Node) bool { return node.Labels[kopsLabel] != "" }) {
		check.Add(checkup.Warning, "kops delete cluster does not find Holdfast's reserved addresses and further rules",
			"delete the LoadBalancer Services before the cluster, or run holdfast orphans --cluster-id after it")
	}
}
