package main

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"google.golang.org/api/compute/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kubefake "k8s.io/client-go/kubernetes/fake"
	kubetesting "k8s.io/client-go/testing"

	"github.com/holdfast-lb/holdfast/fake"
)

const (
	projectURL      = "https://www.googleapis.com/compute/v1/projects/acme/"
	controllerEmail = "ccm@acme.iam.gserviceaccount.com"
	usualCommand    = "command: [/usr/local/bin/cloud-controller-manager], "
	usualFlags      = "--cloud-provider=gce, --cloud-config=/etc/gce.conf"
)

// A patient is a cluster on GCE in which all is well, until a test changes it.
type patient struct {
	*project

	t *testing.T
	// container is that of the controller's pod, in YAML. It is empty for no pod.
	container string
	settings  []string
	args      []string
	forbidden []string
	// notInRole is a resource that the controller may not use.
	notInRole string
}

func newPatient(t *testing.T, opts fake.Options) *patient {
	p := &patient{project: newProject(t, opts), t: t, settings: []string{"node-tags = node"}}
	p.flags()
	p.actAs(controllerEmail)
	p.editVM("node-0", func(vm *compute.Instance) {
		vm.ServiceAccounts = []*compute.ServiceAccount{{Email: controllerEmail, Scopes: []string{compute.ComputeScope}}}
	})
	return p
}

func (p *patient) flags(flags ...string) {
	p.container = usualCommand + "args: [" + usualFlags + ", " + strings.Join(flags, ", ") + "]"
}

func (p *patient) useCredentials(text string) {
	p.t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", writeFile(p.t, p.t.TempDir(), "credentials.json", text))
}

func (p *patient) actAs(email string) {
	p.useCredentials(fmt.Sprintf(`{"type": "impersonated_service_account", "source_credentials": %s,
		"service_account_impersonation_url": "%s/serviceAccounts/%s:generateAccessToken"}`,
		p.userCredentials(), p.url, email))
}

func (p *patient) load(state fake.State) {
	if err := p.Load(state); err != nil {
		p.t.Fatal(err)
	}
}

func (p *patient) editVM(name string, edit func(*compute.Instance)) {
	vms := slices.DeleteFunc(p.Dump().Instances, func(vm *compute.Instance) bool { return vm.Name != name })
	edit(vms[0])
	p.load(fake.State{Instances: vms})
}

func (p *patient) addService(name, annotations, spec string) {
	p.objects = append(p.objects, object[v1.Service](p.t, fmt.Sprintf(
		"{metadata: {namespace: default, name: %s, uid: %02d111111-1111-1111-1111-111111111111, annotations: {%s}}, "+
			"spec: {type: LoadBalancer, ports: [{port: 80}], %s}}", name, len(p.objects), annotations, spec)))
}

func (p *patient) addInternalService() {
	p.addService("inside", "networking.gke.io/load-balancer-type: Internal", "")
}

// balance puts node-0 in an instance group of another load balancer. The arguments are the scopes of the two.
func (p *patient) balance(groupScope, serviceScope string) {
	group := projectURL + groupScope + "/instanceGroups/api-masters"
	p.load(fake.State{
		InstanceGroups: []*compute.InstanceGroup{{SelfLink: group}},
		GroupMembers:   map[string][]string{group: {projectURL + "zones/" + testZone + "/instances/node-0"}},
		BackendServices: []*compute.BackendService{
			{
				SelfLink: projectURL + serviceScope + "/backendServices/api",
				Backends: []*compute.Backend{{Group: group}},
			},
		},
	})
}

func (p *patient) deny(methods ...string) {
	p.Intercept(func(call fake.Call) *fake.Fault {
		if slices.Contains(methods, call.Method) {
			return &fake.Fault{Status: http.StatusForbidden, Reason: "forbidden"}
		}
		return nil
	})
}

func (p *patient) client() *kubefake.Clientset {
	objects := p.objects
	if p.container != "" {
		objects = append(objects, pod(p.t, "ccm", p.container))
	}
	client := doctorsClient(objects...)
	client.PrependReactor("create", "subjectaccessreviews", func(a kubetesting.Action) (bool, runtime.Object, error) {
		create, _ := a.(kubetesting.CreateAction)
		review, _ := create.GetObject().(*authorizationv1.SubjectAccessReview)
		return review.Spec.ResourceAttributes.Resource == p.notInRole, review, nil
	})
	forbid(client, p.forbidden...)
	return client
}

type doctorsCase struct {
	cloud  fake.Options
	change func(*patient)
	want   findings
}

