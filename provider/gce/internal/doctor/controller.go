// Package doctor checks what a cluster on GCE needs before it is switched to Holdfast. It only reads,
// with the user's credentials. Each check reports all that it finds, and says what it could not find out.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/kubernetes"

	"github.com/holdfast-lb/holdfast/internal/checkup"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/config"
)

// The names of the checks.
const (
	CheckFlags         = "flags"
	CheckRoles         = "roles"
	CheckConfiguration = "configuration"
	CheckPermissions   = "permissions"
	CheckQuotas        = "quotas"
	CheckNodes         = "nodes"
	CheckGroups        = "groups"
	CheckSubnets       = "subnets"
	CheckServices      = "services"
)

// Wanted is what the user says about the controller. Each field may be empty.
type Wanted struct {
	// Pod is "namespace/name".
	Pod string
	// Args replace those of the pod.
	Args []string
	// User replaces the pod's service account.
	User string
}

// Controller is the present controller, whose flags and identity Holdfast would inherit.
type Controller struct {
	// Program is nil if no pod was found.
	Program *checkup.Program
	// Flags is nil if they are not known.
	Flags *config.CommandLine
	// User is empty if it is not known.
	User string

	// partlyKnown says that Flags lacks those whose values only the running pod knows.
	partlyKnown bool
}

// FindController finds the controller, and checks its command line with read.
func FindController(
	ctx context.Context, client kubernetes.Interface, wanted Wanted, read func([]string) config.CommandLine,
) (Controller, *checkup.Check) {
	check := checkup.New(CheckFlags)
	controller, args := Controller{User: wanted.User}, wanted.Args
	programs, err := checkup.Programs(ctx, client, func(p checkup.Program) bool {
		return isController(p) && cmp.Or(wanted.Pod, p.PodName()) == p.PodName() || allocatesPodCIDRs(p)
	})
	var others []string
	if err == nil {
		controller.Program, others, err = firstController(programs, wanted.Pod)
	}
	program := controller.Program
	switch {
	case len(args) > 0 && (err == nil || wanted.Pod == ""):
		check.Subject = "as given after --"
	case err != nil:
		return controller, check.Add(checkup.NotChecked, err.Error(),
			"name the pod with --controller-pod, or give the controller's flags after --")
	default:
		check.Subject = "of pod " + program.PodName()
		checkCommand(check, program)
		args, controller.partlyKnown = argumentsOf(check, program)
		if len(others) > 0 {
			check.Add(checkup.Warning, "other flags were not read: those of "+checkup.Some("pod", others),
				"check those too, with --controller-pod")
		}
	}

	flags := read(args)
	controller.Flags = &flags
	for _, refusal := range flags.Refusals {
		addRefusal(check, refusal)
	}
	for _, warning := range flags.Warnings {
		check.Add(checkup.Warning, warning, "remove the flag, or leave it for a rollback")
	}
	if at := slices.IndexFunc(programs, allocatesPodCIDRs); at >= 0 && flags.PodCIDRs {
		check.Add(checkup.Warning, "pod "+programs[at].PodName()+" hands out pod CIDRs too",
			"turn --allocate-node-cidrs off in one of the two")
	}
	if program != nil {
		checkFiles(check, program, flags)
	}
	if controller.User == "" && program != nil && flags.Kubeconfig == "" {
		controller.User = serviceaccount.MakeUsername(program.Pod.Namespace,
			cmp.Or(program.Pod.Spec.ServiceAccountName, "default"))
	}
	return controller, check
}

func isController(p checkup.Program) bool {
	// These programs have the flag too.
	others := []string{"kube-controller-manager", "kube-apiserver", "cluster-autoscaler"}
	return p.Flag("cloud-provider") == "gce" && !slices.ContainsFunc(others, p.Runs)
}

// firstController also returns the pods that run a controller with other arguments.
func firstController(programs []checkup.Program, pod string) (first *checkup.Program, others []string, err error) {
	programs = slices.DeleteFunc(slices.Clone(programs), allocatesPodCIDRs)
	switch {
	case len(programs) == 0 && pod != "":
		return nil, nil, fmt.Errorf("there is no pod %s that runs a controller with --cloud-provider=gce", pod)
	case len(programs) == 0:
		return nil, nil, errors.New("no pod of this cluster runs a controller with --cloud-provider=gce")
	}
	for _, other := range programs[1:] {
		if !slices.Equal(other.Words, programs[0].Words) {
			others = append(others, other.PodName())
		}
	}
	return &programs[0], others, nil
}

// addRefusal uses the further lines of a refusal as its cure.
func addRefusal(check *checkup.Check, refusal error) {
	message, cure, hasCure := strings.Cut(refusal.Error(), "\n")
	if !hasCure {
		cure = "correct or remove that flag"
	}
	check.Add(checkup.Problem, "Holdfast would not start: "+message, cure)
}
