package doctor

import (
	"fmt"
	"path"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/holdfast-lb/holdfast/internal/checkup"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/config"
)

const (
	programPath        = "/usr/local/bin/cloud-controller-manager"
	openShiftNamespace = "openshift-cloud-controller-manager"
)

// checkCommand checks that Holdfast's image has the pod's command.
func checkCommand(check *checkup.Check, program *checkup.Program) {
	name, command := path.Base(programPath), program.Container.Command
	if len(command) == 0 || slices.Contains([]string{programPath, "/" + name, name}, command[0]) {
		return
	}
	cure := "set the container's command to " + programPath + ", and give it the flags as args"
	if program.Pod.Namespace == openShiftNamespace {
		cure = "OpenShift's operator undoes changes to this pod: stop it, and give Holdfast a Deployment of its own"
	}
	check.Add(checkup.Problem, fmt.Sprintf("the pod starts %s, which Holdfast's image does not have", command[0]), cure)
}

// argumentsOf returns the controller's arguments, but for those whose values only the running pod knows.
func argumentsOf(check *checkup.Check, program *checkup.Program) (args []string, omitted bool) {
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

// checkFiles finds the files that only root may be able to read. Upstream's image runs as root, and Holdfast's does
// not.
func checkFiles(check *checkup.Check, program *checkup.Program, line config.CommandLine) {
	pod := ptr.Deref(program.Pod.Spec.SecurityContext, v1.PodSecurityContext{})
	if pod.RunAsUser != nil || ptr.Deref(program.Container.SecurityContext, v1.SecurityContext{}).RunAsUser != nil {
		return
	}
	const othersMayRead = 0o004
	isPrivate := func(mode *int32) bool { return mode != nil && *mode&othersMayRead == 0 && pod.FSGroup == nil }
	keyFile := ptr.Deref(program.Variable(credentialsVariable), v1.EnvVar{}).Value
	for _, file := range []string{line.CloudConfig, line.Kubeconfig, keyFile} {
		switch volume, _ := program.VolumeOf(file); {
		case volume.HostPath != nil:
			check.Add(checkup.Warning, file+" is a file of the node, and Holdfast's image runs as user 65532",
				"make sure that this user can read it, or set the pod's runAsUser")
		case volume.Secret != nil && isPrivate(volume.Secret.DefaultMode),
			volume.ConfigMap != nil && isPrivate(volume.ConfigMap.DefaultMode):
			check.Add(checkup.Problem, "only root can read "+file+", and Holdfast's image runs as user 65532",
				"set the pod's fsGroup, or widen the volume's defaultMode")
		}
	}
}

// allocatesPodCIDRs reports whether a program is a kube-controller-manager that hands out pod CIDRs.
func allocatesPodCIDRs(program checkup.Program) bool {
	isOn := func(word string) bool { return word == "--allocate-node-cidrs" || word == "--allocate-node-cidrs=true" }
	isOff := func(name string) bool { return name == "-nodeipam" || name == "-node-ipam-controller" }
	return program.Runs("kube-controller-manager") && slices.ContainsFunc(program.Words, isOn) &&
		!slices.ContainsFunc(strings.Split(program.Flag("controllers"), ","), isOff)
}
