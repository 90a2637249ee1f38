// Package controlplane runs a real etcd and a dual-stack kube-apiserver on loopback,
// with RBAC enforced. There is no kubelet and no kube-controller-manager.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/holdfast-lb/holdfast/e2e/internal/poll"
	"github.com/holdfast-lb/holdfast/e2e/internal/process"
)

const (
	assetsVariable = "KUBEBUILDER_ASSETS"
	startTimeout   = 2 * time.Minute
	// serviceRanges are dual-stack and have room for thousands of Services, unlike envtest's.
	serviceRanges = "10.96.0.0/16,fd00:10:96::/112"
)

// ControlPlane is a running etcd and API server.
type ControlPlane struct {
	// Client and the file at Kubeconfig have an administrator's rights.
	Client     kubernetes.Interface
	Kubeconfig string

	dir   string
	log   *os.File
	plane envtest.ControlPlane
}

// Assets returns the folder with the control plane's programs, or says how to get one.
func Assets() (string, error) {
	const advice = `run through make, or export ` + assetsVariable + `="$(hack/control-plane.sh)"`
	assets := os.Getenv(assetsVariable)
	if assets == "" {
		return "", errors.New("there is no control plane: " + advice)
	}
	for _, program := range []string{"etcd", "kube-apiserver"} {
		if _, err := exec.LookPath(filepath.Join(assets, program)); err != nil {
			return "", fmt.Errorf("there is no control plane (%w): %s", err, advice)
		}
	}
	return assets, nil
}

// Start starts a control plane that keeps its files in dir. Stop it when done.
func Start(ctx context.Context, dir string) (*ControlPlane, error) {
	c := &ControlPlane{dir: dir}
	if err := c.configure(); err != nil {
		return nil, err
	}
	if err := c.plane.Start(); err != nil {
		return nil, errors.Join(fmt.Errorf("start the control plane: %w\n%s",
			err, process.Tail(process.ReadLog(c.log.Name()), 10)), c.log.Close())
	}
	if err := c.connect(ctx); err != nil {
		return nil, errors.Join(err, c.Stop())
	}
	return c, nil
}

func (c *ControlPlane) configure() error {
	assets, err := Assets()
	if err != nil {
		return err
	}
	etcd := &envtest.Etcd{DataDir: filepath.Join(c.dir, "data"), StartTimeout: startTimeout}
	server := &envtest.APIServer{CertDir: c.dir, StartTimeout: startTimeout, StopTimeout: startTimeout}
	server.Configure().Set("service-cluster-ip-range", serviceRanges)
	etcd.Path, err = process.Tether(filepath.Join(assets, "etcd"), c.dir)
	if err != nil {
		return err
	}
	server.Path, err = process.Tether(filepath.Join(assets, "kube-apiserver"), c.dir)
	if err != nil {
		return err
	}
	c.log, err = os.Create(filepath.Join(c.dir, "control-plane.log"))
	if err != nil {
		return fmt.Errorf("create the control plane's log: %w", err)
	}
	etcd.Out, etcd.Err, server.Out, server.Err = c.log, c.log, c.log, c.log
	c.plane = envtest.ControlPlane{Etcd: etcd, APIServer: server}
	return nil
}

func (c *ControlPlane) connect(ctx context.Context) error {
	config, path, err := c.addUser("admin", envtest.User{Name: "admin", Groups: []string{"system:masters"}})
	if err != nil {
		return err
	}
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	c.Client, err = kubernetes.NewForConfig(config)
	if err != nil {
		return fmt.Errorf("create the administrator's client: %w", err)
	}
	c.Kubeconfig = path

	// The API server makes its namespaces a moment after it turns healthy.
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	return poll.Until(ctx, func() error {
		_, system := c.Client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
		_, usual := c.Client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{})
		return errors.Join(system, usual)
	})
}

// addUser returns a user's credentials, and the path of a kubeconfig with them.
func (c *ControlPlane) addUser(fileName string, user envtest.User) (*rest.Config, string, error) {
	added, err := c.plane.AddUser(user, nil)
	if err != nil {
		return nil, "", fmt.Errorf("add the user %s: %w", user.Name, err)
	}
	kubeconfig, err := added.KubeConfig()
	if err != nil {
		return nil, "", fmt.Errorf("encode the kubeconfig of %s: %w", user.Name, err)
	}
	path := filepath.Join(c.dir, fileName+".kubeconfig")
	if err := os.WriteFile(path, kubeconfig, 0o600); err != nil {
		return nil, "", fmt.Errorf("save the kubeconfig of %s: %w", user.Name, err)
	}
	return added.Config(), path, nil
}

// Stop ends both programs.
func (c *ControlPlane) Stop() error {
	if err := errors.Join(c.plane.Stop(), c.log.Close()); err != nil {
		return fmt.Errorf("stop the control plane: %w", err)
	}
	return nil
}
