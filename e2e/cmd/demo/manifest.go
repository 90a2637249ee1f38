package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// manifest is what a file of YAML or JSON documents holds for the demo.
type manifest struct {
	services []*v1.Service
	// skipped describes the other objects.
	skipped []string
}

// readManifest finds the LoadBalancer Services in a file, of which there must be one at least.
func readManifest(file io.Reader) (manifest, error) {
	// PowerShell saves kubectl's output as UTF-16, and Notepad adds a byte order mark.
	text, err := io.ReadAll(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return manifest{}, err
	}
	text = []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)))

	var m manifest
	documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for number := 1; ; number++ {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			err = m.addDocument(document)
		}
		if err != nil {
			return manifest{}, fmt.Errorf("document %d: %w", number, err)
		}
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

func (m *manifest) addDocument(document []byte) error {
	// JSON has escapes that the YAML parser refuses.
	if json.Valid(document) {
		return m.add(document)
	}
	converted, err := yaml.YAMLToJSON(document)
	if err != nil {
		return fmt.Errorf("neither YAML nor JSON: %w", err)
	}
	return m.add(converted)
}

// add takes one object, as JSON.
func (m *manifest) add(document []byte) error {
	var object *metav1.PartialObjectMetadata
	switch err := json.Unmarshal(document, &object); {
	case err != nil:
		return fmt.Errorf("not a Kubernetes object: %w", err)
	case object == nil:
		return nil // Only comments.
	case object.Kind == "":
		return errors.New("not a Kubernetes object: it has no kind")
	case object.Kind == "List":
		return m.addList(document)
	case object.Kind == "Service" && !strings.Contains(object.APIVersion, "/"):
		return m.addService(document)
	default:
		m.skipped = append(m.skipped, object.Kind+" "+object.Name)
		return nil
	}
}

func (m *manifest) addList(document []byte) error {
	var list struct {
		Items []json.RawMessage `json:"items"`
	}
	if err := json.Unmarshal(document, &list); err != nil {
		return fmt.Errorf("not a valid List: %w", err)
	}
	for i, item := range list.Items {
		if err := m.add(item); err != nil {
			return fmt.Errorf("item %d: %w", i+1, err)
		}
	}
	return nil
}

func (m *manifest) addService(document []byte) error {
	service, decoder := &v1.Service{}, json.NewDecoder(bytes.NewReader(document))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(service); err != nil {
		return fmt.Errorf("not a valid Service: %w", err)
	}
	switch spec := service.Spec; {
	case spec.Type != v1.ServiceTypeLoadBalancer:
		m.skipped = append(m.skipped, fmt.Sprintf("Service %s (type %q)", service.Name, spec.Type))
	case spec.LoadBalancerClass != nil:
		m.skipped = append(m.skipped, fmt.Sprintf("Service %s (whose loadBalancerClass names another controller)", service.Name))
	default:
		m.services = append(m.services, service)
	}
	return nil
}
