package main

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// A site is the objects of a bare-metal cluster, by a name that lets a test replace them.
type site map[string]runtime.Object

func director(t *testing.T, name, address, kernel string) *v1.Node {
	t.Helper()
	return object[v1.Node](t, fmt.Sprintf(`
metadata: {name: %s, labels: {holdfast-lb.io/director: "true"}}
status:
  addresses: [{address: %s}]
  conditions: [{type: Ready, status: "True"}]
  nodeInfo: {kernelVersion: "%s"}`, name, address, kernel))
}

func agentLease(t *testing.T, node, status string) *coordinationv1.Lease {
	t.Helper()
	return object[coordinationv1.Lease](t, fmt.Sprintf(`
metadata: {name: %s, labels: {holdfast-lb.io/director: "true"}, annotations: {holdfast-lb.io/status: '%s'}}
spec: {leaseDurationSeconds: 3600, renewTime: %q}`,
		node, status, time.Now().UTC().Format("2006-01-02T15:04:05.000000Z")))
}

func proxyConfig(t *testing.T, text string) *v1.ConfigMap {
	t.Helper()
	return object[v1.ConfigMap](t,
		fmt.Sprintf("{metadata: {namespace: kube-system, name: kube-proxy}, data: {config.conf: %q}}", text))
}

// soundSite has two directors with agents, and kube-proxy as kubeadm installs it.
func soundSite(t *testing.T) site {
	t.Helper()
	return site{
		"a": director(t, "a", "192.0.2.1", "6.1.0-18-amd64"), "a's lease": agentLease(t, "a", "{}"),
		"b": director(t, "b", "192.0.2.2", "6.12.4+"), "b's lease": agentLease(t, "b", "{}"),
		"proxy": pod(t, "kube-proxy-1",
			"command: [/usr/local/bin/kube-proxy, --config=/var/lib/kube-proxy/config.conf], "+
				"volumeMounts: [{name: v, mountPath: /var/lib/kube-proxy}]",
			"volumes: [{name: v, configMap: {name: kube-proxy}}]"),
		"proxy's file": proxyConfig(t, `mode: ""`),
	}
}

