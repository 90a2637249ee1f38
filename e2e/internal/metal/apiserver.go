//go:build linux

package metal

import (
	"context"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
	"github.com/holdfast-lb/holdfast/e2e/internal/poll"
)

const apiPort = 6443

// APIServer is a kube-apiserver. Its certificate bears the name of its machine.
type APIServer struct {
	*Program

	Machine *netlab.Machine
	// Client is an administrator who connects from the server's own machine.
	Client kubernetes.Interface
}

// APIAddress returns where a machine's API server listens.
func APIAddress(m *netlab.Machine) netip.AddrPort { return netip.AddrPortFrom(m.IPv4, apiPort) }

func (l *Lab) etcdURL() string { return "http://" + netip.AddrPortFrom(l.Control.IPv4, 2379).String() }

// StartEtcd starts the one etcd that all API servers share.
func (l *Lab) StartEtcd(ctx context.Context) error {
	_, err := l.Start(ctx, l.Control.Host, filepath.Join(l.env.Assets, "etcd"), "--data-dir="+l.Path("etcd"),
		"--listen-client-urls="+l.etcdURL(), "--advertise-client-urls="+l.etcdURL(),
		"--listen-peer-urls=http://127.0.0.1:2380")
	return err
}

// StartAPIServer starts an API server, and does not wait for it.
func (l *Lab) StartAPIServer(ctx context.Context, m *netlab.Machine) (*APIServer, error) {
	serving, err := l.Authority.Issue(pkix.Name{CommonName: m.Name}, m.IPv4, ControlPlaneAddress().Addr())
	if err != nil {
		return nil, err
	}
	ca, pem := l.Path(m.Name, "ca.crt"), l.Path(m.Name, "apiserver.pem")
	if err := errors.Join(WriteFile(ca, l.Authority.PEM),
		WriteFile(pem, slices.Concat(serving.Key, serving.Certificate))); err != nil {
		return nil, err
	}
	server := &APIServer{Machine: m}
	config, err := l.AdminConfig(m.Host, APIAddress(m))
	if err != nil {
		return nil, err
	}
	server.Client, err = kubernetes.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("create a client: %w", err)
	}
	plugins := "ValidatingAdmissionPolicy,MutatingAdmissionPolicy,MutatingAdmissionWebhook," +
		"RuntimeClass,DefaultStorageClass,PersistentVolumeClaimResize,Priority,ResourceQuota,PodSecurity"
	apis := "autoscaling/v1=false,autoscaling/v2=false,batch/v1=false,certificates.k8s.io/v1=false," +
		"policy/v1=false,resource.k8s.io/v1=false,storage.k8s.io/v1=false,node.k8s.io/v1=false"
	if !l.Webhooks {
		plugins, apis = plugins+",ValidatingAdmissionWebhook", apis+",admissionregistration.k8s.io/v1=false"
	}
	server.Program, err = l.Start(ctx, m.Host, filepath.Join(l.env.Assets, "kube-apiserver"),
		"--etcd-servers="+l.etcdURL(), "--advertise-address="+m.IPv4.String(), fmt.Sprint("--secure-port=", apiPort),
		"--client-ca-file="+ca, "--tls-cert-file="+pem, "--tls-private-key-file="+pem, "--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc", "--service-account-key-file="+pem,
		"--service-account-signing-key-file="+pem,
		"--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112",
		"--shutdown-delay-duration=5s", "--shutdown-watch-termination-grace-period=1s",
		// The rest leaves out what nothing here uses, for a quicker start under emulation.
		"--enable-priority-and-fairness=false", "--profiling=false", "--watch-cache=false",
		"--disable-admission-plugins="+plugins, "--runtime-config="+apis)
	return server, err
}

// AwaitReady waits until the server passes its own /readyz.
func (s *APIServer) AwaitReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	return poll.Until(ctx, func() error {
		if err := s.Ended(); err != nil {
			cancel()
			return err
		}
		err := s.Client.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
		if err != nil {
			time.Sleep(500 * time.Millisecond) // Polling faster slows the start.
		}
		return err
	})
}

// AdminConfig returns the settings of an administrator who connects from a host.
func (l *Lab) AdminConfig(from *netlab.Host, server netip.AddrPort) (*rest.Config, error) {
	admin, err := l.Authority.Issue(pkix.Name{CommonName: "admin", Organization: []string{"system:masters"}})
	return &rest.Config{
		Host: "https://" + server.String(), Dial: from.DialContext, Proxy: noProxy,
		TLSClientConfig: rest.TLSClientConfig{CAData: l.Authority.PEM, CertData: admin.Certificate, KeyData: admin.Key},
		ContentConfig:   rest.ContentConfig{ContentType: runtime.ContentTypeProtobuf},
		QPS:             -1, WarningHandler: rest.NoWarnings{},
	}, err
}

func noProxy(*http.Request) (*url.URL, error) { return nil, nil }
