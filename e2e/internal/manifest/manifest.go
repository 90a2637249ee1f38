// Package manifest reads the manifests that operators install, so that the
// suites run under their roles and flags.
package manifest

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/holdfast-lb/holdfast/deploy"
)

// The names of the workloads.
const (
	Controller = "holdfast-controller"
	Agent      = "holdfast-agent"
	Keepalived = "holdfast-keepalived"
	Bird       = "holdfast-bird"
)

// Manifest is the objects of one file.
type Manifest []runtime.Object

// Load returns the plain manifest of a provider.
func Load(provider string) (Manifest, error) {
	text, err := deploy.Manifest(provider)
	if err != nil {
		return nil, fmt.Errorf("load the manifest: %w", err)
	}
	return Parse(text)
}

// Parse reads YAML documents, and refuses unknown and repeated fields.
func Parse(text []byte) (Manifest, error) {
	decoder := serializer.NewCodecFactory(scheme.Scheme, serializer.EnableStrict).UniversalDeserializer()
	documents := yaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	var m Manifest
	for {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return m, nil
		}
		var object runtime.Object
		if err == nil {
			object, _, err = decoder.Decode(document, nil, nil)
		}
		if err != nil {
			return nil, fmt.Errorf("read object %d of the manifest: %w", len(m)+1, err)
		}
		m = append(m, object)
	}
}

// All returns the objects of one type, such as rbacv1.Role.
func All[T any](m Manifest) []T {
	var all []T
	for _, object := range m {
		if typed, ok := any(object).(*T); ok {
			all = append(all, *typed)
		}
	}
	return all
}

// Workload is a Deployment or a DaemonSet, reduced to its pod.
type Workload struct {
	Namespace string
	v1.PodSpec
}

// Args returns the arguments of the pod's first container.
func (w Workload) Args() []string { return slices.Clone(w.Containers[0].Args) }

// Workload returns the Deployment or DaemonSet of a name.
func (m Manifest) Workload(name string) (Workload, error) {
	for _, d := range All[appsv1.Deployment](m) {
		if d.Name == name {
			return Workload{Namespace: d.Namespace, PodSpec: d.Spec.Template.Spec}, nil
		}
	}
	for _, d := range All[appsv1.DaemonSet](m) {
		if d.Name == name {
			return Workload{Namespace: d.Namespace, PodSpec: d.Spec.Template.Spec}, nil
		}
	}
	return Workload{}, fmt.Errorf("the manifest has no workload %s", name)
}
