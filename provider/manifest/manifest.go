// Package manifest finds the Services in a file that people would give to kubectl.
package manifest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-lb/holdfast/provider/internal/textfile"
)

const (
	maxSize = 8 << 20
	// maxListDepth bounds the work, because each List is decoded once more for every List around it.
	maxListDepth = 5
	// maxErrorLines bounds the report of a document that has a fault on every line.
	maxErrorLines = 20
)

var kindName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9]*$`)

// Manifest is what a file holds.
type Manifest struct {
	Services []*v1.Service
	// Sources holds each of the Services as JSON. Only there does a field that is
	// null or empty differ from one that is left out, as it does for kubectl apply.
	Sources []json.RawMessage
	// Others describes the objects of other kinds.
	Others []string
	// OtherSources holds each of the Others as JSON.
	OtherSources []json.RawMessage
}

// A parser collects the objects of one file.
type parser struct {
	Manifest

	aliases   aliasBudget
	listDepth int
}

// Read reads YAML or JSON documents of any kinds, and Lists of them, in UTF-8 or
// UTF-16. The file may have 8 MiB, its aliases may stand for as much again, and
// Lists may be five deep. An error says where the fault is.
func Read(file io.Reader) (Manifest, error) {
	text, err := textfile.ReadFrom(file, maxSize)
	if err != nil {
		return Manifest{}, err
	}
	var p parser
	documents := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text)))
	for number, offset := 1, 0; ; number++ {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return p.Manifest, nil
		}
		offset += max(0, strings.Index(text[offset:], strings.TrimSuffix(string(document), "\n")))
		if err == nil {
			err = p.addDocument(document, func() int { return strings.Count(text[:offset], "\n") })
		}
		if err != nil {
			return Manifest{}, fmt.Errorf("document %d, from line %d: %w",
				number, strings.Count(text[:offset], "\n")+1, shortened(err))
		}
		offset = min(len(text), offset+len(document))
	}
}

func shortened(err error) error {
	lines := strings.Split(err.Error(), "\n")
	if len(lines) <= maxErrorLines {
		return err
	}
	return fmt.Errorf("%s\nand %d more", strings.Join(lines[:maxErrorLines], "\n"), len(lines)-maxErrorLines)
}

func (p *parser) addDocument(document []byte, linesBefore func() int) error {
	// JSON objects may follow each other without a separator, as jq prints them.
	if objects, isJSON := jsonObjects(document); isJSON && len(objects) == 1 {
		return p.add(objects[0])
	} else if isJSON {
		return addEach(objects, p.add)
	}
	object, err := toJSON(document, &p.aliases)
	if errors.Is(err, errAliases) {
		return err
	} else if err != nil {
		// Padded, so that the parser's line numbers are the file's.
		_, err = toJSON(append(bytes.Repeat([]byte("\n"), linesBefore()), document...), &aliasBudget{})
		return fmt.Errorf("not a Kubernetes object in YAML or JSON: %w", err)
	}
	return p.add(object)
}

func toJSON(document []byte, aliases *aliasBudget) ([]byte, error) {
	if err := aliases.charge(document); err != nil {
		return nil, err
	}
	return yaml.YAMLToJSONStrict(document)
}

func jsonObjects(document []byte) (objects []json.RawMessage, ok bool) {
	for decoder := json.NewDecoder(bytes.NewReader(document)); ; {
		var object json.RawMessage
		if err := decoder.Decode(&object); err != nil {
			return objects, errors.Is(err, io.EOF)
		}
		objects = append(objects, object)
	}
}

func addEach(objects []json.RawMessage, add func([]byte) error) error {
	for i, object := range objects {
		if err := add(object); err != nil {
			return fmt.Errorf("item %d: %w", i+1, err)
		}
	}
	return nil
}

func (p *parser) add(raw []byte) error {
	var object *struct {
		metav1.TypeMeta
		Metadata struct{ Name string }
		Items    json.RawMessage
	}
	switch err := json.Unmarshal(raw, &object); {
	case err != nil:
		return fmt.Errorf("not a Kubernetes object in YAML or JSON: %.40s", raw)
	case object == nil:
		return nil // Only comments.
	case object.Kind == "":
		return errors.New("not a Kubernetes object: it has no kind")
	case !kindName.MatchString(object.Kind):
		// Refuse it: if it were skipped, a Service with a mistyped kind would be reported as "no change".
		return fmt.Errorf("not a Kubernetes object: %q is not the name of a kind", object.Kind)
	case object.Kind == "List" || object.Kind == "ServiceList":
		return p.addList(object.Kind, object.Items)
	case strings.EqualFold(object.Kind, "Service") && !strings.Contains(object.APIVersion, "/"):
		return p.addService(raw)
	default:
		p.Others = append(p.Others, strings.TrimSpace(object.Kind+" "+object.Metadata.Name))
		p.OtherSources = append(p.OtherSources, raw)
		return nil
	}
}

func (p *parser) addList(kind string, raw []byte) error {
	if p.listDepth == maxListDepth {
		return fmt.Errorf("the Lists are nested more than %d deep", maxListDepth)
	}
	p.listDepth++
	defer func() { p.listDepth-- }()

	var items []json.RawMessage
	if err := json.Unmarshal(raw, &items); err != nil && len(raw) > 0 {
		return fmt.Errorf("the items of a %s must be a list", kind)
	}
	if kind == "List" {
		return addEach(items, p.add)
	}
	// The API server leaves the kind out of a typed list's items.
	return addEach(items, p.addService)
}

// addService is as strict as the API server: a misspelt field must not pass for "no change".
func (p *parser) addService(raw []byte) error {
	service := &v1.Service{}
	unknown, err := strictjson.UnmarshalStrict(raw, service)
	err = errors.Join(append(unknown, inManifestTerms(err))...)
	if err == nil {
		err = check(service)
	}
	if err != nil {
		return fmt.Errorf("not a valid Service: %w", err)
	}
	p.Services, p.Sources = append(p.Services, service), append(p.Sources, raw)
	return nil
}

// inManifestTerms rewords a type error, which speaks of JSON and Go structs.
func inManifestTerms(err error) error {
	wrong, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return err
	}
	switch wrong.Type.Kind() {
	case reflect.Int32, reflect.Int64:
		return fmt.Errorf("%s: write a whole number, without quotes", wrong.Field)
	case reflect.Bool:
		return fmt.Errorf("%s: write true or false, without quotes", wrong.Field)
	case reflect.String:
		return fmt.Errorf("%s: write text, in quotes, instead of a value of type %s", wrong.Field, wrong.Value)
	case reflect.Slice:
		return fmt.Errorf("%s: write a list", wrong.Field)
	default:
		return fmt.Errorf("%s: write keys with values", wrong.Field)
	}
}

func check(service *v1.Service) error {
	spec := service.Spec
	errs := []error{
		oneOf("kind", service.Kind, "Service"),
		oneOf("spec.type", spec.Type, v1.ServiceTypeClusterIP, v1.ServiceTypeNodePort, v1.ServiceTypeLoadBalancer,
			v1.ServiceTypeExternalName),
		oneOf("spec.sessionAffinity", spec.SessionAffinity, v1.ServiceAffinityNone, v1.ServiceAffinityClientIP),
		oneOf("spec.externalTrafficPolicy", spec.ExternalTrafficPolicy, v1.ServiceExternalTrafficPolicyCluster,
			v1.ServiceExternalTrafficPolicyLocal),
	}
	for i, port := range spec.Ports {
		errs = append(errs,
			oneOf(fmt.Sprintf("spec.ports[%d].protocol", i), port.Protocol, v1.ProtocolTCP, v1.ProtocolUDP,
				v1.ProtocolSCTP))
		if len(validation.IsValidPortNum(int(port.Port))) > 0 {
			errs = append(errs, fmt.Errorf("spec.ports[%d].port is %d: write a number from 1 to 65535", i, port.Port))
		}
	}
	if len(validation.IsDNS1123Label(service.Name)) > 0 {
		errs = append(errs,
			fmt.Errorf("metadata.name is %q: write a name of lower-case letters, digits and dashes", service.Name))
	}
	return errors.Join(errs...)
}

// oneOf checks that a field has one of the choices. An empty value means the default, and is accepted.
func oneOf[T ~string](field string, value T, choices ...T) error {
	if value == "" || slices.Contains(choices, value) {
		return nil
	}
	return fmt.Errorf("%s is %q: write one of %s", field, value, choices)
}
