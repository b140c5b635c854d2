package discovery

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/access"
	"example.com/kith/internal/duplex"
)

// echo is a service that reads to the end, and then answers with its holder's name and what it read.
type echo struct {
	holder   string
	received atomic.Int64
	refuse   atomic.Bool
	stall    atomic.Bool
}

func (e *echo) open(ctx context.Context, _ Caller) (duplex.Stream, error) {
	if e.stall.Load() {
		<-ctx.Done()
	}
	if e.refuse.Load() || ctx.Err() != nil {
		return nil, errors.New("connection refused")
	}
	service, inner := duplex.Pipe(Addr{}, Addr{})
	go e.serve(service)
	return inner, nil
}

func (e *echo) serve(conn net.Conn) {
	defer conn.Close()
	request, err := io.ReadAll(conn)
	e.received.Add(int64(len(request)))
	if err == nil {
		fmt.Fprintf(conn, "%s %s", e.holder, request)
	}
}

func (p *testPeer) offerEcho(t *testing.T, spec Spec) *echo {
	t.Helper()
	e := &echo{holder: p.name}
	spec.Open = e.open
	if _, err := p.hold(t.Context(), "test", spec); err != nil {
		t.Fatal(err)
	}
	return e
}

// listenEcho serves an echo on a port of loopback.
func listenEcho(t *testing.T, name string) netip.AddrPort {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go (&echo{holder: name}).serve(conn)
		}
	}()
	return listener.Addr().(*net.TCPAddr).AddrPort()
}

// request sends one byte on a new connection, and returns who has answered.
func (p *testPeer) request(ctx context.Context, target Target) (holder string, err error) {
	conn, err := p.Dialer().Dial(ctx, target)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_, err = conn.Write([]byte("x"))
	if err := errors.Join(err, conn.CloseWrite()); err != nil {
		return "", err
	}
	reply, err := io.ReadAll(conn)
	return strings.TrimSuffix(string(reply), " x"), err
}

func TestDialTakesTheRoundTripsOfTCPAndFailsOver(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) }) // the libraries' last timers run out
		const rtt = 50 * time.Millisecond
		peers := startHosts(t, 3, rtt)
		a, b := peers[1].offerEcho(t, Spec{Name: "db"}), peers[2].offerEcho(t, Spec{Name: "db"})
		sent := int64(0)
		requests := func(count int, limit time.Duration) map[string]int {
			t.Helper()
			served := map[string]int{}
			for range count {
				began := time.Now()
				holder, err := peers[0].request(t.Context(), Target{Name: "db"})
				if took := time.Since(began); err != nil || took > limit {
					t.Fatalf("a request took %v, and may take %v: %v", took, limit, err)
				}
				served[holder]++
				sent++
			}
			return served
		}
		requests(1, time.Minute)
		time.Sleep(10 * time.Second) // what is remembered is used however old it is
		if served := requests(60, 2*rtt+rtt/10); served["p1"] == 0 || served["p2"] == 0 {
			t.Errorf("two equal holders served %v", served)
		}
		a.refuse.Store(true)
		if served := requests(20, 3*rtt+rtt/10); served["p2"] != 20 {
			t.Errorf("with p1 refusing: %v", served)
		}
		if holder, err := peers[0].request(t.Context(), Target{Name: "db", Peer: "p1"}); !errors.Is(err, api.ErrUnavailable) {
			t.Errorf("a connection for p1 alone went to %q: %v", holder, err)
		}
		a.refuse.Store(false)
		b.stall.Store(true)
		if served := requests(20, lateAfter+8*rtt); served["p1"] != 20 {
			t.Errorf("with p2 silent: %v", served)
		}
		time.Sleep(time.Minute)
		if received := a.received.Load() + b.received.Load(); received != sent {
			t.Errorf("%d bytes were sent, and the services received %d", sent, received)
		}
	})
}

