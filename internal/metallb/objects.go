// Package metallb reads MetalLB's objects, converts them to Holdfast's file, and pauses and resumes an installation.
package metallb

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	strictjson "sigs.k8s.io/json"
)

const group = "metallb.io"

// The kinds that hold MetalLB's settings. AddressPool is that of releases before 0.14.
const (
	kindPool          = "IPAddressPool"
	kindL2            = "L2Advertisement"
	kindBGP           = "BGPAdvertisement"
	kindPeer          = "BGPPeer"
	kindBFD           = "BFDProfile"
	kindCommunity     = "Community"
	kindAddressPool   = "AddressPool"
	kindServiceStatus = "ServiceL2Status"
)

// convertedKinds returns the kinds that a conversion reads.
func convertedKinds() []string {
	return []string{kindPool, kindL2, kindBGP, kindPeer, kindBFD, kindCommunity}
}

func resourceOf(kind string) schema.GroupVersionResource {
	version := "v1beta1"
	if kind == kindPeer {
		version = "v1beta2"
	}
	resource, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Group: group, Version: version, Kind: kind})
	return resource
}

// Object is one of MetalLB's objects, or any other from the same manifest.
type Object struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              json.RawMessage `json:"spec"`
	Status            json.RawMessage `json:"status"`
}

func (o Object) String() string { return o.Kind + " " + o.Name }

func (o Object) isMetalLBs() bool { return strings.HasPrefix(o.APIVersion, group+"/") }

// Decode reads objects in JSON. It refuses one of MetalLB's that has an unknown field beside its spec.
func Decode(sources []json.RawMessage) ([]Object, error) {
	objects := make([]Object, len(sources))
	for i, source := range sources {
		unknown, err := strictjson.UnmarshalStrict(source, &objects[i])
		if objects[i].isMetalLBs() {
			err = errors.Join(append(unknown, err, checkCase(objects[i].Kind))...)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", objects[i], err)
		}
	}
	return objects, nil
}

// checkCase refuses a kind that the API server would, but that its author takes for one of MetalLB's.
func checkCase(kind string) error {
	for _, known := range convertedKinds() {
		if kind != known && strings.EqualFold(kind, known) {
			return fmt.Errorf("write the kind as %s", known)
		}
	}
	return nil
}

// List returns the objects that hold MetalLB's settings, in all namespaces.
func List(ctx context.Context, client dynamic.Interface) ([]Object, error) {
	var all []Object
	for _, kind := range append(convertedKinds(), kindAddressPool) {
		objects, err := list(ctx, client, kind)
		if err != nil {
			return nil, err
		}
		all = append(all, objects...)
	}
	if len(ofKind(all, kindPool)) == 0 {
		return nil, errors.New("the cluster has no IPAddressPool: this needs MetalLB 0.13 or later")
	}
	return all, nil
}

// list takes a kind that this release of MetalLB lacks for one without objects.
func list(ctx context.Context, client dynamic.Interface, kind string) ([]Object, error) {
	found, err := client.Resource(resourceOf(kind)).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("list MetalLB's %s: %w", resourceOf(kind).Resource, err)
	}
	sources := make([]json.RawMessage, len(found.Items))
	for i, item := range found.Items {
		if sources[i], err = item.MarshalJSON(); err != nil {
			return nil, fmt.Errorf("read %s %s: %w", kind, item.GetName(), err)
		}
	}
	return Decode(sources)
}

// ofKind returns MetalLB's objects of a kind, sorted by name, so that their order in a file does not matter.
func ofKind(objects []Object, kind string) []Object {
	objects = slices.DeleteFunc(slices.Clone(objects), func(o Object) bool { return o.Kind != kind || !o.isMetalLBs() })
	slices.SortStableFunc(objects, func(a, b Object) int { return strings.Compare(a.Name, b.Name) })
	return objects
}

// parseRange reads an entry of a pool. For MetalLB a CIDR may have host bits, and includes both its ends.
func parseRange(text string) (netipx.IPRange, error) {
	text = strings.Join(strings.Fields(text), "")
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return netipx.RangeOfPrefix(prefix.Masked()), nil
	}
	addresses, err := netipx.ParseIPRange(text)
	if err != nil {
		return addresses, fmt.Errorf("%.60q is neither a CIDR nor a range of addresses", text)
	}
	return addresses, nil
}
