package observe

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-base/metrics"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// afterEdit gathers a burst of edits into one pass, and gives the present controller time to act on them.
const afterEdit = 10 * time.Second

// A Finding is what the controller would do for one Service.
type Finding struct {
	Service *v1.Service
	Steps   []loadbalancer.Step[struct{}]
	Notices []loadbalancer.Notice
	// Err is a refusal, or why no plan could be made.
	Err error
}

// A Survey returns a Finding for each Service that the controller would look after.
type Survey func(ctx context.Context, services []*v1.Service) ([]Finding, error)

// Observer logs and exports findings.
type Observer struct {
	services *metrics.GaugeVec
	steps    *metrics.GaugeVec
	withheld *metrics.CounterVec
	passes   *metrics.CounterVec
	// logged holds each Service's last lines, so that only news is logged.
	logged map[types.UID][]string
}

// New returns an Observer, and hands its metrics to register.
func New(register func(...metrics.Registerable)) *Observer {
	o := &Observer{
		services: metrics.NewGaugeVec(&metrics.GaugeOpts{
			Name: "holdfast_observed_services",
			Help: "Under --observe-only, Services by what would happen to them: " +
				"unchanged, changed, refused or unknown.",
		}, []string{"result"}),
		steps: metrics.NewGaugeVec(&metrics.GaugeOpts{
			Name: "holdfast_observed_steps",
			Help: "Under --observe-only, the steps that would be taken, " +
				"by kind of resource, verb and whether they interrupt traffic.",
		}, []string{"kind", "verb", "interrupts"}),
		withheld: metrics.NewCounterVec(&metrics.CounterOpts{
			Name: "holdfast_withheld_writes_total",
			Help: "Under --observe-only, writes for Nodes and routes that were not sent, " +
				"by target: cloud, or a Kubernetes resource.",
		}, []string{"target"}),
		passes: metrics.NewCounterVec(&metrics.CounterOpts{
			Name: "holdfast_observe_passes_total",
			Help: "Under --observe-only, passes over all Services, by result: success or error.",
		}, []string{"result"}),
	}
	register(o.services, o.steps, o.withheld, o.passes)
	return o
}

// Start surveys the Services at once, after edits and at each interval, until ctx ends.
// It does not block, and must come before the informers are started.
func (o *Observer) Start(
	ctx context.Context, factory informers.SharedInformerFactory, interval time.Duration, survey Survey,
) error {
	services, nodes := factory.Core().V1().Services(), factory.Core().V1().Nodes().Informer()
	edited := make(chan struct{}, 1)
	notify := func(object any) {
		if service, known := object.(*v1.Service); known && service.Spec.Type != v1.ServiceTypeLoadBalancer {
			return
		}
		select {
		case edited <- struct{}{}:
		default:
		}
	}
	if _, err := services.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: notify, UpdateFunc: func(before, after any) { notify(before); notify(after) }, DeleteFunc: notify,
	}); err != nil {
		return fmt.Errorf("watch Services: %w", err)
	}
	go func() {
		cache.WaitForCacheSync(ctx.Done(), services.Informer().HasSynced, nodes.HasSynced)
		for ctx.Err() == nil {
			all, _ := services.Lister().List(labels.Everything()) // A lister does not fail.
			findings, err := survey(ctx, all)
			o.report(klog.FromContext(ctx), findings, err)
			awaitNextPass(ctx, interval, edited)
		}
	}()
	return nil
}

func awaitNextPass(ctx context.Context, interval time.Duration, edited chan struct{}) {
	due := time.After(interval)
	select {
	case <-ctx.Done():
	case <-due:
	case <-edited:
		select {
		case <-ctx.Done():
		case <-due:
		case <-time.After(afterEdit):
		}
	}
}

func (o *Observer) report(logger klog.Logger, findings []Finding, err error) {
	o.steps.Reset()
	if err != nil {
		// Old figures would pass for current ones.
		o.services.Reset()
		o.passes.WithLabelValues("error").Inc()
		logger.Error(err, "Could not find out what the controller would do")
		return
	}
	counts := map[string]int{"unchanged": 0, "changed": 0, "refused": 0, "unknown": 0}
	logged := map[types.UID][]string{}
	for _, finding := range findings {
		result, lines := finding.describe()
		counts[result]++
		for _, step := range finding.Steps {
			o.steps.WithLabelValues(step.Kind, string(step.Verb), strconv.FormatBool(step.Interrupts)).Inc()
		}
		logged[finding.Service.UID] = lines
		if last, seen := o.logged[finding.Service.UID]; !seen || !slices.Equal(last, lines) {
			logger.Info("Observed a Service", "service", klog.KObj(finding.Service), "result", result,
				"would", strings.Join(lines, "\n"))
		}
	}
	o.logged = logged
	for result, count := range counts {
		o.services.WithLabelValues(result).Set(float64(count))
	}
	o.passes.WithLabelValues("success").Inc()
}

func (f Finding) describe() (result string, lines []string) {
	for _, step := range f.Steps {
		lines = append(lines, step.String())
	}
	for _, notice := range f.Notices {
		lines = append(lines, fmt.Sprintf("report %s: %s", notice.Reason, notice.Message))
	}
	switch refusal, refused := errors.AsType[*loadbalancer.RefusalError](f.Err); {
	case refused:
		return "refused", append(lines, fmt.Sprintf("refuse with %s: %s", refusal.Reason, refusal.Message))
	case f.Err != nil:
		return "unknown", append(lines, "fail: "+f.Err.Error())
	case len(f.Steps) > 0:
		return "changed", lines
	default:
		return "unchanged", lines
	}
}
