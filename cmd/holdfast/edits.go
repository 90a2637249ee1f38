package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/utils/ptr"

	"github.com/holdfast-lb/holdfast/internal/lbclass"
)

const (
	// unassignedNodePort stands for the health-check port that the API server will choose.
	unassignedNodePort = 30000
	// maxMergedPorts bounds a strategic merge, whose time grows with the square of a list's length.
	maxMergedPorts = 1000
)

// applied returns all of the cluster's Services after the edits, and the edited ones.
func (c *cli) applied(live []*v1.Service, edits []edit) (all, edited []*v1.Service, err error) {
	namespace, err := c.namespace()
	if err != nil {
		return nil, nil, err
	}
	all = slices.Clone(live)
	positions, given := make(map[string]int, len(live)), sets.New[string]()
	for i, service := range live {
		positions[nameOf(service)] = i
	}
	for n, e := range edits {
		if flag := *c.kube.Namespace; flag != "" && cmp.Or(e.Namespace, flag) != flag {
			return nil, nil, fmt.Errorf("the Service %s is not in namespace %s, which --namespace names",
				nameOf(e.Service), flag)
		}
		e.Namespace = cmp.Or(e.Namespace, namespace)
		name := nameOf(e.Service)
		if given.Has(name) {
			return nil, nil, fmt.Errorf("the Service %s is given twice", name)
		}
		given.Insert(name)
		at, exists := positions[name]
		if !exists {
			// The API server will choose the UID, and with it the resources' names.
			fresh := &v1.Service{}
			fresh.Namespace, fresh.Name, fresh.UID = e.Namespace, e.Name, types.UID(fmt.Sprintf("%031x0", n))
			at, all = len(all), append(all, fresh)
		}
		all[at], err = c.merge(all[at], e)
		if err != nil {
			return nil, nil, fmt.Errorf("apply %s: %w", name, err)
		}
		edited = append(edited, all[at])
	}
	return all, edited, nil
}

// merge does what kubectl apply would. Of a Service that was never applied, it
// takes the manifest for the whole spec, as Helm or kubectl replace would.
func (c *cli) merge(live *v1.Service, e edit) (*v1.Service, error) {
	merged := live.DeepCopy()
	lastApplied, wasApplied := live.Annotations[v1.LastAppliedConfigAnnotation]
	if wasApplied && max(len(live.Spec.Ports), len(e.Spec.Ports)) > maxMergedPorts {
		wasApplied = false
		c.warn(fmt.Sprintf("%s: with over %d ports, the manifest counts as the whole spec, and is not merged",
			nameOf(live), maxMergedPorts))
	}
	if wasApplied {
		result, err := threeWayMerge(lastApplied, live, e.source)
		if err != nil {
			return nil, err
		}
		merged.Labels, merged.Annotations, merged.Spec = result.Labels, result.Annotations, result.Spec
		c.warnOfLostPorts(merged, e)
	} else {
		merged.Labels, merged.Annotations = overlay(live.Labels, e.Labels), overlay(live.Annotations, e.Annotations)
		merged.Spec = *e.Spec.DeepCopy()
	}
	staysBalanced := live.Spec.Type == v1.ServiceTypeLoadBalancer && merged.Spec.Type == v1.ServiceTypeLoadBalancer
	if staysBalanced && !ptr.Equal(live.Spec.LoadBalancerClass, merged.Spec.LoadBalancerClass) {
		return nil, errors.New("the API server refuses a change of loadBalancerClass: create another Service")
	}
	c.fillIn(merged, live)
	return merged, nil
}

func overlay(below, above map[string]string) map[string]string {
	both := map[string]string{}
	maps.Copy(both, below)
	maps.Copy(both, above)
	return both
}

// threeWayMerge computes the patch that kubectl apply would send, and applies it as the API server would.
func threeWayMerge(lastApplied string, live *v1.Service, source json.RawMessage) (*v1.Service, error) {
	var previous v1.Service
	if err := json.Unmarshal([]byte(lastApplied), &previous); err != nil {
		return nil, fmt.Errorf("read annotation %s: %w", v1.LastAppliedConfigAnnotation, err)
	}
	original, originalErr := editableParts(&previous)
	modified, modifiedErr := editableParts(source)
	current, currentErr := editableParts(live)
	schema, schemaErr := strategicpatch.NewPatchMetaFromStruct(live)
	if err := errors.Join(originalErr, modifiedErr, currentErr, schemaErr); err != nil {
		return nil, err
	}
	patch, err := strategicpatch.CreateThreeWayMergePatch(original, modified, current, schema, true)
	if err != nil {
		return nil, fmt.Errorf("kubectl apply would fail to compute its patch: %w", err)
	}
	text, err := strategicpatch.StrategicMergePatchUsingLookupPatchMeta(current, patch, schema)
	if err != nil {
		return nil, fmt.Errorf("the API server would refuse the patch of kubectl apply: %w", err)
	}
	result := &v1.Service{}
	return result, json.Unmarshal(text, result)
}

