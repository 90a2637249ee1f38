//go:build linux

package image

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/holdfast-lb/holdfast/e2e/internal/confine"
	"github.com/holdfast-lb/holdfast/e2e/internal/manifest"
)

// ConfigMapDir is where a Node has the files of a ConfigMap.
func ConfigMapDir(name string) string { return filepath.Join("/configmaps", name) }

// SecretDir is where a Node has the files of a Secret.
func SecretDir(name string) string { return filepath.Join("/secrets", name) }

// Pod returns the pod's first container, as a kubelet would start it.
func (n Node) Pod(pod v1.PodSpec) (confine.Spec, error) {
	container := pod.Containers[0]
	security := container.SecurityContext
	if !ptr.Deref(security.ReadOnlyRootFilesystem, false) || !slices.Contains(security.Capabilities.Drop, "ALL") {
		return confine.Spec{}, fmt.Errorf("the container %s is less confined than the tests assume", container.Name)
	}
	image, err := Open(container.Image)
	if err != nil {
		return confine.Spec{}, err
	}
	var capabilities []string
	for _, capability := range security.Capabilities.Add {
		capabilities = append(capabilities, string(capability))
	}
	spec, err := n.newSpec(image.Root, capabilities)
	spec.User, spec.Env = int(ptr.Deref(pod.SecurityContext.RunAsUser, 0)), image.Env
	spec.Mounts = append(spec.Mounts, confine.Mount{Source: "/proc/sys", Target: "/proc/sys", ReadOnly: true})

	var references []string
	for _, variable := range container.Env {
		if from := variable.ValueFrom; from != nil {
			variable.Value = map[string]string{"spec.nodeName": n.Name, "status.podIP": n.IP}[from.FieldRef.FieldPath]
		}
		spec.Env = append(spec.Env, variable.Name+"="+variable.Value)
		references = append(references, "$("+variable.Name+")", variable.Value)
	}
	for _, word := range slices.Concat(container.Command, container.Args) {
		spec.Command = append(spec.Command, strings.NewReplacer(references...).Replace(word))
	}
	for _, mount := range container.VolumeMounts {
		source, sourceErr := n.source(
			pod.Volumes[slices.IndexFunc(pod.Volumes, func(v v1.Volume) bool { return v.Name == mount.Name })])
		spec.Mounts = append(spec.Mounts, confine.Mount{
			Source: source, Target: mount.MountPath, ReadOnly: mount.ReadOnly,
		})
		err = errors.Join(err, sourceErr)
	}
	return spec, err
}

func (n Node) source(volume v1.Volume) (string, error) {
	if volume.Secret != nil {
		path := n.Path(SecretDir(volume.Secret.SecretName))
		return path, os.MkdirAll(path, 0o755)
	}
	if volume.ConfigMap != nil {
		return n.Path(ConfigMapDir(volume.ConfigMap.Name)), nil
	}
	path := n.Path(volume.HostPath.Path)
	if ptr.Deref(volume.HostPath.Type, "") == v1.HostPathDirectoryOrCreate {
		return path, os.MkdirAll(path, 0o755)
	}
	return path, nil
}

// Cluster is an API server as pods reach it.
type Cluster struct {
	// Client has an administrator's rights.
	Client  kubernetes.Interface
	Address netip.AddrPort
	CA      []byte
}

// Workload is Pod with the token of the workload's service account, which it creates if need be.
func (n Node) Workload(ctx context.Context, cluster Cluster, workload manifest.Workload) (confine.Spec, error) {
	spec, err := n.Pod(workload.PodSpec)
	if err != nil || workload.ServiceAccountName == "" {
		return spec, err
	}
	accounts, name := cluster.Client.CoreV1().ServiceAccounts(workload.Namespace), workload.ServiceAccountName
	if _, err := accounts.Create(ctx, &v1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}},
		metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
		return spec, fmt.Errorf("create the service account: %w", err)
	}
	token, err := accounts.CreateToken(ctx, name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	if err != nil {
		return spec, fmt.Errorf("get a token: %w", err)
	}
	dir := filepath.Join("/tokens", name)
	spec.Mounts = append(spec.Mounts, confine.Mount{
		Source: n.Path(dir), Target: "/var/run/secrets/kubernetes.io/serviceaccount", ReadOnly: true,
	})
	spec.Env = append(spec.Env, "KUBERNETES_SERVICE_HOST="+cluster.Address.Addr().String(),
		"KUBERNETES_SERVICE_PORT="+strconv.Itoa(int(cluster.Address.Port())))
	return spec, errors.Join(
		n.Write(dir+"/token", []byte(token.Status.Token)), n.Write(dir+"/ca.crt", cluster.CA), n.Write(dir+"/namespace",
			[]byte(workload.Namespace)))
}
