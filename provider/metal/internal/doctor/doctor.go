// Package doctor checks what a bare-metal cluster needs before it is switched to Holdfast. It only reads
// the API server. Each check reports all that it finds, and says what it could not find out.
package doctor

import (
	"context"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"github.com/holdfast-lb/holdfast/internal/checkup"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// Cluster is what the checks start from.
type Cluster struct {
	Client   kubernetes.Interface
	Services []*v1.Service
	Nodes    []*v1.Node
	// Selector chooses the nodes that are to be directors. A node whose agent reports is one too.
	Selector labels.Selector
	// Reports are the agents' Leases, unless ReportsErr is set.
	Reports    []record.Report
	ReportsErr error
}

// Check runs every check. The file's path may be empty.
func (c Cluster) Check(ctx context.Context, configFile string) []*checkup.Check {
	cfg, configuration := checkConfiguration(configFile)
	proxy, balancers := checkup.New("kube-proxy"), checkup.New("balancers")
	programs, err := checkup.Programs(ctx, c.Client, func(p checkup.Program) bool {
		return isKubeProxy(p) || balancerOf(p).name != ""
	})
	if err != nil {
		proxy.Unreadable(err)
		balancers.Unreadable(err)
	} else {
		c.checkKubeProxy(ctx, proxy, cfg, programs)
		c.checkBalancers(balancers, cfg, programs)
	}
	c.checkIPMode(proxy)
	return []*checkup.Check{
		configuration,
		proxy,
		balancers,
		c.checkPools(cfg),
		c.checkDirectors(cfg),
		c.checkKernels(cfg),
	}
}

// checkConfiguration returns nil for a file that is not given or not valid.
func checkConfiguration(path string) (*config.Config, *checkup.Check) {
	check := checkup.New("configuration")
	check.Subject = path
	if path == "" {
		return nil, needsFile(check, "the file")
	}
	file, err := config.Open(path)
	if err != nil {
		for fault := range strings.SplitSeq(err.Error(), "\n") {
			check.Add(checkup.Problem, fault, "correct the file; the controller does not start with it")
		}
		return nil, check
	}
	if len(file.Current().Pools) == 0 {
		check.Add(checkup.Problem, path+" has no pool", "add one; the controller does not start without")
	}
	return file.Current(), check
}

func needsFile(check *checkup.Check, what string) *checkup.Check {
	return check.Add(checkup.NotChecked, what+" cannot be checked without a valid file",
		"give the controller's file with --cloud-config")
}
