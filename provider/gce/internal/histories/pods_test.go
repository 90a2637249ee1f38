package histories

import (
	"slices"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Each Service has a pod on every node until a move takes it away. Some good node always has one.

// hasPod is false on a node that has been tainted from the start.
func (n *node) hasPod(service string) bool {
	return !n.gone && !n.vacated[service] && (!n.bornTainted || !n.untaintedAt.IsZero())
}

// lackedPodSince reports whether the node has been without the Service's pod at any moment since then.
func (n *node) lackedPodSince(service string, since time.Time) bool {
	return !n.hasPod(service) || !n.gotPodAt[service].Before(since)
}

// hasLastPod reports whether some Service has a pod on no other good node.
func (h *history) hasLastPod(n *node) bool {
	return slices.ContainsFunc(serviceNames(), func(name string) bool { return !h.hasPodBeside(n, name) })
}

func (h *history) hasPodBeside(n *node, service string) bool {
	return slices.ContainsFunc(h.goodNodes(), func(other *node) bool { return other != n && other.hasPod(service) })
}

// movePod starts a pod, ends one, or does both at once.
func (h *history) movePod() {
	name := h.pickService()
	h.move(func() {
		from, to := pick(h, h.nodes...), pick(h, h.goodNodes()...)
		if to.vacated[name] {
			to.vacated[name], to.gotPodAt[name] = false, time.Now()
		}
		if from != to && h.hasPodBeside(from, name) {
			from.vacated[name] = true
		}
		h.logf("%s has a pod on %s, and on %s: %t", name, to, from, from.hasPod(name))
		h.nodesChanged = time.Now()
		h.storeSlices()
	})
	h.maybeCheck()
}

func (h *history) storeSlices() {
	for _, name := range serviceNames() {
		slice := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{
			Namespace: "default", Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: name},
		}}
		for _, n := range filter(h.nodes, func(n *node) bool { return n.hasPod(name) }) {
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{NodeName: &n.name})
		}
		store(h.api, slicesResource, h.api.slices, slice, false)
	}
}
