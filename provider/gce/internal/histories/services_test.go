package histories

import (
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// The moves in this file are what users do to Services.

func serviceNames() []string { return []string{"a", "b", "c", "d"} }

// liveServices returns those that exist and are not being deleted, by name.
func (h *history) liveServices() []*v1.Service {
	var live []*v1.Service
	for _, name := range slices.Sorted(maps.Keys(h.api.services)) {
		if service := h.api.services[name]; service.DeletionTimestamp == nil {
			live = append(live, service)
		}
	}
	return live
}

// pickService favours the one that was last edited, whose plan may still run. It may create one.
func (h *history) pickService() string {
	if h.lastEdited == "" || h.oneIn(2) {
		h.lastEdited = pick(h, serviceNames()...)
	}
	h.move(func() {
		if h.api.services[h.lastEdited] == nil {
			h.createService(h.lastEdited)
		}
	})
	return h.lastEdited
}

func (h *history) newUID() types.UID {
	h.serial++
	return types.UID(fmt.Sprintf("%08d-2222-3333-4444-555555555556", h.serial))
}

func (h *history) createService(name string) {
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "default", Name: name, UID: h.newUID(), CreationTimestamp: metav1.Now().Rfc3339Copy(),
		},
		Spec: v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, IPFamilies: []v1.IPFamily{v1.IPv4Protocol}},
	}
	setPorts(service, pick(h, allPorts()...))
	annotate(service, keyType, pick(h, "", "", "Internal"))
	if !h.settings.onlyClassic {
		pick(h, func(*v1.Service) {}, flipBackend, h.editFamilies)(service)
	}
	for range h.dice.IntN(3) {
		h.drawEdit()(service)
	}
	completeEdit(service, service)
	h.newRecord(service)
	h.api.storeService(service)
}

// update changes a Service, if it exists. It needs the lock.
func (h *history) update(name string, change func(*v1.Service)) {
	old := h.api.services[name]
	if old == nil {
		return
	}
	next := old.DeepCopy()
	change(next)
	completeEdit(old, next)
	h.api.storeService(next)
	if rec := h.recordOf(old.UID); !rec.wish().wanted && len(next.Finalizers) == 0 {
		// A controller that is only starting may not have listed it yet.
		unseen := time.Now().Before(h.leaderAt.Add(time.Second))
		rec.unguarded, rec.mayBeOrphan = true, rec.mayBeOrphan || unseen
	}
}

func (h *history) edit(name string, change func(*v1.Service)) {
	h.move(func() { h.update(name, change) })
}

func (h *history) editService() {
	h.edit(h.pickService(), func(s *v1.Service) {
		s.Spec.Type = v1.ServiceTypeLoadBalancer
		for range pick(h, 1, 1, 2, 3) {
			h.drawEdit()(s)
		}
	})
}

func (h *history) editAndUndo() {
	name := h.pickService()
	var before *v1.Service
	h.edit(name, func(s *v1.Service) {
		before = s.DeepCopy()
		pick(h, h.drawEdit(), h.drawRelocation())(s)
	})
	h.sleep(h.upTo(h.operations(pick(h, 1, 4, 8))))
	h.edit(name, func(s *v1.Service) { s.Spec, s.Annotations = before.Spec, before.Annotations })
}

// mistypeIP makes an edit of which only a part can be granted.
func (h *history) mistypeIP() {
	h.edit(h.pickService(), func(s *v1.Service) {
		s.Spec.LoadBalancerIP = pick(h, "198.18.0.1", "198.18.0.1", "127.64.0.300")
		s.Spec.LoadBalancerSourceRanges = h.drawSources()
	})
}

func (h *history) shareIP() { h.pairUp() }

// pairUp puts one Service on another's IP, with ports of its own.
func (h *history) pairUp() (host, guest string) {
	host, guest = h.pickService(), pick(h, serviceNames()...)
	h.move(func() {
		first := h.api.services[host]
		ip := publishedIP(first)
		if ip == "" || host == guest {
			return
		}
		if h.api.services[guest] == nil {
			h.createService(guest)
		}
		count := pick(h, 1, 2)
		h.update(host, func(s *v1.Service) {
			s.Spec.LoadBalancerIP = pick(h, ip, ip, "")
			setPorts(s, []port{{"TCP", 80}, {"TCP", 81}}[:count]...)
		})
		h.update(guest, func(s *v1.Service) {
			s.Spec.LoadBalancerIP = ip
			setPorts(s, []port{{"TCP", 443}, {"TCP", 8080}}[:count]...)
			for _, key := range []string{keyType, keyTier, keySubnet} {
				annotate(s, key, first.Annotations[key])
			}
		})
	})
	return host, guest
}

