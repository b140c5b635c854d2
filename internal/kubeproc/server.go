// Package kubeproc runs kube-apiserver as a child process, and uses its config maps,
// for tests and the benchmark of the etcd API.
package kubeproc

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"example.com/kith/internal/peerproc"
)

// Program is what must be on the PATH.
const Program = "kube-apiserver"

// Config says where a server runs.
type Config struct {
	// Dir is made for its keys and its log.
	Dir string
	// Etcd is the HOST:PORT of its store.
	Etcd  string
	Flags []string
	// Dial reaches the loopback interface of the process. It may be nil.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Server is a kube-apiserver on loopback, and an administrator's client of it.
type Server struct {
	config     Config
	url, token string
	process    *exec.Cmd
	client     *http.Client
}

// Launch starts the process. AwaitReady must follow.
func Launch(config Config) (*Server, error) {
	port, err := peerproc.FreePort()
	if err != nil {
		return nil, err
	}
	s := &Server{config: config, url: fmt.Sprint("https://127.0.0.1:", port), token: rand.Text()}
	if err := s.writeCredentials(); err != nil {
		return nil, err
	}
	log, err := os.Create(s.path("log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	s.process = peerproc.Command(context.Background(), Program, append([]string{
		"--etcd-servers", "http://" + config.Etcd, "--secure-port", strconv.Itoa(port), "--cert-dir", config.Dir,
		"--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1", "--endpoint-reconciler-type", "none",
		"--token-auth-file", s.path("tokens.csv"), "--authorization-mode", "RBAC", "--service-account-issuer", "https://localhost",
		"--service-account-key-file", s.path("accounts.key"), "--service-account-signing-key-file", s.path("accounts.key"),
	}, config.Flags...)...)
	s.process.Stderr = log
	if err := s.process.Start(); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Server) path(name string) string { return filepath.Join(s.config.Dir, name) }

func (s *Server) writeCredentials() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	der, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return err
	}
	return errors.Join(
		os.MkdirAll(s.config.Dir, 0o700),
		os.WriteFile(s.path("accounts.key"), pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}), 0o600),
		os.WriteFile(s.path("tokens.csv"), []byte(s.token+",admin,1,system:masters\n"), 0o600),
	)
}

// AwaitReady waits until the server passes its own checks, of which one asks the store.
func (s *Server) AwaitReady(ctx context.Context) error {
	err := peerproc.Await(ctx, func() error {
		if s.client == nil {
			if err := s.trustCertificate(); err != nil {
				return err
			}
		}
		return s.do(ctx, http.MethodGet, "/readyz", nil, nil)
	})
	if err != nil {
		return fmt.Errorf("%w\n%s", err, s.Log())
	}
	return nil
}

// trustCertificate reads the certificate that the server makes for itself, before its key.
func (s *Server) trustCertificate() error {
	if _, err := os.Stat(s.path("apiserver.key")); err != nil {
		return err
	}
	text, err := os.ReadFile(s.path("apiserver.crt"))
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(text)
	s.client = &http.Client{Transport: &http.Transport{DialContext: s.config.Dial, TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}}
	return nil
}

// Log returns the end of what the server has printed.
func (s *Server) Log() string {
	const tail = 8 << 10
	text, err := os.ReadFile(s.path("log"))
	if err != nil {
		return err.Error()
	}
	return string(text[max(0, len(text)-tail):])
}

// Kill ends the process.
func (s *Server) Kill() {
	_ = s.process.Process.Kill() // it may have ended already
	_ = s.process.Wait()         // reports the signal
}
