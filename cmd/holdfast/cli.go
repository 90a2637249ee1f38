package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/kubernetes"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // The kubeconfigs that kubectl accepts.
	"k8s.io/client-go/rest"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce"
	gceinspect "github.com/holdfast-lb/holdfast/provider/gce/inspect"
	metalinspect "github.com/holdfast-lb/holdfast/provider/metal/inspect"
)

const (
	outputText, outputJSON     = "text", "json"
	providerGCE, providerMetal = "gce", "metal"
	// parallelServices is how many Services are read at a time.
	parallelServices = 8
)

// cli holds the flags and streams of one run.
type cli struct {
	kube             *genericclioptions.ConfigFlags
	output, provider string
	allNamespaces    bool
	gce              gceinspect.Options

	in          io.Reader
	out, errOut *printer
	progress    *progress
	client      kubernetes.Interface
}

func (c *cli) checkFlags() error {
	if c.output != outputText && c.output != outputJSON {
		return fmt.Errorf("--output is %q: write text or json", c.output)
	}
	if !slices.Contains([]string{"", providerGCE, providerMetal}, c.provider) {
		return fmt.Errorf("--cloud-provider is %q: write gce or metal", c.provider)
	}
	return nil
}

func (c *cli) warn(text string) {
	c.progress.around(func() { c.errOut.line(caution, "warning: %s", text) })
}

// listServices returns every Service of the cluster, sorted by namespace and name.
func (c *cli) listServices(ctx context.Context) ([]*v1.Service, error) {
	if c.client == nil {
		config, err := c.kube.ToRESTConfig()
		if err == nil {
			config.WarningHandler = rest.NoWarnings{}
			c.client, err = kubernetes.NewForConfig(config)
		}
		if err != nil {
			return nil, fmt.Errorf("connect to the cluster: %w", err)
		}
	}
	c.progress.begin("Reading the cluster")
	list, err := c.client.CoreV1().Services("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the Services: %w", err)
	}
	services := make([]*v1.Service, len(list.Items))
	for i := range list.Items {
		services[i] = &list.Items[i]
	}
	return services, nil
}

func nameOf(service *v1.Service) string { return service.Namespace + "/" + service.Name }

// concernsController also covers a Service whose balancer is yet to be deleted.
func concernsController(service *v1.Service) bool {
	return loadbalancer.WantedBy(service) ||
		servicehelpers.HasLBFinalizer(service) && service.Spec.LoadBalancerClass == nil
}

func (c *cli) namespace() (string, error) {
	namespace, _, err := c.kube.ToRawKubeConfigLoader().Namespace()
	if err != nil {
		return "", fmt.Errorf("find the namespace: %w", err)
	}
	return namespace, nil
}

// choose returns the named Service, or without a name all that concern the
// controller, in every namespace unless --namespace is given.
func (c *cli) choose(services []*v1.Service, args []string) ([]*v1.Service, error) {
	if len(args) == 0 {
		return slices.DeleteFunc(slices.Clone(services), func(s *v1.Service) bool {
			return !concernsController(s) ||
				!c.allNamespaces && *c.kube.Namespace != "" && s.Namespace != *c.kube.Namespace
		}), nil
	}
	namespace, err := c.namespace()
	if err != nil {
		return nil, err
	}
	name := args[0]
	if kind, rest, cut := strings.Cut(name, "/"); !cut {
		name = namespace + "/" + name
	} else if slices.Contains([]string{"svc", "service", "services"}, kind) &&
		!slices.ContainsFunc(services, func(s *v1.Service) bool { return nameOf(s) == name }) {
		name = namespace + "/" + rest
	}
	switch at := slices.IndexFunc(services, func(s *v1.Service) bool { return nameOf(s) == name }); {
	case at < 0:
		return nil, fmt.Errorf("there is no Service %s", name)
	case !concernsController(services[at]):
		return nil, fmt.Errorf(
			"the Service %s is not of type LoadBalancer, or its loadBalancerClass names another controller", name)
	default:
		return services[at : at+1], nil
	}
}

func (c *cli) completeService(
	cmd *cobra.Command, args []string, _ string,
) ([]cobra.Completion, cobra.ShellCompDirective) {
	c.progress.disable()
	services, err := c.listServices(cmd.Context())
	namespace, namespaceErr := c.namespace()
	if errors.Join(err, namespaceErr) != nil || len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	var names []cobra.Completion
	for _, service := range services {
		if concernsController(service) {
			names = append(names, printable(strings.TrimPrefix(nameOf(service), namespace+"/")))
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// onMetal settles which provider the cluster uses.
func (c *cli) onMetal(ctx context.Context) bool {
	switch {
	case c.provider != "":
		return c.provider == providerMetal
	case c.gce.CloudConfig != "":
		return slices.Contains([]string{".yaml", ".yml"}, strings.ToLower(filepath.Ext(c.gce.CloudConfig)))
	case c.gce.Project+c.gce.Zone+c.gce.Network != "":
		return false
	default:
		// Ignore the error: a user who may not list Leases can pass --cloud-provider=metal.
		directors, _ := metalinspect.Directors(ctx, c.client)
		return len(directors) > 0
	}
}

func (c *cli) openGCE(ctx context.Context, services []*v1.Service) (*gce.Reconciler, error) {
	c.progress.begin("Reading the project")
	c.gce.OnWarning, c.gce.OnCall = c.warn, c.progress.count
	return gceinspect.Open(ctx, c.client, services, c.gce)
}
