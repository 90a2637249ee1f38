package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/holdfast-lb/holdfast/internal/lbclass"
	files "github.com/holdfast-lb/holdfast/provider/manifest"
)

// manifest is what a file of YAML or JSON documents holds for the demo.
type manifest struct {
	services []*v1.Service
	// skipped describes the other objects.
	skipped []string
}

// readManifest finds the LoadBalancer Services in a file, of which there must be one at least.
func readManifest(file io.Reader) (manifest, error) {
	read, err := files.Read(file)
	if err != nil {
		return manifest{}, err
	}
	m := manifest{skipped: read.Others}
	for _, service := range read.Services {
		m.add(service)
	}
	switch {
	case len(m.services) > 0:
		return m, nil
	case len(m.skipped) > 0:
		return manifest{}, fmt.Errorf("it has no Service of type LoadBalancer, only %s", strings.Join(m.skipped, ", "))
	default:
		return manifest{}, errors.New("it is empty, and needs a Service of type LoadBalancer")
	}
}

func (m *manifest) add(service *v1.Service) {
	switch spec := service.Spec; {
	case spec.Type != v1.ServiceTypeLoadBalancer:
		m.skipped = append(m.skipped, fmt.Sprintf("Service %s (type %q)", service.Name, spec.Type))
	case ptr.Deref(spec.LoadBalancerClass, lbclass.Default) != lbclass.Default:
		m.skipped = append(m.skipped,
			fmt.Sprintf("Service %s (whose loadBalancerClass names another controller)", service.Name))
	default:
		m.services = append(m.services, service)
	}
}