func TestDoctorOnBareMetal(t *testing.T) {
	podRange, notReady := director(t, "b", "192.0.2.2", "6.1.0"), director(t, "b", "192.0.2.2", "6.1.0")
	podRange.Spec.PodCIDRs, notReady.Status.Conditions = []string{"192.0.2.0/24"}, nil
	metalLB := pod(t, "speaker", "image: quay.io/metallb/speaker")
	for name, test := range map[string]struct {
		changes site
		file    string
		want    findings
	}{
		"all is well": {},
		"IPVS mode": {
			changes: site{"proxy's file": proxyConfig(t, "{mode: ipvs, ipvs: {excludeCIDRs: [192.0.2.10/31]}}")},
			want:    findings{"kube-proxy": {"problem", "mode ipvs", "add 192.0.2.12/31 to its ipvs.excludeCIDRs"}},
		},
		"IPVS mode with the pools excluded": {
			changes: site{"proxy's file": proxyConfig(t, "{mode: ipvs, ipvs: {excludeCIDRs: [192.0.2.0/24]}}")},
		},
		"IPVS mode beside the data plane nftables": {
			changes: site{"proxy's file": proxyConfig(t, "{mode: ipvs}"), "b's lease": nil},
			file:    "traffic: {dataPlane: nftables}",
			want:    findings{"kube-proxy": {"warning", "policy Local"}, "kernels": {"notChecked", "--all nf_tables"}},
		},
		"IPVS mode by a flag in a script": {
			changes: site{"proxy": pod(t, "p", "command: [sh, -c, 'exec kube-proxy --proxy-mode ipvs >log 2>&1']")},
			want:    findings{"kube-proxy": {"problem", "add 192.0.2.10/31, 192.0.2.12/31"}},
		},
		"kube-proxy's file is on the host": {
			changes: site{"proxy": pod(t, "p", "command: [kube-proxy, --config=/etc/proxy.yaml]")},
			want:    findings{"kube-proxy": {"notChecked", "not from a ConfigMap"}},
		},
		"other balancers": {
			changes: site{
				"1": metalLB, "2": pod(t, "svclb", "image: rancher/klipper-lb"),
				"3": pod(t, "vip", "image: ghcr.io/kube-vip/kube-vip, env: [{name: svc_enable, value: 'true'}]"),
				"4": object[v1.Service](t, "{metadata: {name: web, namespace: shop}, "+
					"status: {conditions: [{type: cilium.io/IPAMRequestSatisfied, status: 'True'}]}}"),
			},
			want: findings{"balancers": {
				"problem", "MetalLB runs in pod kube-system/speaker, and would fight", "--disable=servicelb",
				"svc_enable to false", "serves Service shop/web",
			}},
		},
		"kube-vip for the API server alone": {changes: site{"1": pod(t, "vip", "image: ghcr.io/kube-vip/kube-vip")}},
		"MetalLB with a class": {
			changes: site{"1": pod(t, "speaker", "image: quay.io/metallb/speaker, args: [--lb-class=metallb]")},
			want:    findings{"balancers": {"warning", "keep its addresses out"}},
		},
		"beside MetalLB": {
			changes: site{"1": metalLB}, file: "services: {withoutClass: false}",
			want: findings{"balancers": {"warning"}},
		},
		"every problem at once": {
			changes: site{"a": director(t, "a", "192.0.2.11", "4.19.0-27-amd64"), "b": podRange, "1": metalLB},
			want: findings{
				"balancers": {"problem"}, "kernels": {"problem", "a has Linux 4.19.0-27-amd64", "needs 5.2"},
				"pools": {"problem", "address of node a at 192.0.2.11", "pod CIDR of node b with 192.0.2.0/24"},
			},
		},
		"a director's kubelet reports a VIP": {
			changes: site{
				"a":         director(t, "a", "192.0.2.10", "6.1.0"),
				"a's lease": agentLease(t, "a", `{"instances": [{"state": "MASTER", "vips": ["192.0.2.10"]}]}`),
			},
		},
		"no director": {
			changes: site{"a": nil, "b": nil, "a's lease": nil, "b's lease": nil},
			want:    findings{"directors": {"problem", "no node is a director"}, "kernels": {"notChecked"}},
		},
		"one director, before the install": {
			changes: site{"b": nil, "a's lease": nil, "b's lease": nil}, file: "traffic: {scheduler: rr}",
			want: findings{"directors": {"warning", "nowhere to fail over"}, "kernels": {"notChecked", "ip_vs_rr"}},
		},
		"a director that is not ready, and not a peer": {
			changes: site{"b": notReady}, file: "vrrp: {unicastPeers: [192.0.2.1, 192.0.2.3]}",
			want: findings{"directors": {"problem", "b is not ready", "director b reports is in vrrp.unicastPeers"}},
		},
		"older kernels": {
			changes: site{
				"a": director(t, "a", "192.0.2.1", "5.15.0-91-generic"),
				"b": director(t, "b", "192.0.2.2", "4.18.0-553.el8_10.x86_64"),
			},
			want: findings{"kernels": {"warning", "announce all VIPs", "backports"}},
		},
		"a bad file": {
			file: "vrrp: {routerID: 0}\ntrafficc: {}",
			want: findings{"configuration": {"problem", "routerID", "trafficc"}, "pools": {"notChecked"}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			objects := soundSite(t)
			maps.Copy(objects, test.changes)
			maps.DeleteFunc(objects, func(_ string, object runtime.Object) bool { return object == nil })
			wantFindings(t, doctorsClient(slices.Collect(maps.Values(objects))...), test.want,
				"--cloud-config="+writeFile(t, t.TempDir(), "holdfast.yaml", publicPool+test.file))
		})
	}
}

func TestDoctorOnBareMetalWithLittleAccess(t *testing.T) {
	client := doctorsClient(slices.Collect(maps.Values(soundSite(t)))...)
	forbid(client, "pods", "leases")
	setVersion(client, "v1.29.3")
	wantFindings(t, client, findings{
		"configuration": {"notChecked"}, "pools": {"notChecked"}, "kernels": {"notChecked"},
		"balancers": {"notChecked", "pods is forbidden"}, "directors": {"notChecked", "leases is forbidden"},
		"kube-proxy": {"problem", "pods is forbidden", "v1.29.3 drops ipMode"},
	}, "--cloud-provider=metal")
}
