//go:build linux

package metal

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// Authority is the cluster's certificate authority. Its keys are elliptic,
// because RSA takes seconds under emulation.
type Authority struct {
	// PEM is its certificate.
	PEM []byte

	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// Credentials is a certificate and its key, in PEM.
type Credentials struct {
	Certificate, Key []byte
}

func newAuthority() (*Authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, fmt.Errorf("make the CA's key: %w", err)
	}
	certificate, err := cert.NewSelfSignedCACert(cert.Config{
		CommonName: "lab", NotBefore: time.Now().Add(-time.Hour),
	}, key)
	if err != nil {
		return nil, fmt.Errorf("make the CA's certificate: %w", err)
	}
	return &Authority{PEM: encodeCertificate(certificate.Raw), certificate: certificate, key: key}, nil
}

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: der})
}

// Issue returns credentials for a user, or with addresses for an API server.
func (a *Authority) Issue(subject pkix.Name, addresses ...netip.Addr) (Credentials, error) {
	template := &x509.Certificate{Subject: subject, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	if len(addresses) > 0 {
		template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
		template.DNSNames = []string{"kubernetes", "kubernetes.default", "kubernetes.default.svc"}
	}
	for _, address := range addresses {
		template.IPAddresses = append(template.IPAddresses, address.AsSlice())
	}
	return a.sign(template)
}

// WriteReplicationCredentials fills a folder with the files by which directors know each other.
func (a *Authority) WriteReplicationCredentials(dir string) error {
	credentials, err := a.sign(&x509.Certificate{
		DNSNames:    []string{"holdfast-replication"},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	})
	return errors.Join(err, WriteFile(filepath.Join(dir, "ca.crt"), a.PEM),
		WriteFile(filepath.Join(dir, "tls.crt"), credentials.Certificate),
		WriteFile(filepath.Join(dir, "tls.key"), credentials.Key))
}

func (a *Authority) sign(template *x509.Certificate) (Credentials, error) {
	subject := template.Subject
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Credentials{}, fmt.Errorf("make the key of %s: %w", subject, err)
	}
	template.NotBefore, template.NotAfter = a.certificate.NotBefore, a.certificate.NotAfter
	template.KeyUsage = x509.KeyUsageDigitalSignature
	der, err := x509.CreateCertificate(rand.Reader, template, a.certificate, key.Public(), a.key)
	if err != nil {
		return Credentials{}, fmt.Errorf("sign the certificate of %s: %w", subject, err)
	}
	encoded, err := keyutil.MarshalPrivateKeyToPEM(key)
	return Credentials{Certificate: encodeCertificate(der), Key: encoded}, err
}

func (a *Authority) writeKubeconfig(path string, server netip.AddrPort, user pkix.Name) error {
	credentials, err := a.Issue(user)
	if err != nil {
		return err
	}
	const name = "lab"
	text, err := clientcmd.Write(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{
			name: {Server: "https://" + server.String(), CertificateAuthorityData: a.PEM},
		},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{
			name: {ClientCertificateData: credentials.Certificate, ClientKeyData: credentials.Key},
		},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
	if err != nil {
		return fmt.Errorf("encode the kubeconfig of %s: %w", user, err)
	}
	return WriteFile(path, text)
}
