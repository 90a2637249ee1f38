// Package doctor checks what a cluster on GCE needs before it is switched to Holdfast. It only reads,
// with the user's credentials. Each check reports all that it finds, and says what it could not find out.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"path"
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

const programPath = "/usr/local/bin/cloud-controller-manager"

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
	program, others, err := findProgram(ctx, client, wanted.Pod)
	controller.Program = program
	switch {
	case len(args) > 0 && (err == nil || wanted.Pod == ""):
		check.Subject = "as given after --"
	case err != nil:
		return controller, check.Add(checkup.NotChecked, err.Error(),
			"name the pod with --controller-pod, or give the controller's flags after --")
	default:
		check.Subject = "of pod " + program.PodName()
		args, controller.partlyKnown = checkCommand(check, program)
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
	if controller.User == "" && program != nil && flags.Kubeconfig == "" {
		controller.User = serviceaccount.MakeUsername(program.Pod.Namespace, accountOf(program))
	}
	return controller, check
}

func accountOf(program *checkup.Program) string {
	if name := program.Pod.Spec.ServiceAccountName; name != "" {
		return name
	}
	return "default"
}

// findProgram returns the controller, and the other pods that run one with different arguments.
func findProgram(
	ctx context.Context, client kubernetes.Interface, pod string,
) (program *checkup.Program, others []string, err error) {
	programs, err := checkup.Programs(ctx, client, func(p checkup.Program) bool {
		// These programs have the flag too.
		other := slices.ContainsFunc([]string{"kube-controller-manager", "kube-apiserver", "cluster-autoscaler"}, p.Runs)
		return p.Flag("cloud-provider") == "gce" && !other && (pod == "" || pod == p.PodName())
	})
	switch {
	case err != nil:
		return nil, nil, err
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

// checkCommand checks that Holdfast's image has the pod's command. It returns the arguments whose values are known.
func checkCommand(check *checkup.Check, program *checkup.Program) (args []string, omitted bool) {
	if command := program.Container.Command; len(command) > 0 && !inImage(command[0]) {
		check.Add(checkup.Problem, fmt.Sprintf("the pod starts %s, which Holdfast's image does not have", command[0]),
			"set the container's command to "+programPath+", and give it the flags as args")
	}
	// The controller's flags follow its path, which a wrapper's flags may precede.
	words := program.Words
	start := 1 + slices.IndexFunc(words, func(word string) bool {
		return !strings.HasPrefix(word, "-") && strings.HasSuffix(word, "controller-manager")
	})
	firstFlag := slices.IndexFunc(words, func(word string) bool { return strings.HasPrefix(word, "-") })
	ownFlag := slices.IndexFunc(words, func(word string) bool { return strings.HasPrefix(word, "--cloud-provider") })
	if start == 0 || start > ownFlag {
		start = firstFlag
	}

	for _, word := range words[start:] {
		if !strings.Contains(word, "$") {
			args = append(args, word)
			continue
		}
		if last := len(args) - 1; !strings.HasPrefix(word, "-") && last >= 0 && !strings.Contains(args[last], "=") {
			word, args = args[last]+" "+word, args[:last]
		}
		omitted = true
		check.Add(checkup.NotChecked, word+" has a value that only the running pod knows",
			"give the controller's flags, with their values, after --")
	}
	return args, omitted
}

// inImage reports whether Holdfast's image can run a command.
func inImage(command string) bool {
	name := path.Base(programPath)
	return slices.Contains([]string{programPath, "/" + name, name}, command)
}

// addRefusal uses the further lines of a refusal as its cure.
func addRefusal(check *checkup.Check, refusal error) {
	message, cure, hasCure := strings.Cut(refusal.Error(), "\n")
	if !hasCure {
		cure = "correct or remove that flag"
	}
	check.Add(checkup.Problem, "Holdfast would not start: "+message, cure)
}
