package client

import (
	"context"
	"crypto/hmac"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"

	"example.com/kith/api"
	"example.com/kith/internal/access"
	"example.com/kith/internal/socket"
)

// NewRemote returns a client of the member that runs with `--api` at address, which
// is HOST:PORT or a URL with no path. It can do what the token's grants allow.
//
// It always speaks TLS, and sends the token only to a server that has proved to know
// the token's hash, or whose certificate the system trusts for that host.
func NewRemote(address, token string) (*Client, error) {
	address, err := hostPort(address)
	if err != nil {
		return nil, err
	}
	token = strings.TrimSpace(token)
	if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, api.Errorf(api.ErrDenied, "the token is missing or garbled; give one from `peer token create`")
	}
	dialer := &tls.Dialer{NetDialer: &net.Dialer{Timeout: 30 * time.Second}, Config: tlsConfig(address, access.HashToken(token))}
	transport := &http.Transport{
		Protocols:          new(http.Protocols),
		DisableCompression: true,
		// Sooner than the peer closes it, so that no write is sent into a closing connection.
		IdleConnTimeout: time.Minute,
		HTTP2:           &http.HTTP2Config{SendPingTimeout: 15 * time.Second},
		DialTLSContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, notSent(address, err)
			}
			return conn, nil
		},
	}
	transport.Protocols.SetHTTP2(true)
	c := NewWithTransport(connecthttp.NewTransport(bearer{transport, token}, "https://"+address,
		connecthttp.WithCompressors(), connecthttp.WithReadMaxBytes(socket.MaxMessageBytes)))
	c.conns = transport
	return c, nil
}

// hostPort also takes an http URL: a peer that serves plain text serves TLS on the same port.
func hostPort(address string) (string, error) {
	text := strings.TrimSpace(address)
	if !strings.Contains(text, "://") {
		text = "tcp://" + text
	}
	u, err := url.Parse(text)
	if err == nil && u.Scheme == "https" && u.Port() == "" {
		u.Host += ":443"
	}
	if err != nil || u.Port() == "" || u.User != nil || strings.Trim(u.Path, "/") != "" || u.Scheme != "tcp" && u.Scheme != "http" && u.Scheme != "https" {
		return "", api.Errorf(api.ErrInvalid, "the API's address must be HOST:PORT, as given to `peer run --api`")
	}
	if u.Hostname() == "" {
		return "localhost" + u.Host, nil
	}
	return u.Host, nil
}

var errUnproved = errors.New("the server does not know the token")

func tlsConfig(address string, hash access.TokenHash) *tls.Config {
	host, _, _ := net.SplitHostPort(address)
	return &tls.Config{
		NextProtos: []string{"h2", access.ProofProtocol + hash.ID()}, MinVersion: tls.VersionTLS12,
		InsecureSkipVerify: true, // VerifyConnection does it
		VerifyConnection: func(state tls.ConnectionState) error {
			leaf := state.PeerCertificates[0]
			if hmac.Equal([]byte(leaf.Subject.SerialNumber), []byte(hash.Proof(leaf.RawSubjectPublicKeyInfo))) {
				return nil
			}
			trusted := x509.VerifyOptions{DNSName: host, Intermediates: x509.NewCertPool()}
			for _, certificate := range state.PeerCertificates[1:] {
				trusted.Intermediates.AddCert(certificate)
			}
			if _, err := leaf.Verify(trusted); err != nil {
				return errUnproved
			}
			return nil
		},
	}
}

// bearer adds the token to each request, and follows no redirect with it.
type bearer struct {
	transport *http.Transport
	token     string
}

func (b bearer) Do(req *http.Request) (*http.Response, error) {
	req.Header.Set("Authorization", "Bearer "+b.token)
	return b.transport.RoundTrip(req)
}

// notSent explains a failure to connect. It has the form of a peer's verdict,
// because the request certainly was not applied.
func notSent(address string, err error) error {
	if errors.Is(err, errUnproved) {
		return connect.Errorf(connect.CodeUnauthenticated,
			"the token is not accepted: it is wrong, has expired or was revoked, or %s is not a member of its network", address).WithRemote()
	}
	return connect.Errorf(connect.CodeUnavailable, "cannot reach the API at %s (%v); check that a member runs with that --api", address, err).WithRemote()
}
