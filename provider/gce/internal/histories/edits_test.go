package histories

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func allPorts() []port {
	return []port{
		{"TCP", 22}, {"TCP", 53}, {"TCP", 80}, {"TCP", 81}, {"TCP", 100}, {"TCP", 443}, {"TCP", 8080},
		{"UDP", 53}, {"UDP", 443},
	}
}

// drawEdit returns a change of one setting. Run it under the lock.
func (h *history) drawEdit() func(*v1.Service) {
	affinity := func(s *v1.Service) {
		s.Spec.SessionAffinity = v1.ServiceAffinityClientIP
		if h.oneIn(3) {
			s.Spec.SessionAffinity = v1.ServiceAffinityNone
		}
	}
	if !h.settings.onlyClassic && h.oneIn(3) {
		return pick(h, flipBackend, flipBackend, h.editFamilies, h.editFamilies, h.editPolicy, h.editSettings)
	}
	return pick(h,
		func(s *v1.Service) { setPorts(s, h.drawPorts()...) },
		func(s *v1.Service) { setPorts(s, append(wishOf(s).ports, pick(h, allPorts()...))...) },
		func(s *v1.Service) { s.Spec.LoadBalancerSourceRanges = h.drawSources() },
		affinity,
		affinity,
		h.editPolicy,
		h.drawRelocation(),
		h.drawRelocation(),
		h.drawRelocation(),
		h.drawAnnotation(keyGlobal, "", "true"),
		h.drawAnnotation(keyShare, "", "true"),
		h.drawAnnotation(keyInterruptions, "", "never", "allowed"),
	)
}

// drawRelocation returns a change that may call for another IP.
func (h *history) drawRelocation() func(*v1.Service) {
	flipScheme := func(s *v1.Service) {
		annotate(s, keyType, map[string]string{"": "Internal"}[s.Annotations[keyType]])
	}
	return pick(h,
		flipScheme,
		flipScheme,
		h.editIP,
		h.editIP,
		h.drawAnnotation(keyTier, "", "Standard", "Premium"),
		h.drawAnnotation(keySubnet, "", "other"),
	)
}

func (h *history) drawAnnotation(key string, values ...string) func(*v1.Service) {
	return func(s *v1.Service) { annotate(s, key, pick(h, values...)) }
}

func (h *history) editIP(s *v1.Service) {
	ips := []string{"", "", usersExternalIP}
	if wishOf(s).internal {
		ips = []string{"", "", usersInternalIP, freeInternalIP}
	}
	for _, other := range h.liveServices() {
		ips = append(ips, publishedIP(other))
	}
	s.Spec.LoadBalancerIP = pick(h, ips...)
}

func (h *history) editPolicy(s *v1.Service) {
	s.Spec.ExternalTrafficPolicy, s.Spec.HealthCheckNodePort = v1.ServiceExternalTrafficPolicyCluster, 0
	if !h.oneIn(3) {
		s.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal
		s.Spec.HealthCheckNodePort = 30000 + 10*int32(s.Name[0]) + h.dice.Int32N(2)
	}
}

func (h *history) drawPorts() []port {
	ports := allPorts()
	h.dice.Shuffle(len(ports), func(i, j int) { ports[i], ports[j] = ports[j], ports[i] })
	return ports[:pick(h, 1, 1, 2, 2, 3, 8)]
}

func (h *history) drawSources() []string {
	return pick(h, nil, []string{"192.0.2.0/24"}, []string{"198.51.100.0/24"},
		[]string{"192.0.2.0/24", "198.51.100.0/24"}, []string{"192.0.2.0/24", ipv6Clients})
}

func setPorts(s *v1.Service, ports ...port) {
	s.Spec.Ports = nil
	for _, p := range ports {
		s.Spec.Ports = append(s.Spec.Ports, v1.ServicePort{
			Name: fmt.Sprint("p", p.number, p.protocol), Protocol: v1.Protocol(p.protocol), Port: int32(p.number),
		})
	}
	dropRepeatedPorts(s)
}

func dropRepeatedPorts(s *v1.Service) {
	seen := map[string]bool{}
	s.Spec.Ports = slices.DeleteFunc(s.Spec.Ports, func(p v1.ServicePort) bool {
		repeated := seen[p.Name]
		seen[p.Name] = true
		return repeated
	})
}

// annotate sets an annotation, or removes it for "".
func annotate(s *v1.Service, key, value string) {
	delete(s.Annotations, key)
	if value != "" {
		metav1.SetMetaDataAnnotation(&s.ObjectMeta, key, value)
	}
}
