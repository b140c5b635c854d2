package overlay

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/internal/ledger/ledgertest"
	"example.com/kith/overlay/admission"
	"example.com/kith/overlay/internal/protofile"
	pb "example.com/kith/overlay/overlaypb"
)

const longWait = time.Minute

// The files of a data directory. Released versions wrote them, so their names stay.
const keyFile, membershipFile, bookFile = "identity.key", "membership", "peers"

var (
	onTCP  = ma.StringCast("/ip4/127.0.0.1/tcp/0")
	onQUIC = ma.StringCast("/ip4/127.0.0.1/udp/0/quic-v1")
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(longWait); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func receive[T any](t testing.TB, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(longWait):
		t.Fatal("nothing arrived")
		panic("unreachable")
	}
}

func wantError(t testing.TB, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Fatalf("got error %v, want one that says %q", err, word)
		}
	}
}

// open starts a peer on loopback, without joining.
func open(t testing.TB, cfg Config) *Network {
	t.Helper()
	if cfg.Dir == "" {
		cfg.Dir = t.TempDir()
	}
	if cfg.Listen == nil {
		cfg.Listen = []ma.Multiaddr{onTCP, onQUIC}
	}
	n, err := Open(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := n.Close(); err != nil {
			t.Error(err)
		}
	})
	return n
}

func join(t testing.TB, n *Network) error {
	ctx, cancel := context.WithTimeout(t.Context(), longWait)
	defer cancel()
	return n.Join(ctx)
}

func start(t testing.TB, cfg Config) *Network {
	t.Helper()
	n := open(t, cfg)
	if err := join(t, n); err != nil {
		t.Fatal(err)
	}
	return n
}

// ledgers holds the ledger that each network's admins share, by network ID.
var ledgers sync.Map

func found(t testing.TB, listen ...ma.Multiaddr) *Network {
	t.Helper()
	dir := t.TempDir()
	must(admission.Found(dir))
	n := start(t, Config{Dir: dir, Listen: listen})
	shared := new(ledgertest.Ledger)
	ledgers.Store(n.NetworkID(), shared)
	n.SetLedger(shared)
	return n
}

func invite(t testing.TB, admin *Network, o admission.InviteOptions) string {
	return must(admin.Invite(t.Context(), o))
}

// add returns a new member that is connected to admin and shares its ledger.
func add(t testing.TB, admin *Network, role string) *Network {
	t.Helper()
	n := start(t, Config{Token: invite(t, admin, admission.InviteOptions{Role: role}), Listen: admin.cfg.Listen})
	shared, _ := ledgers.Load(admin.NetworkID())
	n.SetLedger(shared.(*ledgertest.Ledger))
	awaitMesh(t, admin, n)
	return n
}

func awaitMesh(t testing.TB, members ...*Network) {
	t.Helper()
	for _, a := range members {
		for _, b := range members {
			eventually(t, "the members are connected", func() bool {
				c, _ := a.book.Get(b.ID())
				return a == b || (a.Connected(b.ID()) && len(c.Announced) > 0)
			})
		}
	}
}

func restart(t testing.TB, n *Network) *Network {
	t.Helper()
	_ = n.Close()
	return start(t, Config{Dir: n.cfg.Dir, Listen: n.cfg.Listen})
}

func copyDir(t testing.TB, dir string) string {
	clone := t.TempDir()
	for _, name := range []string{keyFile, membershipFile, bookFile} {
		if err := os.WriteFile(clone+"/"+name, must(os.ReadFile(dir+"/"+name)), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return clone
}

func readMembership(dir string) (*pb.Membership, error) {
	saved := new(pb.Membership)
	return saved, protofile.Read(dir, membershipFile, saved)
}

func addrOf(n *Network) ma.Multiaddr {
	return must(peer.AddrInfoToP2pAddrs(&peer.AddrInfo{ID: n.ID(), Addrs: n.Addrs()}))[0]
}

func eventsOf(n *Network, kind EventKind) <-chan Event {
	events := make(chan Event, 100)
	n.Watch(func(e Event) {
		if e.Kind == kind {
			events <- e
		}
	})
	return events
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *logBuffer) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelDebug}))
}
