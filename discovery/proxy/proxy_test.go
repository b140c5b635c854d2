package proxy

import (
	"bufio"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"testing"
	"time"

	"example.com/kith/api"
	"example.com/kith/discovery"
	"example.com/kith/internal/access"
	"example.com/kith/internal/duplex"
	"example.com/kith/internal/guesses"
)

// greeter has one service, wiki, which says for whom it was dialled and closes.
type greeter struct{ discovery.Dialer }

func (greeter) Dial(ctx context.Context, t discovery.Target) (*discovery.Conn, error) {
	if trace := httptrace.ContextClientTrace(ctx); trace != nil { // as a guest's call to its member would
		trace.GotConn(httptrace.GotConnInfo{Reused: true})
	}
	if t.Name != "wiki" {
		return nil, api.Errorf(api.ErrNotFound, "no live peer holds %q", t.Name)
	}
	service, stream := duplex.Pipe(discovery.Addr{}, discovery.Addr{})
	_, _ = io.WriteString(service, "hello "+access.CallerOf(ctx).Name)
	_ = service.CloseWrite()
	return &discovery.Conn{Stream: stream}, nil
}

func startWithTokens(t *testing.T) *Proxy {
	log, caller := slog.New(slog.DiscardHandler), access.NewCaller(access.Token, "id", "ci", nil)
	p, err := start(Config{Listen: "127.0.0.1:0", Dialer: greeter{}, Logger: log, Refusals: access.NewRefusals(log),
		Authenticate: func(_ context.Context, _, token string) (*access.Caller, error) {
			if token != "good" {
				return nil, access.ErrBadToken
			}
			return caller, nil
		},
	}, func(net.IP) bool { return false })
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = p.Close() })
	return p
}

// connectAs returns a connection that has been answered once, and is kept for the next request.
func connectAs(t *testing.T, p *Proxy, token string) (_ net.Conn, body string) {
	conn, err := net.Dial("tcp", p.listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	_, _ = io.WriteString(conn, "GET http://mail.kith/ HTTP/1.1\r\nHost: mail.kith\r\nProxy-Authorization: Bearer "+token+"\r\n\r\n") // the read fails too
	res, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	text, _ := io.ReadAll(res.Body)
	return conn, string(text)
}

func TestNobodyFillsAProxyThatNeedsAToken(t *testing.T) {
	p := startWithTokens(t)
	oldest, _ := connectAs(t, p, "")
	for range guesses.MaxStrangers {
		connectAs(t, p, "")
	}
	if _, err := oldest.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the oldest without a token was not closed: %v", err)
	}
	for i := range access.MaxCalls + 1 {
		if _, body := connectAs(t, p, "good"); strings.Contains(body, "reached its limit") != (i == access.MaxCalls) {
			t.Fatalf("connection %d of one token: %s", i+1, body)
		}
	}
}

func TestRequestsToAProxyThatNeedsAToken(t *testing.T) {
	p := startWithTokens(t)
	const (
		login, loggedIn = "\x05\x02\x00\x02" + "\x01\x01u\x04good", "\x05\x02" + "\x01\x00"
		bound           = "\x00\x01\x00\x00\x00\x00\x00\x00"
		connect         = "CONNECT wiki.kith:443 HTTP/1.1\r\nHost: wiki.kith\r\n"
	)
	for request, want := range map[string]string{
		login + "\x05\x01\x00\x03\x09wiki.kith\x00\x50":         loggedIn + "\x05\x00" + bound + "hello ci",
		login + "\x05\x01\x00\x03\x09mail.kith\x00\x50":         loggedIn + "\x05\x04" + bound,
		login + "\x05\x01\x00\x03\x00\x00\x50":                  loggedIn + "\x05\x02" + bound,
		login + "\x05\x01\x00\x01\x7f\x00\x00\x01\x00\x50":      loggedIn + "\x05\x02" + bound,
		login + "\x05\x03\x00\x03\x09wiki.kith\x00\x50":         loggedIn + "\x05\x07" + bound,
		login + "\x05\x01\x00\x09":                              loggedIn + "\x05\x08" + bound,
		login + "\x05\x01\x00\x03\xffwiki":                      loggedIn + "\x05\x01" + bound,
		"\x05\x01\x02" + "\x01\x01u\x03bad":                     "\x05\x02" + "\x01\x01",
		"\x05\x01\x00":                                          "\x05\xff",
		"\x04\x01\x00\x50\x7f\x00\x00\x01\x00":                  "\x00\x5b",
		connect + "Proxy-Authorization: Bearer good\r\n\r\n":    "200 Connection established\r\n\r\nhello ci",
		connect + "Proxy-Authorization: Basic Omdvb2Q=\r\n\r\n": "hello ci",
		connect + "Proxy-Authorization: Bearer bad\r\n\r\n":     "HTTP/1.1 407",
		"GET http://wiki.kith/ HTTP/1.1\r\nHost: a\r\n\r\n":     "Proxy-Authenticate: Basic",
		"GET /proxy.pac HTTP/1.1\r\nHost: gw:1080\r\n\r\n":      `"PROXY gw:1080"`,
		"GET /proxy.pac HTTP/1.1\r\nHost: a;b('c'):1\r\n\r\n":   `"PROXY ` + p.listener.Addr().String() + `"`,
		"GET /page HTTP/1.1\r\nHost: wiki.kith\r\n\r\n":         "HTTP/1.1 404",
	} {
		conn, err := net.DialTCP("tcp", nil, p.listener.Addr().(*net.TCPAddr))
		if err != nil {
			t.Fatal(err)
		}
		_, err = io.WriteString(conn, request)
		if err := errors.Join(err, conn.SetDeadline(time.Now().Add(time.Minute))); err != nil {
			t.Fatal(err)
		}
		_ = conn.CloseWrite() // the proxy may have closed already
		if reply, err := io.ReadAll(conn); !strings.Contains(string(reply), want) {
			t.Errorf("%q gave %q, %v; want %q", request, reply, err, want)
		}
		_ = conn.Close()
	}
	if counts := p.gate.refusals.Counts(); counts["token"] != 2 || counts["grant"] != 2 {
		t.Errorf("it has counted the refusals %v", counts)
	}
}

// A proxy in front of this one sends the requests of all its clients on one connection.
func TestAConnectionCountsOnceForEachOfItsTokens(t *testing.T) {
	p := &pass{ctx: t.Context(), noStranger: func() {}}
	callers := []*access.Caller{access.NewCaller(access.Token, "a", "a", nil), access.NewCaller(access.Token, "b", "b", nil)}
	for i := range 2 * (access.MaxCalls + 1) {
		if err := p.charge(t.Context(), callers[i%2]); err != nil {
			t.Fatalf("request %d: %v", i+1, err)
		}
	}
}
