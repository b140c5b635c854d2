package tokens

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"example.com/kith/api"
	"example.com/kith/api/client"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/internal/access"
	"example.com/kith/internal/guesses"
)

// countingAPI answers every call with an empty message.
type countingAPI struct {
	calls    atomic.Int64
	refusals *access.Refusals
}

func (a *countingAPI) Refusals() *access.Refusals { return a.refusals }

func (a *countingAPI) HandlerFor(*access.Caller) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		a.calls.Add(1)
		w.Header().Set("Content-Type", "application/proto")
	})
}

func (n *network) listen(allowPlain bool) (*Listener, *countingAPI) {
	control := &countingAPI{refusals: access.NewRefusals(slog.New(slog.DiscardHandler))}
	l, err := Listen("127.0.0.1:0", control, n.startMember())
	if err != nil {
		n.t.Fatal(err)
	}
	l.connections.allowPlain = allowPlain
	l.Serve()
	n.t.Cleanup(func() { l.Close() })
	return l, control
}

func get(t *testing.T, addr, token string) error {
	c, err := client.NewRemote(addr, token)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err = c.Get(ctx, "x")
	return err
}

func TestTheClientSendsItsTokenOnlyToAMember(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	token := n.create("ci", 0)
	l, _ := n.listen(false)
	if err := get(t, l.Addr(), token); err != nil {
		t.Fatal(err)
	}
	// The impostor shows the proof that the member gave for this token, with its own key.
	conn, err := tls.Dial("tcp", l.Addr(), &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h2", access.ProofProtocol + access.HashToken(token).ID()}})
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	stranger := newNetwork(t)
	impostor, heard := stranger.listen(false)
	copied, err := impostor.certificates.selfSigned(conn.ConnectionState().PeerCertificates[0].Subject.SerialNumber)
	if err != nil {
		t.Fatal(err)
	}
	impostor.certificates.operators.Store(copied)
	if err := get(t, impostor.Addr(), token); !errors.Is(err, api.ErrDenied) || heard.refusals.Counts()["token"] != 0 {
		t.Errorf("the impostor got %v requests, and the client %v", heard.refusals.Counts(), err)
	}
}

func TestPlainTextIsRefusedBeyondLoopback(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	token := n.create("ci", 0)
	for allowPlain, want := range map[bool]int{true: http.StatusOK, false: http.StatusBadRequest} {
		l, control := n.listen(allowPlain)
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+l.Addr()+"/", nil)
		req.Header.Set("Authorization", "Bearer "+token)
		res, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
		if err != nil {
			t.Fatal(err)
		}
		res.Body.Close()
		if res.StatusCode != want || (control.calls.Load() == 1) != allowPlain {
			t.Errorf("with plain text %v: %s, after %d calls", allowPlain, res.Status, control.calls.Load())
		}
	}
}

func TestOtherClientsGetTheOperatorsCertificateAndAClearRefusal(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	l, control := n.listen(true)
	source := httptest.NewTLSServer(nil) // for its certificate
	source.Close()
	key, _ := x509.MarshalPKCS8PrivateKey(source.TLS.Certificates[0].PrivateKey)
	file := filepath.Join(t.TempDir(), "both.pem")
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: source.Certificate().Raw}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	if err := errors.Join(os.WriteFile(file, both, 0o600), l.UseCertificate(file, file)); err != nil {
		t.Fatal(err)
	}
	for _, contentType := range []string{"application/json", "application/connect+json", "text/plain"} {
		res, err := source.Client().Post("https://"+l.Addr()+kithv1connect.ObjectServiceGetProcedure, contentType, strings.NewReader("{}"))
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(res.Body)
		res.Body.Close()
		if res.StatusCode != http.StatusUnauthorized || !strings.Contains(string(body), `"unauthenticated"`) {
			t.Errorf("%s: %s, %s", contentType, res.Status, body)
		}
	}
	trusted := source.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
	for _, transport := range []credentials.TransportCredentials{insecure.NewCredentials(), credentials.NewClientTLSFromCert(trusted, "")} {
		conn, err := grpc.NewClient(l.Addr(), grpc.WithTransportCredentials(transport), grpc.WithNoProxy())
		if err != nil {
			t.Fatal(err)
		}
		err = conn.Invoke(t.Context(), kithv1connect.ObjectServiceGetProcedure, &kithv1.GetRequest{}, &kithv1.GetResponse{})
		conn.Close()
		if status.Code(err) != codes.Unauthenticated {
			t.Errorf("gRPC got %v", err)
		}
	}
	if err := get(t, l.Addr(), n.create("ci", 0)); err != nil || control.calls.Load() != 1 {
		t.Errorf("the Go client got %v, after %d calls", err, control.calls.Load())
	}
}

func TestSilentConnectionsMakeRoomForABearer(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	l, _ := n.listen(true)
	var silent []net.Conn
	for range guesses.MaxStrangers {
		conn, err := net.Dial("tcp", l.Addr())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		silent = append(silent, conn)
	}
	if err := get(t, l.Addr(), n.create("ci", 0)); err != nil {
		t.Fatal(err)
	}
	_ = silent[0].SetDeadline(time.Now().Add(guesses.StrangerTime / 2))
	if _, err := silent[0].Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the oldest was not closed: %v", err)
	}
}
