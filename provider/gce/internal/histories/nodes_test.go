package histories

import (
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-lb/holdfast/fake"
)

// A node is what the checks remember of a Node and its VM, even after they are gone.
type node struct {
	name, vm, zone string
	// leftAt is when it was deleted or excluded, which is for good.
	leftAt time.Time
	// untaintedAt is zero if the autoscaler has never taken its taint back.
	untaintedAt time.Time
	tainted     bool
	bornTainted bool
	// inUsersGroup says that another balancer has the VM, so that no internal one of ours can.
	inUsersGroup bool
	// gone says that the Node is deleted, and its pods with it.
	gone bool
	// vacated and gotPodAt are by the Service's name.
	vacated  map[string]bool
	gotPodAt map[string]time.Time
}

func (n *node) String() string { return fmt.Sprintf("%s (VM %s in %s)", n.name, n.vm, n.zone) }

func (n *node) object() *v1.Node {
	object := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.name, UID: types.UID(n.name)},
		Spec:       v1.NodeSpec{ProviderID: "gce://" + project + "/" + n.zone + "/" + n.vm},
	}
	if n.tainted {
		object.Spec.Taints = []v1.Taint{{Key: "ToBeDeletedByClusterAutoscaler", Effect: v1.TaintEffectNoSchedule}}
	}
	return object
}

// A membership is the rule by which a balancer picks its nodes.
type membership struct {
	instanceGroups bool
	// podsOf, if set, is the Service whose pods the members follow.
	podsOf string
}

func (w *wish) membership(rec *record) membership {
	if w.groups && w.checkPort != nodeCheckPort {
		return membership{podsOf: rec.name}
	}
	return membership{instanceGroups: w.internal && !w.groups}
}

func (h *history) mustServe(n *node, m membership) bool {
	return n.leftAt.IsZero() && !n.tainted && !time.Now().Before(n.untaintedAt.Add(retryTime)) &&
		!h.isUnreadable(n.zone) && (!m.instanceGroups || !n.inUsersGroup) && (m.podsOf == "" || n.hasPod(m.podsOf))
}

func (h *history) mayServe(n *node, m membership) bool {
	belongs := n.leftAt.IsZero() && (m.podsOf == "" || n.hasPod(m.podsOf))
	return (belongs || h.isUnreadable(n.zone)) && (!n.bornTainted || !n.untaintedAt.IsZero())
}

// goodNodes can serve any balancer. The moves always leave one.
func (h *history) goodNodes() []*node {
	return filter(h.nodes, func(n *node) bool { return n.leftAt.IsZero() && !n.tainted && !n.inUsersGroup })
}

// spareNodes are those that the cluster can do without.
func (h *history) spareNodes() []*node {
	return filter(h.nodes, func(n *node) bool { return n.leftAt.IsZero() && !h.hasLastPod(n) })
}

func (h *history) drawZone() string { return region + pick(h, "-a", "-b", "-c") }

func (h *history) newNode() *node {
	n := &node{vm: fmt.Sprintf("vm-%02d", len(h.nodes)), zone: h.drawZone()}
	n.name, n.vacated, n.gotPodAt = n.vm, map[string]bool{}, map[string]time.Time{}
	if h.oneIn(4) {
		n.name = fmt.Sprintf("worker-%02d.example", len(h.nodes))
	}
	return n
}

func (h *history) join(n *node) {
	h.logf("node %s joins: tainted %t, in the user's group %t", n, n.tainted, n.inUsersGroup)
	must(h.cloud.AddVM(fake.VM{Zone: n.zone, Name: n.vm, Tags: []string{nodeTag}, DualStack: true}))
	if n.inUsersGroup {
		h.loadUsersBalancer(n)
	}
	h.nodes, h.nodesChanged = append(h.nodes, n), time.Now()
	h.api.storeNode(n.object(), false)
	h.storeSlices()
}

func (h *history) addNode() {
	h.move(func() {
		n := h.newNode()
		n.inUsersGroup, n.tainted = h.oneIn(5), h.oneIn(8)
		n.bornTainted = n.tainted
		h.join(n)
	})
}

func (h *history) removeNode() {
	h.move(func() {
		spare := h.spareNodes()
		if len(spare) == 0 {
			return
		}
		n := pick(h, spare...)
		n.leftAt, h.nodesChanged = time.Now(), time.Now()
		object, how := n.object(), pick(h, "is excluded", "is deleted", "is deleted with its VM")
		h.logf("node %s %s", n, how)
		switch how {
		case "is excluded":
			object.Labels = map[string]string{v1.LabelNodeExcludeBalancers: "true"}
		case "is deleted with its VM":
			h.cloud.RemoveInstance(n.zone, n.vm)
		}
		n.gone = how != "is excluded"
		h.api.storeNode(object, n.gone)
		h.storeSlices()
	})
}

// taintNode plays the autoscaler, which may change its mind.
func (h *history) taintNode() {
	h.move(func() {
		spare := h.spareNodes()
		if len(spare) == 0 {
			return
		}
		n := pick(h, spare...)
		n.tainted = !n.tainted
		if !n.tainted {
			n.untaintedAt = time.Now()
		}
		h.logf("node %s: tainted %t", n, n.tainted)
		h.api.storeNode(n.object(), false)
		h.storeSlices()
	})
}

// churnNodes replaces nodes, one for each operation time, while other moves go on.
func (h *history) churnNodes() {
	for i := range 3 {
		h.after(h.operations(2*i), h.addNode)
		h.after(h.operations(2*i+1), h.removeNode)
	}
}