// editableParts returns the JSON of a Service's labels, annotations and spec. A manifest from kubectl get has more.
func editableParts[T *v1.Service | json.RawMessage](service T) ([]byte, error) {
	var parts struct {
		Metadata struct {
			Labels      json.RawMessage    `json:"labels,omitempty"`
			Annotations map[string]*string `json:"annotations"`
		} `json:"metadata"`
		Spec json.RawMessage `json:"spec,omitempty"`
	}
	text, err := json.Marshal(service)
	if err == nil {
		err = json.Unmarshal(text, &parts)
	}
	if err != nil {
		return nil, err
	}
	// kubectl always adds this annotation, so a manifest without any removes only those that were applied.
	annotations := map[string]*string{}
	maps.Copy(annotations, parts.Metadata.Annotations)
	annotations[v1.LastAppliedConfigAnnotation] = new("")
	parts.Metadata.Annotations = annotations
	return json.Marshal(parts)
}

// warnOfLostPorts explains a plan that does not match the manifest. kubectl apply
// tells ports apart by their number alone, and so confuses TCP 53 with UDP 53.
func (c *cli) warnOfLostPorts(merged *v1.Service, e edit) {
	isLost := func(wanted v1.ServicePort) bool {
		return !slices.ContainsFunc(merged.Spec.Ports, func(got v1.ServicePort) bool {
			return got.Port == wanted.Port && got.Name == cmp.Or(wanted.Name, got.Name) &&
				got.Protocol == cmp.Or(wanted.Protocol, got.Protocol)
		})
	}
	if slices.ContainsFunc(e.Spec.Ports, isLost) {
		c.warn(nameOf(merged) + ": kubectl apply merges ports by their number alone, and would not give the Service " +
			"all of the manifest's. The plan shows what it would do; use kubectl apply --server-side instead")
	}
}

// fillIn sets what the API server keeps or chooses, where a plan depends on it.
func (c *cli) fillIn(service, live *v1.Service) {
	spec := &service.Spec
	c.fillInFamilies(service, live)
	if spec.ExternalTrafficPolicy != v1.ServiceExternalTrafficPolicyLocal || !lbclass.AsksAnyone(service) {
		return
	}
	spec.HealthCheckNodePort = cmp.Or(spec.HealthCheckNodePort, live.Spec.HealthCheckNodePort)
	if spec.HealthCheckNodePort == 0 {
		spec.HealthCheckNodePort = unassignedNodePort
		c.warn(fmt.Sprintf("%s: port %d stands for the healthCheckNodePort that the API server will choose",
			nameOf(service), unassignedNodePort))
	}
}

// fillInFamilies applies ipFamilyPolicy. The cluster's own families are not known here.
func (c *cli) fillInFamilies(service, live *v1.Service) {
	spec := &service.Spec
	if len(spec.IPFamilies) == 0 {
		spec.IPFamilies = live.Spec.IPFamilies
	}
	if spec.IPFamilyPolicy == nil {
		return
	}
	switch policy := *spec.IPFamilyPolicy; {
	case policy == v1.IPFamilyPolicySingleStack:
		spec.IPFamilies = spec.IPFamilies[:min(len(spec.IPFamilies), 1)]
	case len(spec.IPFamilies) > 1, policy == ptr.Deref(live.Spec.IPFamilyPolicy, ""):
	case policy == v1.IPFamilyPolicyPreferDualStack:
		c.warn(nameOf(service) + ": the plan is for a cluster with both IP families. If yours has one, " +
			"write ipFamilyPolicy: SingleStack to see its plan")
		fallthrough
	default:
		spec.IPFamilies = []v1.IPFamily{v1.IPv4Protocol, v1.IPv6Protocol}
	}
}