func TestDialTargets(t *testing.T) {
	t.Parallel()
	peers := startPeers(t, 3)
	user, holder, other := peers[0], peers[1], peers[2]
	wiki, nas := listenEcho(t, "wiki"), listenEcho(t, "nas")
	add := func(spec Spec) {
		t.Helper()
		if _, err := holder.Add(t.Context(), spec); err != nil {
			t.Fatal(err)
		}
	}
	add(Spec{Name: "Wiki", Port: int(wiki.Port())})
	add(Spec{Name: "nas", Address: fmt.Sprint("localhost:", nas.Port())})
	add(Spec{Name: "printer-1", Address: "127.0.0.2:631"})
	add(Spec{Name: "printer-2", Address: "127.0.0.3:631"})
	add(Spec{Name: "private", Port: int(listenEcho(t, "private").Port()), Allow: []string{"p2", "token:ci"}})
	add(Spec{Name: "plain"})
	holder.offerEcho(t, Spec{Name: "named", Allow: []string{"p0"}})
	as := func(role access.Role, name string, grants ...string) *access.Caller {
		parsed, err := access.ParseAll(grants)
		if err != nil {
			t.Fatal(err)
		}
		return access.NewCaller(role, "id-of-"+name, name, parsed)
	}
	for _, c := range []struct {
		from   *testPeer
		caller *access.Caller
		target Target
		want   any // who answers, or the kind of the error
	}{
		{user, nil, Target{Name: "Wiki"}, "wiki"},
		{user, nil, Target{Name: "wiki", AnyCase: true}, "wiki"},
		{holder, nil, Target{Name: "nas"}, "nas"},
		{user, nil, Target{Name: "nas", Peer: "P1.peer.kith"}, "nas"},
		{user, nil, Target{Name: "nas", Peer: holder.self.String()}, "nas"},
		{user, nil, Target{Name: "nas", Peer: "p2"}, api.ErrNotFound},
		{user, nil, Target{Name: "nas", Peer: "p"}, api.ErrNotFound},
		{user, nil, Target{Name: "nas", UDP: true}, api.ErrNotFound},
		{user, nil, Target{Name: "nas", Peer: "p1", UDP: true}, api.ErrNotFound},
		{user, nil, Target{Name: "plain"}, api.ErrNotFound},
		{user, nil, Target{Peer: "p1", Port: int(nas.Port())}, "nas"},
		{holder, nil, Target{Peer: "p1", Port: int(wiki.Port())}, "wiki"},
		{user, nil, Target{Peer: "p1", Port: int(listenEcho(t, "unpublished").Port())}, api.ErrNotFound},
		{user, nil, Target{Peer: "p1", Port: 631}, api.ErrCondition},
		{user, nil, Target{Name: "private"}, api.ErrDenied},
		{other, nil, Target{Name: "private"}, "private"},
		{user, nil, Target{Name: "named"}, "p1"},
		{other, nil, Target{Name: "named"}, api.ErrDenied},
		{user, as(access.Guest, "p0", "service:*"), Target{Name: "named"}, api.ErrDenied},
		{other, as(access.Token, "web", "service:*"), Target{Name: "private"}, api.ErrDenied},
		{user, as(access.Token, "ci", "service:*"), Target{Name: "private"}, "private"},
		{user, as(access.Token, "ci", "service:Wiki"), Target{Name: "wiki", AnyCase: true}, "wiki"},
		{user, as(access.Token, "ci", "service:Wiki"), Target{Name: "nas", AnyCase: true}, api.ErrDenied},
		{user, as(access.Token, "ci", "service:Wiki"), Target{Peer: "p1", Port: int(nas.Port())}, api.ErrDenied},
	} {
		got, err := c.from.request(access.WithCaller(t.Context(), c.caller), c.target)
		if kind, fails := c.want.(error); fails && !errors.Is(err, kind) || !fails && (err != nil || got != c.want) {
			t.Errorf("%s dials %+v as %v: got %q, %v; want %v", c.from.name, c.target, c.caller, got, err, c.want)
		}
	}
	if _, err := holder.Add(t.Context(), Spec{Name: "typo", Port: 1, Allow: []string{"nobody"}}); !errors.Is(err, api.ErrNotFound) {
		t.Errorf("allowing a peer that does not exist: %v", err)
	}
	if _, err := holder.Move(t.Context(), "nas", "p2"); !errors.Is(err, api.ErrCondition) {
		t.Errorf("a move chose another peer's address: %v", err)
	}

	caller := as(access.Token, "ci", "service:nas")
	conn, err := user.Dialer().Dial(access.WithCaller(t.Context(), caller), Target{Name: "nas"})
	if err != nil {
		t.Fatal(err)
	}
	caller.SetGrants(nil)
	if _, err := bufio.NewReader(conn).ReadByte(); err == nil || errors.Is(err, io.EOF) {
		t.Errorf("a connection whose grant has ended reads %v", err)
	}

	defer holder.Dialer().Avoid(Target{Name: "nas"}, netip.AddrPortFrom(netip.IPv4Unspecified(), nas.Port()))()
	if _, err := user.request(t.Context(), Target{Name: "nas"}); err == nil || !strings.Contains(err.Error(), "another --listen") {
		t.Errorf("a service whose address is its own forward: %v", err)
	}
}

func TestParseHost(t *testing.T) {
	for host, want := range map[string]Target{
		"Wiki.KITH.":             {Name: "Wiki", AnyCase: true},
		"api.prod.resource.kith": {Name: "api.prod", AnyCase: true},
		"peer.kith":              {Name: "peer", AnyCase: true},
		"a.peer.resource.kith":   {Name: "a.peer", AnyCase: true},
		"web1.lan.peer.kith":     {Peer: "web1.lan", Port: 22},
		"kith":                   {},
		".kith":                  {},
		"127.0.0.1":              {},
		"wiki.kith.example":      {},
	} {
		if got, err := ParseHost(host, 22); got != want || errors.Is(err, api.ErrDenied) != (want == Target{}) {
			t.Errorf("%s: %+v, %v", host, got, err)
		}
	}
}
