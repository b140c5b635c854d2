package server_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"example.com/kith/api"
	"example.com/kith/api/client"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/internal/socket"
	"example.com/kith/server"
)

// objects answers Put and Get with whatever its function returns.
type objects struct {
	kithv1connect.UnimplementedObjectServiceHandler
	answer func(context.Context) error
}

func (o objects) Put(ctx context.Context, req *kithv1.PutRequest) (*kithv1.PutResponse, error) {
	return &kithv1.PutResponse{Version: uint64(len(req.GetValue()))}, o.answer(ctx)
}

func (o objects) Get(ctx context.Context, _ *kithv1.GetRequest) (*kithv1.GetResponse, error) {
	return &kithv1.GetResponse{Value: make([]byte, api.MaxValueBytes)}, o.answer(ctx)
}

func succeed(context.Context) error { return nil }

func listen(t *testing.T, dir string, answer func(context.Context) error) (s *server.Server, stop func() error) {
	t.Helper()
	s, err := server.Start(dir, slog.New(slog.DiscardHandler), nil, func(s *connect.Server) {
		kithv1connect.RegisterObjectServiceHandler(s, objects{answer: answer})
	})
	if err != nil {
		t.Fatal(err)
	}
	stop = sync.OnceValue(s.Close)
	t.Cleanup(func() {
		if err := stop(); err != nil {
			t.Error(err)
		}
	})
	return s, stop
}

func dial(t *testing.T, dir string) *client.Client {
	c := client.New(dir)
	t.Cleanup(func() { c.Close() })
	return c
}

// bothWays runs a test over the socket, in both its protocols, and in process.
func bothWays(t *testing.T, answer func(context.Context) error, test func(*testing.T, *client.Client)) {
	dir := t.TempDir()
	s, _ := listen(t, dir, answer)
	s.Ready()
	t.Run("socket", func(t *testing.T) { test(t, dial(t, dir)) })
	t.Run("gRPC", func(t *testing.T) {
		transport := &http.Transport{
			Protocols: new(http.Protocols), DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return socket.Dial(ctx, dir) },
		}
		transport.Protocols.SetUnencryptedHTTP2(true)
		defer transport.CloseIdleConnections()
		test(t, client.NewWithTransport(connecthttp.NewTransport(&http.Client{Transport: transport}, "http://peer",
			connecthttp.WithGRPC(), connecthttp.WithReadMaxBytes(socket.MaxMessageBytes))))
	})
	t.Run("in process", func(t *testing.T) { test(t, client.NewWithTransport(s.Transport())) })
}

func wantKind(t *testing.T, err, kind error, text string) {
	t.Helper()
	if err == nil || api.Code(err) != api.Code(kind) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v (kind %d), want kind %v and the text %q", err, api.Code(err), kind, text)
	}
}

func TestAPanicFailsOnlyItsRequest(t *testing.T) {
	bothWays(t, func(context.Context) error { panic("out of cheese") }, func(t *testing.T, c *client.Client) {
		_, err := c.Put(t.Context(), "k", nil)
		wantKind(t, err, api.ErrUnknown, "out of cheese")
	})
}

func TestErrorKindsSurvive(t *testing.T) {
	for _, kind := range []error{
		api.ErrInvalid, api.ErrNotFound, api.ErrCondition, api.ErrUnavailable, api.ErrUnknown, api.ErrDenied, io.ErrShortWrite,
	} {
		fail := func(context.Context) error { return api.Errorf(kind, "the café is closed") }
		bothWays(t, fail, func(t *testing.T, c *client.Client) {
			_, err := c.Put(t.Context(), "k", nil)
			wantKind(t, err, kind, "the café is closed")
		})
	}
}

func TestOuterKindWins(t *testing.T) {
	fail := func(context.Context) error {
		return api.Errorf(api.ErrUnknown, "gave up: %w", api.Errorf(api.ErrUnavailable, "no quorum"))
	}
	bothWays(t, fail, func(t *testing.T, c *client.Client) {
		_, err := c.Put(t.Context(), "k", nil)
		wantKind(t, err, api.ErrUnknown, "gave up")
	})
}

func TestLargestValueFitsBothWays(t *testing.T) {
	bothWays(t, succeed, func(t *testing.T, c *client.Client) {
		if size, err := c.Put(t.Context(), "k", make([]byte, api.MaxValueBytes)); err != nil || size != api.MaxValueBytes {
			t.Fatal(size, err)
		}
		if object, err := c.Get(t.Context(), "k"); err != nil || len(object.Value) != api.MaxValueBytes {
			t.Fatal(len(object.Value), err)
		}
		_, err := c.Put(t.Context(), "k", make([]byte, api.MaxValueBytes+1))
		wantKind(t, err, api.ErrInvalid, "4 MiB")
	})
}

