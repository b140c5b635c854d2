package locks

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/run"
	"example.com/kith/replication"
	pb "example.com/kith/replication/locks/lockpb"
)

const ttl = 2 * time.Second

// world runs real services in virtual time, on a group and a network that fail.
type world struct {
	t       *testing.T
	ctx     context.Context
	running sync.WaitGroup

	mu       sync.Mutex
	rng      *rand.Rand
	peers    []*Service
	cut      map[peer.ID]bool
	faults   float64 // the share of messages and commits that go wrong
	objects  map[replication.Key]replication.Object
	clock    uint64 // the highest version of a deleted object
	changed  chan struct{}
	commits  int
	messages int
}

func newWorld(t *testing.T, seed uint64, peers int) *world {
	ctx, cancel := context.WithCancel(context.Background())
	w := &world{
		t: t, ctx: ctx, rng: rand.New(rand.NewPCG(seed, 0)), peers: make([]*Service, peers), cut: map[peer.ID]bool{},
		objects: map[replication.Key]replication.Object{}, changed: make(chan struct{}),
	}
	for i := range peers {
		w.boot(i)
	}
	t.Cleanup(func() {
		cancel()
		for i := range peers {
			_ = w.peer(i).Close()
		}
		w.running.Wait()
	})
	return w
}

func idOf(i int) peer.ID { return peer.ID(rune('a' + i)) }

func (w *world) locked(fn func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	fn()
}

func (w *world) peer(i int) (s *Service) {
	w.locked(func() { s = w.peers[i] })
	return s
}

func (w *world) upTo(limit time.Duration) (d time.Duration) {
	w.locked(func() { d = time.Duration(w.rng.Int64N(int64(limit))) })
	return d
}

func (w *world) fails() (fails bool) {
	w.locked(func() { fails = w.rng.Float64() < w.faults })
	return fails
}

// delay is usually short, and under faults sometimes longer than a lease.
func (w *world) delay() time.Duration {
	if w.fails() {
		return w.upTo(2 * ttl)
	}
	return time.Millisecond + w.upTo(5*time.Millisecond)
}

// boot starts a peer, in place of one that crashes without a word.
func (w *world) boot(i int) {
	var s *Service
	reaches := func() (ok bool) {
		w.locked(func() { ok = w.peers[i] == s && !w.cut[idOf(i)] })
		return ok
	}
	s = newService(idOf(i), store{
		firstVersion: func(string) uint64 { return 0 },
		transact: func(ctx context.Context, _ string, run func(txn) ([]byte, error)) (replication.Outcome, error) {
			return w.transact(ctx, reaches, run)
		},
		watch: func(ctx context.Context, k replication.Key, fn func([]replication.Object, bool) error) error {
			return w.watch(ctx, reaches, k, fn)
		},
	})
	s.dead = func(id peer.ID) (dead bool) {
		w.locked(func() { dead = w.cut[id] })
		return dead
	}
	s.send = func(to peer.ID, message *pb.Message) {
		w.locked(func() { w.messages++ })
		if reaches() && !w.fails() {
			w.running.Go(func() {
				run.Sleep(w.ctx, w.delay())
				if !s.dead(to) {
					w.peer(int(to[0]-'a')).receive(s.self, message)
				}
			})
		}
	}
	var old *Service
	w.locked(func() { old, w.peers[i] = w.peers[i], s })
	if old != nil {
		w.running.Go(func() { _ = old.Close() })
	}
}

type memoryTxn struct {
	*world
	versions []uint64
	wrote    bool
}

func (tx *memoryTxn) Get(k replication.Key) (replication.Object, error) { return tx.objects[k], nil }

func (tx *memoryTxn) Put(k replication.Key, value []byte, _ time.Duration) {
	version := tx.objects[k].Version + 1
	if version == 1 {
		version = tx.clock + 1
	}
	tx.objects[k], tx.versions, tx.wrote = replication.Object{Version: version, Value: value}, append(tx.versions, version), true
}

