package proxy

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"example.com/kith/api"
	"example.com/kith/discovery"
	"example.com/kith/internal/access"
	"example.com/kith/internal/duplex"
)

// greeter has one service, wiki, which says for whom it was dialled and closes.
type greeter struct{ discovery.Dialer }

func (greeter) Dial(ctx context.Context, t discovery.Target) (*discovery.Conn, error) {
	if t.Name != "wiki" {
		return nil, api.Errorf(api.ErrNotFound, "no live peer holds %q", t.Name)
	}
	service, stream := duplex.Pipe(discovery.Addr{}, discovery.Addr{})
	_, _ = io.WriteString(service, "hello "+access.CallerOf(ctx).Name)
	_ = service.CloseWrite()
	return &discovery.Conn{Stream: stream}, nil
}

func TestRequestsToAProxyThatNeedsAToken(t *testing.T) {
	p, err := start(Config{Listen: "127.0.0.1:0", Dialer: greeter{}, Logger: slog.New(slog.DiscardHandler),
		Authenticate: func(_ context.Context, _, token string) (*access.Caller, error) {
			if token != "good" {
				return nil, errors.New("the token is unknown")
			}
			return access.NewCaller(access.Token, "id", "ci", nil), nil
		},
	}, func(net.IP) bool { return false })
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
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
}
