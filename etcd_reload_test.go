package kith

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"example.com/kith/api"
)

func TestEtcdReloadsCertificates(t *testing.T) {
	t.Parallel()
	cfg, dir := testConfig(t), t.TempDir()
	cfg.EtcdCert, cfg.EtcdKey, cfg.EtcdClientCA = filepath.Join(dir, "cert"), filepath.Join(dir, "key"), filepath.Join(dir, "ca")
	// renew replaces the three files, and returns what a client then has to trust and to show.
	renew := func() (*x509.CertPool, tls.Certificate) {
		cert, key := selfSigned(t)
		clientCert, clientKey := selfSigned(t)
		got(0, errors.Join(os.WriteFile(cfg.EtcdCert, cert, 0o600), os.WriteFile(cfg.EtcdKey, key, 0o600), os.WriteFile(cfg.EtcdClientCA, clientCert, 0o600)))(t)
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(cert)
		return roots, got(tls.X509KeyPair(clientCert, clientKey))(t)
	}
	with := func(roots *x509.CertPool, own tls.Certificate) grpc.DialOption {
		return grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: roots, Certificates: []tls.Certificate{own}}))
	}
	oldRoots, oldClient := renew()
	u := startEtcdNode(t, cfg, with(oldRoots, oldClient))
	cfg = u.node.cfg
	u.createGroup()
	watch := u.openWatch()
	watch.create(watchUnder("k", 0))
	connecting := func(roots *x509.CertPool, own tls.Certificate) codes.Code {
		_, err := u.dial(with(roots, own)).Range(u.ctx, under("k"))
		return status.Code(err)
	}

	newRoots, newClient := renew()
	u.equal("the new ones before the reload", connecting(newRoots, newClient), codes.Unavailable)
	got(0, u.node.Reload(cfg))(t)
	u.dial(with(newRoots, newClient)).put("k", "v")
	u.equal("a watch from before", watch.events(1), "PUT k=v")
	u.equal("a client that trusts the old certificate", connecting(oldRoots, newClient), codes.Unavailable)
	u.equal("a client of the old authority", connecting(newRoots, oldClient), codes.Unavailable)

	for _, file := range []string{cfg.EtcdCert, cfg.EtcdKey, cfg.EtcdClientCA} {
		renew()
		got(0, os.WriteFile(file, []byte("cut short"), 0o600))(t)
		if err := u.node.Reload(cfg); !errors.Is(err, api.ErrInvalid) {
			t.Errorf("with a damaged %s, the reload gave %v", filepath.Base(file), err)
		}
		u.equal("a client after a reload that failed", connecting(newRoots, newClient), codes.OK)
	}

	cfg.EtcdCert, cfg.EtcdKey, cfg.EtcdClientCA = "", "", ""
	if err := u.node.Reload(cfg); !errors.Is(err, api.ErrInvalid) {
		t.Errorf("a reload without TLS gave %v", err)
	}
	u.equal("a client after that", connecting(newRoots, newClient), codes.OK)
}
