package e2e

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
)

// A real API server answers the access reviews here. cmd/holdfast tests the other checks.
func TestDoctorChecksRoles(t *testing.T) {
	r := newRig(t, gce.Options{Nodes: 1, ServiceAccounts: true})
	l := newLaptop(t, r)
	const manager, doctor = "cloud-controller-manager", "doctor --skip permissions "
	_, err := r.Client.CoreV1().Pods(metav1.NamespaceSystem).Create(t.Context(), &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "ccm"},
		Spec: v1.PodSpec{ServiceAccountName: manager, Containers: []v1.Container{{
			Name: "ccm", Image: "upstream", Args: []string{
				"--cloud-provider=gce", "--use-service-account-credentials", "--allocate-node-cidrs",
				"--cluster-cidr=100.96.0.0/11",
			},
		}}},
	}, metav1.CreateOptions{})
	must(t, err)
	r.create(t, "web")

	l.readOnly(t, func() {
		l.run(t, "", "doctor", 3, "[NOT CHECKED] permissions", "0 problems")
		l.run(t, "", doctor, 0, "[ok] flags: of pod kube-system/ccm", "[ok] roles", "the plans of 1 Service")
		// Without the controllers' own accounts, upstream's role is not enough.
		l.run(t, "", doctor+"-- --cloud-provider=gce", 2, "kube-system:"+manager+" may not",
			"create configmaps in kube-system, delete nodes\n")
		l.run(t, "", doctor+"--controller-user nobody", 2, "nobody may not list nodes, watch nodes",
			"update leases cloud-controller-manager in kube-system",
			"create serviceaccounts/token service-controller in kube-system")

		// Kubernetes' bootstrap roles are enough for the account cloud-provider, but they must be there.
		bindings := r.Client.RbacV1().ClusterRoleBindings()
		must(t, bindings.Delete(t.Context(), "system:controller:service-controller", metav1.DeleteOptions{}))
		l.run(t, "", doctor, 2, "service-controller may not list services, patch services/status")
	})
}