func examine(t *testing.T, cases map[string]doctorsCase) {
	for name, test := range cases {
		t.Run(name, func(t *testing.T) {
			p := newPatient(t, test.cloud)
			test.change(p)
			wantFindings(t, p.client(), test.want, append([]string{p.config(t, p.settings...)}, p.args...)...)
			if i := slices.IndexFunc(p.Calls(), func(call fake.Call) bool { return call.Kind == fake.Write }); i >= 0 {
				t.Errorf("doctor did %v", p.Calls()[i])
			}
		})
	}
}

// withoutProject adds the checks that cannot run without the cluster's place in GCE.
func withoutProject(want findings) findings {
	for _, name := range []string{"quotas", "nodes", "groups", "subnets", "services"} {
		want[name] = []string{"notChecked", "see the check configuration"}
	}
	return want
}

func TestDoctorChecksTheController(t *testing.T) {
	examine(t, map[string]doctorsCase{
		"all is well": {change: func(p *patient) {
			p.addService("web", "", "")
			p.addInternalService()
			p.flags("-v", "'2'", "--leader_elect", "--allocate-node-cidrs", "--cluster-cidr", "10.0.0.0/16",
				"--controllers", "'-route,*'")
		}},
		"every bad flag at once": {
			change: func(p *patient) {
				p.flags("--logtostderr", "--secure-port=many", "--enable-gke-tenant-controller", "--drift-interval=-1s",
					"--allocate-node-cidrs", "--cidr-allocator-type=IPAMFromCloud", "--concurrent-service-syncs=0",
					"--feature-gates=Gone=true", "stray")
			},
			want: findings{"flags": {
				"problem", "unknown flag: --logtostderr", `"many"`, "tenant-controller needs the upstream provider",
				"must not be negative", "IPAMFromCloud needs", "must be at least 1", "Gone is ignored", `["stray"]`,
				"--controllers=*,-service",
			}},
		},
		"an unknown controller": {
			change: func(p *patient) { p.flags("'--controllers=*,-nodeipam,disks'") },
			want:   findings{"flags": {"problem", `"disks" is not in the list of known controllers`}},
		},
		"a flag without effect": {
			change: func(p *patient) { p.flags("--enable-l4-ilb-fine-grained-lock") },
			want:   findings{"flags": {"warning", "is ignored"}},
		},
		"started by a shell": {
			change: func(p *patient) {
				p.container = `env: [{name: NAME, value: prod}], command: [/bin/bash, -c, "#!/bin/bash\n` +
					`if [[ -f /env ]]; then source /env; fi\nexec /bin/gcp-cloud-controller-manager \\\n` +
					`--cloud-provider=gce --cluster-name=$(NAME) '--controllers=*,-nodeipam' --v=$LEVEL --old\n"]`
			},
			want: findings{"flags": {
				"problem", "the pod starts /bin/bash", "--v=$LEVEL has a value that only", "unknown flag: --old",
			}},
		},
		"started by a wrapper": {
			change: func(p *patient) {
				p.container = "command: [/go-runner, --log-file=/log, /cloud-controller-manager, " + usualFlags + "]"
			},
			want: findings{"flags": {"problem", "[{problem the pod starts /go-runner", "the flags as args}]"}},
		},
		"beside other programs": {
			change: func(p *patient) {
				p.objects = append(p.objects,
					pod(p.t, "autoscaler", "command: [./cluster-autoscaler, --cloud-provider=gce, --nodes=1]"),
					pod(p.t, "second", "args: [--cloud-provider, gce]"))
			},
			want: findings{"flags": {"warning", "of pod kube-system/ccm", "those of pod kube-system/second"}},
		},
		"only a class, with every controller": {
			change: func(p *patient) { p.settings = append(p.settings, "serve-without-class = false") },
			want:   findings{"configuration": {"warning", "--controllers=service"}},
		},
		"a second allocator of pod CIDRs": {
			change: func(p *patient) {
				p.flags("--allocate-node-cidrs", "--cluster-cidr=10.0.0.0/16")
				const manager = "command: [kube-controller-manager, --allocate-node-cidrs=true"
				p.objects = append(p.objects, pod(p.t, "a", manager+", '--controllers=*,-nodeipam']"),
					pod(p.t, "b", manager+"]"))
			},
			want: findings{"flags": {"warning", "pod kube-system/b hands out pod CIDRs too"}},
		},
		"OpenShift, with files that only root reads": {
			change: func(p *patient) {
				ccm := pod(p.t, "ccm",
					"command: [/bin/bash, -c, 'ccm --cloud-provider=gce --cloud-config=/etc/gce.conf'], "+
						"env: [{name: GOOGLE_APPLICATION_CREDENTIALS, value: /etc/key/key.json}], "+
						"volumeMounts: [{name: key, mountPath: /etc/key}, {name: etc, mountPath: /etc}]",
					"volumes: [{name: etc, hostPath: {path: /etc}}, {name: key, secret: {defaultMode: 0400}}]")
				ccm.Namespace = "openshift-cloud-controller-manager"
				p.container, p.objects = "", append(p.objects, ccm)
			},
			want: findings{
				"flags": {
					"problem", "a Deployment of its own", "/etc/gce.conf is a file of the node",
					"only root can read /etc/key/key.json",
				},
				"configuration": {"problem", "set token-url = nil"}, "permissions": {"warning"},
			},
		},
		"no pod": {
			change: func(p *patient) { p.container = "" },
			want: findings{
				"flags": {"notChecked", "after --"}, "roles": {"notChecked"},
				"permissions": {"warning", "whether the controller runs as " + controllerEmail},
			},
		},
		"flags by hand": {
			change: func(p *patient) { p.container, p.args = "", []string{"--", "--cloud-provider=gce", "--old"} },
			want: findings{
				"flags": {"problem", "--old"}, "roles": {"notChecked", "--controller-user"}, "permissions": {"warning"},
			},
		},
		"access reviews are forbidden": {
			change: func(p *patient) { p.forbidden = []string{"subjectaccessreviews"} },
			want:   findings{"roles": {"notChecked", "is forbidden"}},
		},
		"a bad gce.conf": {
			change: func(p *patient) { p.settings = []string{"local-zone = here", "node-tags = a_b"} },
			want: withoutProject(findings{
				"configuration": {"problem", `"here" is not a zone`, `"a_b"`}, "permissions": {"notChecked"},
			}),
		},
		"no gce.conf": {
			change: func(p *patient) { p.args = []string{"--cloud-config=", "--cloud-provider=gce"} },
			want: withoutProject(findings{
				"configuration": {"notChecked", "/etc/gce.conf in pod kube-system/ccm"}, "permissions": {"notChecked"},
			}),
		},
		"an unknown key, under kops": {
			change: func(p *patient) {
				p.settings = append(p.settings, "colour = red")
				p.objects[0] = object[v1.Node](p.t,
					"{metadata: {name: node-0, labels: {kops.k8s.io/instancegroup: a}}, "+
						"spec: {providerID: 'gce://acme/us-central1-a/node-0'}}")
			},
			want: findings{"configuration": {"warning", "colour", "kops delete cluster"}},
		},
	})
}

