package checkup

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

const podsPerPage = 500

// Program is one command that a container runs.
type Program struct {
	Pod       *v1.Pod
	Container *v1.Container
	// Words are the program and its arguments. They lack the program if the image's entry point
	// supplies it. A value that only the running container knows is left with its $.
	Words []string
}

// Programs returns the programs that keep accepts, in the pods that have not ended.
// Those of kube-system come first. Only their pods stay in memory.
func Programs(ctx context.Context, client kubernetes.Interface, keep func(Program) bool) ([]Program, error) {
	var found []Program
	for options := (metav1.ListOptions{Limit: podsPerPage}); ; {
		page, err := client.CoreV1().Pods("").List(ctx, options)
		if err != nil {
			return nil, fmt.Errorf("list the Pods: %w", err)
		}
		for _, pod := range page.Items {
			found = append(found, slices.DeleteFunc(programsOf(&pod), func(p Program) bool { return !keep(p) })...)
		}
		if options.Continue = page.Continue; page.Continue == "" {
			break
		}
	}
	order := func(p Program) string { return strings.TrimPrefix(p.PodName(), metav1.NamespaceSystem) }
	slices.SortStableFunc(found, func(a, b Program) int { return cmp.Compare(order(a), order(b)) })
	return found, nil
}

func programsOf(pod *v1.Pod) []Program {
	if pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed {
		return nil
	}
	var programs []Program
	for i := range pod.Spec.Containers {
		container := &pod.Spec.Containers[i]
		for _, words := range commandsIn(commandLineOf(container)) {
			programs = append(programs, Program{Pod: pod, Container: container, Words: words})
		}
	}
	return programs
}

// commandLineOf fills in the $(NAME) references whose values the pod's spec has.
func commandLineOf(container *v1.Container) []string {
	var pairs []string
	for _, variable := range slices.Backward(container.Env) {
		if variable.ValueFrom == nil {
			pairs = append(pairs, "$("+variable.Name+")", variable.Value)
		}
	}
	words, replacer := slices.Concat(container.Command, container.Args), strings.NewReplacer(pairs...)
	for i := range words {
		words[i] = replacer.Replace(words[i])
	}
	return words
}

// commandsIn returns the commands of the script that a shell is given, or else the one command.
func commandsIn(words []string) [][]string {
	isScriptFlag := func(word string) bool {
		return strings.HasPrefix(word, "-") && !strings.HasPrefix(word, "--") && strings.Contains(word, "c")
	}
	at := slices.IndexFunc(words, isScriptFlag)
	if at < 1 || at+1 == len(words) || !slices.Contains([]string{"sh", "bash", "dash", "ash"}, path.Base(words[0])) {
		return [][]string{words}
	}
	script, err := syntax.NewParser().Parse(strings.NewReader(words[at+1]), "")
	if err != nil {
		return [][]string{words}
	}
	var commands [][]string
	syntax.Walk(script, func(node syntax.Node) bool {
		call, isCall := node.(*syntax.CallExpr)
		if isCall {
			commands = append(commands, wordsOf(call))
		}
		return !isCall
	})
	return commands
}

func wordsOf(call *syntax.CallExpr) []string {
	unknown := &expand.Config{Env: expand.FuncEnviron(func(name string) string { return "$" + name })}
	var words []string
	for _, word := range call.Args {
		text, err := expand.Literal(unknown, word)
		if err != nil {
			// A command substitution is never run, and stays as it was written.
			var written strings.Builder
			_ = syntax.NewPrinter().Print(&written, word) // A Builder does not fail.
			text = written.String()
		}
		words = append(words, text)
	}
	return words
}

// PodName returns "namespace/name".
func (p Program) PodName() string { return p.Pod.Namespace + "/" + p.Pod.Name }

// Runs reports whether one of the words is the path of a program with that name.
func (p Program) Runs(name string) bool {
	return slices.ContainsFunc(p.Words, func(word string) bool {
		return !strings.HasPrefix(word, "-") && path.Base(word) == name
	})
}

// Flag returns the last value of a flag that takes one.
func (p Program) Flag(name string) string {
	var value string
	for i, word := range p.Words {
		if rest, found := strings.CutPrefix(word, "--"+name+"="); found {
			value = rest
		} else if word == "--"+name && i+1 < len(p.Words) {
			value = p.Words[i+1]
		}
	}
	return value
}

// Variable returns the container's entry for an environment variable, or nil.
func (p Program) Variable(name string) *v1.EnvVar {
	for _, variable := range slices.Backward(p.Container.Env) {
		if variable.Name == name {
			return &variable
		}
	}
	return nil
}

// VolumeOf returns the volume that a file in the container comes from, and the
// file's path within it. The volume is empty for a file of the image.
func (p Program) VolumeOf(file string) (volume v1.VolumeSource, within string) {
	longest := 0
	for _, mount := range p.Container.VolumeMounts {
		below, mounted := strings.CutPrefix(path.Clean(file)+"/", path.Clean(mount.MountPath)+"/")
		at := slices.IndexFunc(p.Pod.Spec.Volumes, func(v v1.Volume) bool { return v.Name == mount.Name })
		if mounted && at >= 0 && len(mount.MountPath) > longest {
			volume, within = p.Pod.Spec.Volumes[at].VolumeSource, path.Join(mount.SubPath, below)
			longest = len(mount.MountPath)
		}
	}
	return volume, within
}

// ConfigMapOf returns the ConfigMap and the key that a file in the container comes from, if it does.
func (p Program) ConfigMapOf(file string) (name, key string) {
	volume, within := p.VolumeOf(file)
	if volume.ConfigMap == nil {
		return "", ""
	}
	for _, item := range volume.ConfigMap.Items {
		if item.Path == within {
			return volume.ConfigMap.Name, item.Key
		}
	}
	return volume.ConfigMap.Name, within
}