func (tx *memoryTxn) Delete(k replication.Key) {
	tx.clock, tx.wrote = max(tx.clock, tx.objects[k].Version), true
	delete(tx.objects, k)
}

func (w *world) transact(ctx context.Context, reaches func() bool, fn func(txn) ([]byte, error)) (outcome replication.Outcome, err error) {
	run.Sleep(ctx, w.delay())
	if ctx.Err() != nil || !reaches() {
		<-ctx.Done()
		return outcome, api.Errorf(api.ErrUnavailable, "no quorum")
	}
	w.locked(func() {
		tx := &memoryTxn{world: w}
		outcome.Result, err = fn(tx)
		if tx.wrote {
			w.commits++
			w.announce()
		}
		outcome.Versions = tx.versions
	})
	run.Sleep(ctx, w.delay())
	if ctx.Err() != nil || w.fails() {
		return replication.Outcome{}, api.Errorf(api.ErrUnknown, "no answer")
	}
	return outcome, err
}

func (w *world) announce() {
	close(w.changed)
	w.changed = make(chan struct{})
}

func (w *world) watch(ctx context.Context, reaches func() bool, k replication.Key, fn func([]replication.Object, bool) error) error {
	for known, first := uint64(0), true; reaches(); first = false {
		var object replication.Object
		var changed chan struct{}
		w.locked(func() { object, changed = w.objects[k], w.changed })
		run.Sleep(ctx, w.delay())
		var updated []replication.Object
		if object.Version != known {
			updated, known = append(updated, object), object.Version
		}
		if err := fn(updated, first); err != nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return api.ErrUnavailable
}

func (w *world) snapshot() (saved map[replication.Key]replication.Object) {
	w.locked(func() { saved = maps.Clone(w.objects) })
	return saved
}

// restore gives every saved object a version of a later epoch.
func (w *world) restore(saved map[replication.Key]replication.Object) {
	w.locked(func() {
		w.clock, w.objects = (w.clock>>32+1)<<32, maps.Clone(saved)
		for k, object := range saved {
			w.objects[k] = replication.Object{Version: w.clock, Value: object.Value}
		}
		w.announce()
	})
}

// holder is a client that has the lock.
type holder struct {
	w       *world
	at      int
	fence   *kithv1.Fence
	expires time.Time
}

var testLock = Key{api.MainGroup, "l"}

func (w *world) acquire(ctx context.Context, at int, mode api.LockMode, try bool) (*holder, error) {
	h, sent := &holder{w: w, at: at}, time.Now()
	return h, w.peer(at).Acquire(ctx, testLock, Options{TTL: ttl, Mode: mode, Try: try}, func(res *kithv1.AcquireResponse) error {
		h.fence, h.expires = res.Lease.GetFence(), sent.Add(res.Lease.GetValidFor().AsDuration())
		return nil
	})
}

func (w *world) mustAcquire(at int, mode api.LockMode, within time.Duration) *holder {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.ctx, within)
	defer cancel()
	h, err := w.acquire(ctx, at, mode, false)
	if err != nil {
		w.t.Fatalf("peer %d, in %s mode: %v", at, mode, err)
	}
	return h
}

func (h *holder) renew() error {
	sent := time.Now()
	ctx, cancel := context.WithTimeout(h.w.ctx, ttl/2)
	defer cancel()
	lease, err := h.w.peer(h.at).Renew(ctx, testLock, h.fence.GetToken())
	if err == nil {
		h.expires = sent.Add(lease.ValidFor.AsDuration())
	}
	return err
}

func (h *holder) release() {
	ctx, cancel := context.WithTimeout(h.w.ctx, ttl)
	defer cancel()
	_ = h.w.peer(h.at).Release(ctx, testLock, h.fence.GetToken())
}

func (h *holder) String() string { return fmt.Sprintf("fence %d at peer %d", h.fence.GetToken(), h.at) }

func (*memoryTxn) Prefetch(...replication.Key) {}