func TestDoctorChecksPermissions(t *testing.T) {
	examine(t, map[string]doctorsCase{
		"a role that gets but does not list": {
			change: func(p *patient) {
				p.DenyPermissions("acme", "compute.targetPools.list", "compute.forwardingRules.setTarget")
				p.deny("targetPools.list")
			},
			want: findings{
				"permissions": {
					"problem", "tested as " + controllerEmail,
					"does not grant compute.forwardingRules.setTarget, compute.targetPools.list",
				},
				"services": {"notChecked", "targetPools.list"}, "quotas": {"notChecked"},
			},
		},
		"permissions that are not used": {change: func(p *patient) {
			p.settings = append(p.settings, "firewall-rules-management = Disabled")
			p.DenyPermissions("acme", "compute.routes.create", "compute.firewalls.list",
				"compute.networks.updatePolicy", "compute.addresses.setLabels")
		}},
		"an address that is to be kept": {
			change: func(p *patient) {
				p.addService("web", "holdfast-lb.io/keep-address: 'true'", "")
				p.DenyPermissions("acme", "compute.addresses.setLabels")
			},
			want: findings{"permissions": {"problem", "compute.addresses.setLabels"}},
		},
		"routes": {
			change: func(p *patient) {
				p.flags("--cluster-cidr=10.0.0.0/16")
				p.DenyPermissions("acme", "compute.routes.create")
			},
			want: findings{"permissions": {"problem", "compute.routes.create"}},
		},
		"Shared VPC": {
			cloud: fake.Options{NetworkProject: "host"},
			change: func(p *patient) {
				p.settings = append(p.settings, "network-project-id = host")
				p.DenyPermissions("acme", "compute.firewalls.delete", "compute.globalOperations.list")
				p.DenyPermissions("host", "compute.firewalls.create", "compute.targetPools.create")
			},
			want: findings{"permissions": {
				"warning", "host does not grant compute.firewalls.create: the host project's administrator",
				"acme does not grant compute.globalOperations.list: a Service",
			}},
		},
		"a person's credentials": {
			change: func(p *patient) { p.useCredentials(p.userCredentials()) },
			want: findings{"permissions": {
				"notChecked", "not a service account", "--impersonate-service-account=" + controllerEmail,
			}},
		},
		"another service account": {
			change: func(p *patient) {
				p.actAs("ci@acme.iam.gserviceaccount.com")
				p.DenyPermissions("acme", "compute.targetPools.create")
			},
			want: findings{"permissions": {"notChecked", "tested as ci@", "the tested identity lacks"}},
		},
		"a VM with a read-only scope": {
			change: func(p *patient) {
				p.editVM("node-0", func(vm *compute.Instance) {
					vm.ServiceAccounts[0].Scopes = []string{compute.ComputeReadonlyScope}
				})
			},
			want: findings{"permissions": {"problem", "access scope"}},
		},
		"Resource Manager is off": {
			change: func(p *patient) { p.deny("projects.testIamPermissions") },
			want:   findings{"permissions": {"notChecked", "enable cloudresourcemanager.googleapis.com"}},
		},
		"no credentials": {
			change: func(p *patient) { p.useCredentials("") },
			want: withoutProject(findings{
				"configuration": {"notChecked", "application-default login"}, "permissions": {"notChecked"},
			}),
		},
	})
}