func TestHandlerDeadlineIsSetAndEarly(t *testing.T) {
	deadlines := make(chan time.Time, 1)
	record := func(ctx context.Context) error {
		deadline, _ := ctx.Deadline()
		deadlines <- deadline
		return nil
	}
	bothWays(t, record, func(t *testing.T, c *client.Client) {
		if _, err := c.Put(t.Context(), "k", nil); err != nil {
			t.Fatal(err)
		}
		if (<-deadlines).IsZero() {
			t.Error("a call without a deadline got none")
		}
	})

	s, _ := listen(t, t.TempDir(), record)
	s.Ready()
	callers := time.Now().Add(time.Hour)
	ctx, cancel := context.WithDeadline(t.Context(), callers)
	defer cancel()
	if _, err := client.NewWithTransport(s.Transport()).Put(ctx, "k", nil); err != nil {
		t.Fatal(err)
	}
	if early := callers.Sub(<-deadlines); early <= 0 || early > time.Second {
		t.Errorf("the handler's deadline is %v before the caller's", early)
	}
}

func TestTimeoutWithoutVerdict(t *testing.T) {
	hang := func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}
	bothWays(t, hang, func(t *testing.T, c *client.Client) {
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		_, err := c.Put(ctx, "k", nil)
		wantKind(t, err, api.ErrUnknown, "time")

		<-ctx.Done()
		_, err = c.Put(ctx, "k", nil)
		wantKind(t, err, api.ErrUnavailable, "not sent")

		ctx, cancel = context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		_, err = c.Get(ctx, "k")
		wantKind(t, err, api.ErrUnavailable, "")
	})
}

func TestCallsWaitForReady(t *testing.T) {
	s, _ := listen(t, t.TempDir(), succeed)
	c := client.NewWithTransport(s.Transport())
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	_, err := c.Put(ctx, "k", nil)
	wantKind(t, err, api.ErrUnavailable, "not joined")

	go s.Ready()
	if _, err := c.Put(t.Context(), "k", nil); err != nil {
		t.Fatal(err)
	}
}

func TestCloseEndsCallsAndRefusesNewOnes(t *testing.T) {
	dir, entered := t.TempDir(), make(chan struct{})
	s, stop := listen(t, dir, func(ctx context.Context) error {
		close(entered)
		<-ctx.Done()
		return api.Errorf(api.ErrUnknown, "stopped halfway")
	})
	s.Ready()
	go func() {
		<-entered
		_ = stop() // the cleanup reports its error
	}()
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	_, err := dial(t, dir).Put(ctx, "k", nil)
	wantKind(t, err, api.ErrUnknown, "")

	_, err = client.NewWithTransport(s.Transport()).Put(ctx, "k", nil)
	wantKind(t, err, api.ErrUnavailable, "shutting down")
	_, err = dial(t, dir).Put(ctx, "k", nil)
	wantKind(t, err, api.ErrUnavailable, "no peer is running")
}

func TestPeerDiesMidCall(t *testing.T) {
	dir := t.TempDir()
	listener, err := socket.Listen(dir)
	if err != nil {
		t.Fatal(err)
	}
	dying := &http.Server{Protocols: new(http.Protocols)}
	dying.Protocols.SetUnencryptedHTTP2(true)
	dying.Handler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) { dying.Close() })
	served := make(chan error)
	go func() { served <- dying.Serve(listener) }()

	c := dial(t, dir)
	_, err = c.Put(t.Context(), "k", nil)
	wantKind(t, err, api.ErrUnknown, "broke")
	if err := <-served; !errors.Is(err, http.ErrServerClosed) {
		t.Fatal(err)
	}

	// Its socket is still there, with nobody behind it.
	if _, err := os.Stat(socket.Path(dir)); err != nil {
		t.Fatal(err)
	}
	_, err = c.Put(t.Context(), "k", nil)
	wantKind(t, err, api.ErrUnavailable, "no peer is running")

	s, _ := listen(t, dir, succeed)
	s.Ready()
	if _, err := c.Put(t.Context(), "k", nil); err != nil {
		t.Fatalf("after a restart: %v", err)
	}
}

