package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/provider/manifest"
)

// unassignedNodePort stands for the health-check port that the API server will choose.
const unassignedNodePort = 30000

func (c *cli) readManifests(files []string) ([]*v1.Service, error) {
	var services []*v1.Service
	var names, others []string
	for _, name := range files {
		read, err := c.readManifest(name)
		if err != nil {
			return nil, err
		}
		services, others = append(services, read.Services...), append(others, read.Others...)
		names = append(names, fileName(name))
	}
	switch {
	case len(files) == 0 || len(services) > 0:
		return services, nil
	case len(others) == 0:
		return nil, fmt.Errorf("there is no object in %s", strings.Join(names, ", "))
	default:
		return nil, fmt.Errorf("there is no Service in %s, only %s",
			strings.Join(names, ", "), count(len(others), "other object"))
	}
}

func (c *cli) readManifest(name string) (manifest.Manifest, error) {
	reader := c.in
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return manifest.Manifest{}, err
		}
		defer file.Close()
		reader = file
	}
	read, err := manifest.Read(reader)
	if err != nil {
		return read, fmt.Errorf("%s: %w", fileName(name), err)
	}
	return read, nil
}

func fileName(argument string) string {
	if argument == "-" {
		return "standard input"
	}
	return argument
}

// applied returns the cluster's Services after the edits, and those of the
// edited ones that have or want a balancer.
func (c *cli) applied(live, edits []*v1.Service) (all, edited []*v1.Service, err error) {
	namespace, err := c.namespace()
	if err != nil {
		return nil, nil, err
	}
	all = slices.Clone(live)
	var touched []int
	for n, edit := range edits {
		if flag := *c.kube.Namespace; flag != "" && cmp.Or(edit.Namespace, flag) != flag {
			return nil, nil, fmt.Errorf("the Service %s is not in namespace %s, which --namespace names",
				nameOf(edit), flag)
		}
		edit.Namespace = cmp.Or(edit.Namespace, namespace)
		at := slices.IndexFunc(all, func(s *v1.Service) bool { return nameOf(s) == nameOf(edit) })
		if at < 0 {
			// The API server will choose the UID, and with it the resources' names.
			fresh := &v1.Service{}
			fresh.Namespace, fresh.Name, fresh.UID = edit.Namespace, edit.Name, types.UID(fmt.Sprintf("%031x0", n))
			at, all = len(all), append(all, fresh)
		}
		if slices.Contains(touched, at) {
			return nil, nil, fmt.Errorf("the Service %s is given twice", nameOf(edit))
		}
		all[at], err = c.merge(all[at], edit)
		if err != nil {
			return nil, nil, fmt.Errorf("apply %s: %w", nameOf(edit), err)
		}
		touched = append(touched, at)
		if concernsController(all[at]) {
			edited = append(edited, all[at])
		}
	}
	return all, edited, nil
}

// merge does what kubectl apply would. Of a Service that was never applied, it
// takes the manifest for the whole spec, as Helm or kubectl replace would.
func (c *cli) merge(live, edit *v1.Service) (*v1.Service, error) {
	// Only these can be edited, and a manifest from kubectl get has much more.
	editable := func(s *v1.Service) ([]byte, error) {
		kept := v1.Service{Spec: s.Spec}
		kept.Annotations = s.Annotations
		return json.Marshal(kept)
	}
	lastApplied := &v1.Service{Spec: live.Spec}
	if text, found := live.Annotations[v1.LastAppliedConfigAnnotation]; found {
		lastApplied = &v1.Service{}
		if err := json.Unmarshal([]byte(text), lastApplied); err != nil {
			return nil, fmt.Errorf("read annotation %s: %w", v1.LastAppliedConfigAnnotation, err)
		}
	}
	// With no annotation left in the manifest, only the applied ones go, not the whole map.
	edit = edit.DeepCopy()
	edit.Annotations = withEntry(edit.Annotations, v1.LastAppliedConfigAnnotation)

	original, originalErr := editable(lastApplied)
	modified, modifiedErr := editable(edit)
	current, currentErr := editable(live)
	if err := errors.Join(originalErr, modifiedErr, currentErr); err != nil {
		return nil, err
	}
	patch, err := jsonmergepatch.CreateThreeWayJSONMergePatch(original, modified, current)
	if err != nil {
		return nil, err
	}
	text, err := jsonpatch.MergePatch(current, patch)
	if err != nil {
		return nil, err
	}
	var result v1.Service
	if err := json.Unmarshal(text, &result); err != nil {
		return nil, err
	}
	merged := live.DeepCopy()
	merged.Spec, merged.Annotations = result.Spec, result.Annotations
	c.fillIn(merged, live)
	return merged, nil
}

func withEntry(annotations map[string]string, key string) map[string]string {
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[key] = ""
	return annotations
}

// fillIn sets what the API server keeps or chooses, where a plan depends on it.
func (c *cli) fillIn(service, live *v1.Service) {
	spec := &service.Spec
	if len(spec.IPFamilies) == 0 {
		spec.IPFamilies = live.Spec.IPFamilies
	}
	if spec.ExternalTrafficPolicy != v1.ServiceExternalTrafficPolicyLocal || !loadbalancer.WantedBy(service) {
		return
	}
	spec.HealthCheckNodePort = cmp.Or(spec.HealthCheckNodePort, live.Spec.HealthCheckNodePort)
	if spec.HealthCheckNodePort == 0 {
		spec.HealthCheckNodePort = unassignedNodePort
		c.warn(fmt.Sprintf("%s: port %d stands for the healthCheckNodePort that the API server will choose",
			nameOf(service), unassignedNodePort))
	}
}