func TestDoctorChecksTheProject(t *testing.T) {
	const zone, region = "zones/" + testZone, "regions/us-central1"
	examine(t, map[string]doctorsCase{
		"quotas": {
			cloud: fake.Options{Quotas: map[fake.Quota]int{
				fake.QuotaTargetPools: 1, fake.QuotaAddresses: 0, fake.QuotaFirewalls: 3, fake.QuotaForwardingRules: 3,
			}},
			change: func(p *patient) {
				p.addService("one", "", "")
				p.addService("two", "", "")
			},
			want: findings{"quotas": {
				"problem", "TARGET_POOLS of project acme has 0 of 1 in use and the first start needs 2 more, so that",
				"warning quota STATIC_ADDRESSES of region us-central1",
				"FIREWALLS of project acme has 0 of 3 in use and the first start needs 3 more, so a new Service may",
			}},
		},
		"VMs and tags": {
			change: func(p *patient) {
				p.addNode("untagged", "other")
				p.objects = append(p.objects, nodeOf("gone"))
			},
			want: findings{"nodes": {"problem", "no traffic would go to node gone", "admit traffic to node untagged"}},
		},
		"tags from the VMs' names": {
			change: func(p *patient) {
				p.settings = nil
				p.addNode("worker-1", "node")
			},
			want: findings{"nodes": {"problem", "the VM's name on node worker-1"}},
		},
		"the VMs cannot be listed": {
			change: func(p *patient) { p.deny("instances.list") },
			want:   findings{"nodes": {"notChecked"}, "groups": {"notChecked"}, "subnets": {"notChecked"}},
		},
		"a node in another balancer's group": {
			change: func(p *patient) {
				p.addInternalService()
				p.balance(zone, region)
			},
			want: findings{"groups": {"problem", "node node-0", "api-masters", "external-instance-groups-prefix"}},
		},
		"that group is named in gce.conf": {change: func(p *patient) {
			p.addInternalService()
			p.balance(zone, region)
			p.settings = append(p.settings, "external-instance-groups-prefix = api-")
		}},
		"a proxy's regional group, and no internal Service": {
			change: func(p *patient) { p.balance(region, "global") },
			want: findings{
				"groups": {"warning", "backend service api has instance group api-masters of us-central1"},
			},
		},
		"two subnetworks in a zone, and none of that name": {
			change: func(p *patient) {
				p.addInternalService()
				p.addNode("node-1", "node")
				p.editVM("node-1", func(vm *compute.Instance) {
					vm.NetworkInterfaces[0].Subnetwork = projectURL + region + "/subnetworks/other"
				})
				p.settings = append(p.settings, "subnetwork-name = missing")
			},
			want: findings{"subnets": {"problem", "2 subnetworks (default, other)", "missing, which does not exist"}},
		},
		"the wrong network": {
			change: func(p *patient) {
				p.load(fake.State{Networks: []*compute.Network{{SelfLink: projectURL + "global/networks/wrong"}}})
				p.settings = append(p.settings, "network-name = wrong")
			},
			want: findings{"subnets": {"problem", "would not apply to node node-0, in network default"}},
		},
		"no such network": {
			change: func(p *patient) { p.settings = append(p.settings, "network-name = missing") },
			want:   withoutProject(findings{"configuration": {"problem", "network-name"}}),
		},
		"Services": {
			change: func(p *patient) {
				p.addService("six", "", "ipFamilies: [IPv6]")
				p.addService("theirs", "cloud.google.com/l4-rbs: enabled", "")
			},
			want: findings{
				"services": {"problem", "Service default/six would be refused", "left to ingress-gce"},
				"nodes":    {"problem", "IPv6"},
			},
		},
	})
}