// swapPorts lets two Services on one IP trade a port.
func (h *history) swapPorts() {
	host, guest := h.pairUp()
	h.sleep(h.upTo(h.operations(30)))
	var given v1.ServicePort
	h.edit(host, func(s *v1.Service) {
		if other := h.api.services[guest]; other != nil {
			given, s.Spec.Ports[0] = s.Spec.Ports[0], other.Spec.Ports[0]
			dropRepeatedPorts(s)
		}
	})
	h.sleep(h.upTo(pick(h, time.Millisecond, h.operations(4))))
	h.edit(guest, func(s *v1.Service) {
		if given.Port != 0 {
			s.Spec.Ports[0] = given
			dropRepeatedPorts(s)
		}
	})
	h.maybeCheck()
}

// maybeCheck often looks at what a move has led to, before later moves hide it.
func (h *history) maybeCheck() {
	if h.oneIn(2) {
		h.checkBystanders()
	}
}

func markDeleted(s *v1.Service) {
	if s.DeletionTimestamp == nil {
		s.DeletionTimestamp = new(metav1.Now().Rfc3339Copy())
	}
}

func (h *history) deleteService() { h.edit(h.pickService(), markDeleted) }

func (h *history) deleteEverything() {
	h.move(func() {
		for _, service := range h.liveServices() {
			h.update(service.Name, markDeleted)
		}
	})
}

func (h *history) flipType() {
	name := h.pickService()
	h.edit(name, func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeClusterIP })
	if h.oneIn(4) {
		return
	}
	h.sleep(h.upTo(h.operations(5)))
	h.edit(name, func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeLoadBalancer })
	h.maybeDelete(name)
}

// dropFinalizer does what kubectl replace does.
func (h *history) dropFinalizer() {
	name := h.pickService()
	h.edit(name, func(s *v1.Service) {
		h.logf("%s loses its finalizer", name)
		s.Finalizers = nil
	})
	h.maybeDelete(name)
}

func (h *history) maybeDelete(name string) {
	if h.oneIn(2) {
		h.sleep(h.upTo(pick(h, time.Millisecond, h.operations(5))))
		h.edit(name, markDeleted)
	}
}

// restoreService replaces a Service with a copy from a backup, often while no controller runs.
func (h *history) restoreService() {
	name := h.pickService()
	if h.oneIn(2) {
		h.crash()
	}
	h.move(func() {
		old := h.api.services[name]
		if ip := publishedIP(old); ip != "" && old.DeletionTimestamp == nil {
			h.restore(old, ip)
		}
	})
	h.maybeCheck()
}

func (h *history) restore(old *v1.Service, ip string) {
	next := old.DeepCopy()
	next.UID, next.CreationTimestamp, next.Finalizers = h.newUID(), metav1.Now().Rfc3339Copy(), nil
	next.Spec.LoadBalancerIP, next.Status = "", v1.ServiceStatus{}
	predecessor, rec := h.recordOf(old.UID), h.newRecord(next)
	// The name never stops asking for a balancer, so a lagging cache is no excuse for losing the IP.
	rec.wishes = slices.Clone(predecessor.wishes)
	current := *rec.wish()
	rec.wishes[len(rec.wishes)-1] = &current

	how := pick(h, "spec", "status", "neither")
	switch address := h.view.addressOn(ip); {
	case how == "spec":
		next.Spec.LoadBalancerIP = ip
	case how == "status":
		next.Status.LoadBalancer = old.Status.LoadBalancer
	case address != nil && predecessor.owns(address.Name) && !predecessor.edited:
		rec.previousIP = ip
	}
	h.logf("%s is restored as %s, with %s in %s", predecessor, rec, ip, how)
	h.update(old.Name, func(s *v1.Service) {
		s.Finalizers = nil
		markDeleted(s)
	})
	h.api.storeService(next)
	rec.edited = true
}
