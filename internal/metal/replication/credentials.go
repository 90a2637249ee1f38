package replication

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// CertificateName is the DNS name that every director's certificate must have.
// It keeps out the other holders of certificates from an authority that is shared.
const CertificateName = "holdfast-replication"

// Credentials are the files of a Secret of type kubernetes.io/tls. They are read for each
// connection, so that a new certificate needs no restart. Without ca.crt, tls.crt is trusted.
type Credentials struct{ Dir string }

// Check returns an error unless a peer with the same files would accept this director.
func (c *Credentials) Check() error {
	config, err := c.load()
	if err != nil {
		return err
	}
	var chain []*x509.Certificate
	for _, der := range config.Certificates[0].Certificate {
		certificate, err := x509.ParseCertificate(der)
		if err != nil {
			return fmt.Errorf("read tls.crt in %s: %w", c.Dir, err)
		}
		chain = append(chain, certificate)
	}
	intermediates := x509.NewCertPool()
	for _, certificate := range chain[1:] {
		intermediates.AddCert(certificate)
	}
	for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
		if _, err := chain[0].Verify(x509.VerifyOptions{
			DNSName: CertificateName, Roots: config.RootCAs, Intermediates: intermediates,
			KeyUsages: []x509.ExtKeyUsage{usage},
		}); err != nil {
			return fmt.Errorf("tls.crt in %s must be valid for the DNS name %s, as a server and as a client: %w",
				c.Dir, CertificateName, err)
		}
	}
	return nil
}

// load returns the settings for either side of a connection.
func (c *Credentials) load() (*tls.Config, error) {
	certificatePath := filepath.Join(c.Dir, "tls.crt")
	certificate, err := tls.LoadX509KeyPair(certificatePath, filepath.Join(c.Dir, "tls.key"))
	if err != nil {
		return nil, fmt.Errorf("read tls.crt and tls.key in %s: %w", c.Dir, err)
	}
	trusted, err := os.ReadFile(filepath.Join(c.Dir, "ca.crt"))
	if errors.Is(err, fs.ErrNotExist) {
		trusted, err = os.ReadFile(certificatePath)
	}
	if err != nil {
		return nil, fmt.Errorf("read the trusted certificates: %w", err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(trusted) {
		return nil, fmt.Errorf("ca.crt in %s holds no certificate", c.Dir)
	}
	return &tls.Config{
		Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS13, NextProtos: []string{protocolName},
		RootCAs: pool, ServerName: CertificateName,
		ClientCAs: pool, ClientAuth: tls.RequireAndVerifyClientCert, SessionTicketsDisabled: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if state.NegotiatedProtocol != protocolName {
				return errors.New("the peer does not speak " + protocolName)
			}
			return state.PeerCertificates[0].VerifyHostname(CertificateName)
		},
	}, nil
}
