// Package peertest runs peers within a test's process, without the control API.
package peertest

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/discovery"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	"example.com/kith/overlay/admission"
	"example.com/kith/replication"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/replica"
	"example.com/kith/replication/types"
	"github.com/multiformats/go-multiaddr"
)

// Check ends the test if err is not nil.
func Check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Peer is a peer within the test's process, without the control API.
type Peer struct {
	*replication.Service
	replication.Config
	Name string
	Stop func()
}

// Must returns a function that gives the value, or ends the test with the error.
func Must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// Context returns a context whose deadline a passing test never reaches.
func Context(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// WaitUntil polls until a condition holds.
func WaitUntil(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for ctx := Context(t); !holds(); {
		if !run.Sleep(ctx, 5*time.Millisecond) {
			t.Fatal("waited in vain until ", what)
		}
	}
}

// Start returns a network on loopback: first the three replicas of the
// main group, and then the others. opsOf, if set, gives each peer's operations.
func Start(t *testing.T, count int, opsOf func(name string) map[string]types.Op) []*Peer {
	peers := []*Peer{startPeer(t, "p0", "", opsOf)}
	token := Must(peers[0].Network.Invite(Context(t), admission.InviteOptions{Uses: count}))(t)
	for i := 1; i < count; i++ {
		peers = append(peers, startPeer(t, fmt.Sprint("p", i), token, opsOf))
		if i == 2 {
			WaitUntil(t, "there are three replicas", func() bool {
				route, _, err := peers[0].Inspector.Confirm(Context(t), api.MainGroup)
				return err == nil && len(replica.Members(route.Config)) == 3
			})
		}
	}
	WaitUntil(t, "all see each other", func() bool {
		return !slices.ContainsFunc(peers, func(a *Peer) bool {
			return slices.ContainsFunc(peers, func(b *Peer) bool { return !a.Peers.Alive(b.Peers.Self) })
		})
	})
	return peers
}

func startPeer(t *testing.T, name, token string, opsOf func(string) map[string]types.Op) *Peer {
	dir, log := t.TempDir(), slog.New(slog.DiscardHandler)
	var closers []func() error
	stop := sync.OnceFunc(func() {
		for _, closePart := range slices.Backward(closers) {
			_ = closePart()
		}
	})
	t.Cleanup(stop)
	cfg := replication.Config{Logger: log, Store: Must(store.Open(filepath.Join(dir, "store"), log))(t)}
	if opsOf != nil {
		cfg.Operations = opsOf(name)
	}
	closers = append(closers, cfg.Store.Close)
	if token == "" {
		if err := replication.Found(cfg.Store, Must(admission.Found(dir))(t)); err != nil {
			t.Fatal(err)
		}
	}
	loopback := []multiaddr.Multiaddr{multiaddr.StringCast("/ip4/127.0.0.1/tcp/0")}
	cfg.Network = Must(overlay.Open(overlay.Config{Dir: dir, Token: token, Listen: loopback, Logger: log}))(t)
	closers = append(closers, cfg.Network.Close)
	cfg.Monitor = Must(monitor.Start(monitor.Config{Network: cfg.Network, Store: cfg.Store, Name: name, Logger: log}))(t)
	closers = append(closers, cfg.Monitor.Close)
	cfg.Directory = Must(discovery.Start(discovery.Config{Network: cfg.Network, Store: cfg.Store, Monitor: cfg.Monitor, Logger: log}))(t)
	closers = append(closers, cfg.Directory.Close)
	s := Must(replication.Start(cfg))(t)
	closers = append(closers, s.Close)
	cfg.Network.SetLedger(s.Ledger())
	if err := cfg.Network.Join(Context(t)); err != nil {
		t.Fatal(err)
	}
	return &Peer{s, cfg, name, stop}
}

// Outcome returns what a call returned, or its error in brackets.
func (p *Peer) Outcome(ctx context.Context, req *kithv1.CallRequest) string {
	res, err := p.Call(ctx, req)
	if err != nil {
		return fmt.Sprintf("[%v]", err)
	}
	return string(res.Result)
}

// Put is as in the control API.
func (p *Peer) Put(ctx context.Context, req *kithv1.PutRequest) (version uint64, err error) {
	txn, err := objects.PutTxn(req)
	if err != nil {
		return 0, err
	}
	return p.Objects().Put(ctx, txn)
}

// Get is as in the control API.
func (p *Peer) Get(ctx context.Context, req *kithv1.GetRequest) (*kithv1.GetResponse, error) {
	return p.Objects().Get(ctx, cmp.Or(req.Group, api.MainGroup), req.Name)
}

// Call is as in the control API.
func (p *Peer) Call(ctx context.Context, req *kithv1.CallRequest) (*kithv1.CallResponse, error) {
	txn, err := objects.CallTxn(req)
	if err != nil {
		return nil, err
	}
	result, err := p.Objects().Call(ctx, txn, req.Threads, req.Decentralised)
	return &kithv1.CallResponse{Result: result}, err
}

// CommitAndDie commits a put in another group, and leaves it there as a mark.
func (p *Peer) CommitAndDie(t *testing.T, primary, other, name string) {
	attempt := &objectpb.Attempt{Id: []byte(name), Primary: primary}
	part := &objectpb.Part{Group: other, Changes: []*objectpb.Change{{Key: []byte(objects.UserPrefix + name), Value: []byte("1")}}}
	run := func(group string, cmd *objectpb.Command) {
		if Must(p.Client.Once(Context(t), group, cmd))(t).Conflict {
			t.Fatalf("%v met a conflict", cmd)
		}
	}
	run(primary, &objectpb.Command{Action: &objectpb.Command_Begin{Begin: &objectpb.Begin{Attempt: attempt.Id, Groups: []string{other}}}})
	run(other, &objectpb.Command{Action: &objectpb.Command_Hold{Hold: &objectpb.Hold{Attempt: attempt, Part: part}}})
	run(primary, &objectpb.Command{Action: &objectpb.Command_Commit{Commit: &objectpb.Commit{Attempt: attempt.Id}}})
}

// WithGroups makes the test parallel, and returns a lone peer that has these groups.
func WithGroups(t *testing.T, names ...string) *Peer {
	t.Parallel()
	p := Start(t, 1, nil)[0]
	for _, name := range names {
		Must(p.Admin.Create(Context(t), name, nil))(t)
	}
	return p
}