func TestDeepDataDirectory(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("deep", 50))
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	if runtime.GOOS != "linux" {
		_, err := server.Start(dir, slog.Default(), nil)
		wantKind(t, err, errors.ErrUnsupported, "shorter data directory")
		return
	}
	s, _ := listen(t, dir, succeed)
	s.Ready()
	if _, err := dial(t, dir).Put(t.Context(), "k", nil); err != nil {
		t.Fatal(err)
	}
}

func TestBadRequestsAreNotSent(t *testing.T) {
	dir := t.TempDir()
	s, _ := listen(t, dir, func(context.Context) error { return errors.New("the request arrived") })
	s.Ready()
	c := dial(t, dir)
	_, err := c.Put(t.Context(), "\xff", nil)
	wantKind(t, err, api.ErrInvalid, "UTF-8")
	_, err = c.Get(t.Context(), "k", client.IfVersion(1))
	wantKind(t, err, api.ErrInvalid, "IfVersion")
	_, err = c.Call(t.Context(), "k", "counter.get", nil, client.Threads(-1))
	wantKind(t, err, api.ErrInvalid, "threads")
}

func TestOtherClients(t *testing.T) {
	dir := t.TempDir()
	s, _ := listen(t, dir, succeed)
	s.Ready()
	over := func(protocols *http.Protocols) *http.Client {
		transport := &http.Transport{Protocols: protocols, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return socket.Dial(ctx, dir)
		}}
		t.Cleanup(transport.CloseIdleConnections)
		return &http.Client{Transport: transport}
	}

	t.Run("JSON over HTTP/1", func(t *testing.T) {
		for request, want := range map[string]string{
			`{"name": "k", "value": "YWJj"}`:      `"3"`,
			`{"name": "k", "if_verison": "1"}`:    `unknown field \"if_verison\"`, //nolint:misspell // that is the mistake
			`{"name": "k", "vaule": "YWJj"}`:      `unknown field \"vaule\"`,
			`{"name": "k", "guard": {"tokn": 1}}`: `"invalid_argument"`,
			"\uFEFF" + `{"value": "YWJj"}`:        `"3"`,
			`{"name": 7`:                          `"invalid_argument"`,
		} {
			res, err := over(nil).Post("http://peer/kith.v1.ObjectService/Put", "application/json", strings.NewReader(request))
			if err != nil {
				t.Fatal(err)
			}
			body, err := io.ReadAll(res.Body)
			res.Body.Close()
			if err != nil || !bytes.Contains(body, []byte(want)) {
				t.Errorf("%s: got %s, %v; want %s", request, body, err, want)
			}
		}
	})
	t.Run("profiles", func(t *testing.T) {
		for path, want := range map[string]string{
			"goroutine?debug=1": "goroutine profile", "profile?seconds=0": "from 1 to 300", "nothing": "no such profile",
		} {
			res, err := over(nil).Get("http://peer/debug/pprof/" + path)
			if err != nil {
				t.Fatal(err)
			}
			body, err := io.ReadAll(res.Body)
			res.Body.Close()
			if err != nil || !bytes.Contains(body, []byte(want)) {
				t.Errorf("%s: got %s, %v; want %s", path, body, err, want)
			}
		}
	})
	t.Run("grpc-go, which waits for the server's settings", func(t *testing.T) {
		conn, err := grpc.NewClient("unix:"+socket.Path(dir), grpc.WithTransportCredentials(insecure.NewCredentials()))
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		request, res := &kithv1.PutRequest{Value: make([]byte, api.MaxValueBytes)}, &kithv1.PutResponse{}
		if err := conn.Invoke(t.Context(), "/kith.v1.ObjectService/Put", request, res); err != nil || res.Version != api.MaxValueBytes {
			t.Error(res, err)
		}
		if err := conn.Invoke(t.Context(), "/kith.v1.ObjectService/Nothing", request, res); status.Code(err) != codes.Unimplemented {
			t.Errorf("an unknown method ended with %v", err)
		}
	})
	t.Run("gRPC", func(t *testing.T) {
		var h2c http.Protocols
		h2c.SetUnencryptedHTTP2(true)
		grpc := connect.NewClient(connecthttp.NewTransport(over(&h2c), "http://peer", connecthttp.WithGRPC()))
		res, err := kithv1connect.NewObjectServiceClient(grpc).Put(t.Context(), &kithv1.PutRequest{Value: []byte("abc")})
		if err != nil || res.GetVersion() != 3 {
			t.Fatal(res, err)
		}
	})
}
