package replication

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/multiformats/go-multiaddr"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/discovery"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	"example.com/kith/replication/types"
)

// testPeer is a peer within the test's process, without the control API.
type testPeer struct {
	*Service
	name string
	stop func()
}

func orFatal[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// patiently returns a context whose deadline a passing test never reaches.
func patiently(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func waitUntil(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for ctx := patiently(t); !holds(); {
		if !run.Sleep(ctx, 5*time.Millisecond) {
			t.Fatal("waited in vain until ", what)
		}
	}
}

// startPeers returns a network on loopback: first the three replicas of the
// main group, and then the others. opsOf gives each peer's operations.
func startPeers(t *testing.T, count int, opsOf func(name string) map[string]types.Op) []*testPeer {
	peers := []*testPeer{startPeer(t, "p0", "", opsOf)}
	token := orFatal(peers[0].Network.Invite(patiently(t), overlay.InviteOptions{Uses: count}))(t)
	for i := 1; i < count; i++ {
		if peers = append(peers, startPeer(t, fmt.Sprint("p", i), token, opsOf)); i == 2 {
			waitUntil(t, "there are three replicas", func() bool {
				route, _, err := peers[0].confirm(patiently(t), api.MainGroup)
				return err == nil && len(membersOf(route.config)) == 3
			})
		}
	}
	waitUntil(t, "all see each other", func() bool {
		return !slices.ContainsFunc(peers, func(a *testPeer) bool {
			return slices.ContainsFunc(peers, func(b *testPeer) bool { return !a.alive(b.self) })
		})
	})
	return peers
}

func startPeer(t *testing.T, name, token string, opsOf func(string) map[string]types.Op) *testPeer {
	dir, log := t.TempDir(), slog.New(slog.DiscardHandler)
	var closers []func() error
	stop := sync.OnceFunc(func() {
		for _, closePart := range slices.Backward(closers) {
			_ = closePart()
		}
	})
	t.Cleanup(stop)
	cfg := Config{Logger: log, Operations: opsOf(name), Store: orFatal(store.Open(filepath.Join(dir, "store"), log))(t)}
	closers = append(closers, cfg.Store.Close)
	if token == "" {
		if err := Found(cfg.Store, orFatal(overlay.Found(dir))(t)); err != nil {
			t.Fatal(err)
		}
	}
	loopback := []multiaddr.Multiaddr{multiaddr.StringCast("/ip4/127.0.0.1/tcp/0")}
	cfg.Network = orFatal(overlay.Open(overlay.Config{Dir: dir, Token: token, Listen: loopback, Logger: log}))(t)
	closers = append(closers, cfg.Network.Close)
	cfg.Monitor = orFatal(monitor.Start(monitor.Config{Network: cfg.Network, Store: cfg.Store, Name: name, Logger: log}))(t)
	closers = append(closers, cfg.Monitor.Close)
	cfg.Directory = orFatal(discovery.Start(discovery.Config{Network: cfg.Network, Store: cfg.Store, Monitor: cfg.Monitor, Logger: log}))(t)
	closers = append(closers, cfg.Directory.Close)
	s := orFatal(Start(cfg))(t)
	closers = append(closers, s.Close)
	cfg.Network.SetLedger(s.Ledger())
	if err := cfg.Network.Join(patiently(t)); err != nil {
		t.Fatal(err)
	}
	return &testPeer{s, name, stop}
}

// calls returns what a call returned, or its error in brackets.
func (p *testPeer) calls(ctx context.Context, req *kithv1.CallRequest) string {
	res, err := p.Call(ctx, req)
	if err != nil {
		return fmt.Sprintf("[%v]", err)
	}
	return string(res.Result)
}
