package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // The kubeconfigs that kubectl accepts.
	"k8s.io/client-go/rest"

	"github.com/holdfast-lb/holdfast/internal/lbclass"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce"
	gceinspect "github.com/holdfast-lb/holdfast/provider/gce/inspect"
	metalinspect "github.com/holdfast-lb/holdfast/provider/metal/inspect"
)

const (
	outputText, outputJSON     = "text", "json"
	providerGCE, providerMetal = "gce", "metal"
	// parallelServices is how many Services are read at a time.
	parallelServices = 8
	// With client-go's default of five requests a second, doctor's access reviews would take seconds.
	kubeQPS, kubeBurst = 50, 100
)

// cli holds the flags and streams of one run.
type cli struct {
	kube             *genericclioptions.ConfigFlags
	output, provider string
	allNamespaces    bool
	selector         string
	gce              gceinspect.Options

	in          io.Reader
	out, errOut *printer
	progress    *progress
	client      kubernetes.Interface
	dynamic     dynamic.Interface
	// warned keeps a watch from repeating its warnings.
	warned sync.Map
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

func (c *cli) addSelectorFlag(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&c.selector, "selector", "l", "",
		"Cover only the Services with these labels, as in -l app=web,tier!=test.")
}

func (c *cli) warn(text string) {
	if _, repeated := c.warned.LoadOrStore(text, true); !repeated {
		c.progress.around(func() { c.errOut.line(caution, "warning: %s", text) })
	}
}

func (c *cli) connect() error {
	if c.client != nil {
		return nil
	}
	config, err := c.kube.ToRESTConfig()
	if err == nil {
		config.WarningHandler = rest.NoWarnings{}
		config.QPS, config.Burst = kubeQPS, kubeBurst
		c.client, err = kubernetes.NewForConfig(config)
	}
	if err == nil {
		c.dynamic, err = dynamic.NewForConfig(config)
	}
	if err != nil {
		return fmt.Errorf("connect to the cluster: %w", err)
	}
	return nil
}

// listServices returns every Service of the cluster, sorted by namespace and name.
func (c *cli) listServices(ctx context.Context) ([]*v1.Service, error) {
	if err := c.connect(); err != nil {
		return nil, err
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

// served returns the choice of Services that the controller's file makes, or the default without one.
func (c *cli) served() (lbclass.Selector, error) {
	if c.provider == providerMetal || c.provider == "" && c.hasMetalFile() {
		return metalinspect.Served(c.gce.CloudConfig)
	}
	return gceinspect.Served(c.gce.CloudConfig)
}

func (c *cli) namespace() (string, error) {
	namespace, _, err := c.kube.ToRawKubeConfigLoader().Namespace()
	if err != nil {
		return "", fmt.Errorf("find the namespace: %w", err)
	}
	return namespace, nil
}

// inNamespace reports whether --namespace covers a Service. Without that flag, it covers all.
func (c *cli) inNamespace(service *v1.Service) bool {
	return c.allNamespaces || cmp.Or(*c.kube.Namespace, service.Namespace) == service.Namespace
}

// choose returns the named Service, or without a name all that concern the
// controller and match --selector, in every namespace unless --namespace is given.
func (c *cli) choose(services []*v1.Service, args []string) ([]*v1.Service, error) {
	served, err := c.served()
	if err != nil {
		return nil, err
	}
	selector, err := labels.Parse(c.selector)
	switch {
	case err != nil:
		return nil, fmt.Errorf("--selector is %q: %w", c.selector, err)
	case len(args) > 0 && !selector.Empty():
		return nil, errors.New("give either a Service's name or --selector")
	case len(args) == 0:
		return slices.DeleteFunc(slices.Clone(services), func(s *v1.Service) bool {
			return !served.Concerns(s) || !selector.Matches(labels.Set(s.Labels)) || !c.inNamespace(s)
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
	case !served.Concerns(services[at]):
		return nil, fmt.Errorf("the Service %s %s", name, whyNotServed(services[at]))
	default:
		return services[at : at+1], nil
	}
}

// warnOfUnserved keeps the edit of another controller's Service from passing for "no change".
func (c *cli) warnOfUnserved(edited []*v1.Service) error {
	served, err := c.served()
	for _, service := range edited {
		if err == nil && lbclass.AsksAnyone(service) && !served.Selects(service) {
			c.warn(fmt.Sprintf("%s is left out: it %s", nameOf(service), whyNotServed(service)))
		}
	}
	return err
}

func whyNotServed(service *v1.Service) string {
	switch {
	case !lbclass.AsksAnyone(service):
		return "is not of type LoadBalancer, or is being deleted"
	case lbclass.Has(service):
		return fmt.Sprintf("has the loadBalancerClass %s, which is not among those of --cloud-config",
			*service.Spec.LoadBalancerClass)
	default:
		return "has no loadBalancerClass, and --cloud-config leaves such Services to another controller"
	}
}

func (c *cli) completeService(
	cmd *cobra.Command, args []string, _ string,
) ([]cobra.Completion, cobra.ShellCompDirective) {
	c.progress.disable()
	services, err := c.listServices(cmd.Context())
	namespace, namespaceErr := c.namespace()
	served, servedErr := c.served()
	if errors.Join(err, namespaceErr, servedErr) != nil || len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	var names []cobra.Completion
	for _, service := range services {
		if served.Concerns(service) {
			names = append(names, printable(strings.TrimPrefix(nameOf(service), namespace+"/")))
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (c *cli) hasMetalFile() bool {
	return slices.Contains([]string{".yaml", ".yml"}, strings.ToLower(filepath.Ext(c.gce.CloudConfig)))
}

// onMetal settles which provider the cluster uses.
func (c *cli) onMetal(ctx context.Context) bool {
	switch {
	case c.provider != "":
		return c.provider == providerMetal
	case c.gce.CloudConfig != "":
		return c.hasMetalFile()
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
