package integration

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/causalcheck"
)

// weakHistory is what one client at each peer has done in a causal or slow group.
type weakHistory struct {
	t        *testing.T
	group    string
	clients  []*client.Client
	sessions [][]causalcheck.Op
}

const weakKeys = 6

func newWeakHistory(t *testing.T, group string, clients ...*client.Client) *weakHistory {
	return &weakHistory{t, group, clients, make([][]causalcheck.Op, len(clients))}
}

// work has some of the clients read and write at once. Every step must succeed.
func (h *weakHistory) work(who ...int) {
	var workers sync.WaitGroup
	for _, i := range who {
		workers.Go(func() {
			ctx, cancel := context.WithTimeout(h.t.Context(), patience)
			defer cancel()
			rng := rand.New(rand.NewPCG(uint64(i), uint64(len(h.sessions[i]))))
			for range 60 {
				if err := h.step(ctx, i, fmt.Sprint("k", rng.IntN(weakKeys)), rng.IntN(3) == 0); err != nil {
					h.t.Errorf("client %d: %v", i, err)
					return
				}
			}
		})
	}
	workers.Wait()
}

func (h *weakHistory) step(ctx context.Context, i int, key string, write bool) (err error) {
	op, group := causalcheck.Op{Write: write, Key: key}, client.InGroup(h.group)
	if write {
		op.Value = fmt.Sprint(i, "/", len(h.sessions[i]))
		op.Version, err = h.clients[i].Put(ctx, key, []byte(op.Value), group)
	} else if object, failure := h.clients[i].Get(ctx, key, group); !errors.Is(failure, api.ErrNotFound) {
		op.Value, op.Version, err = string(object.Value), object.Version, failure
	}
	if err == nil {
		h.sessions[i] = append(h.sessions[i], op)
	}
	return err
}

// converges waits until every peer has each key's write of the highest version.
func (h *weakHistory) converges(check func([][]causalcheck.Op) error) {
	h.t.Helper()
	latest := map[string]uint64{}
	for _, op := range slices.Concat(h.sessions...) {
		latest[op.Key] = max(latest[op.Key], op.Version)
	}
	eventually(h.t, func(ctx context.Context) error {
		for i := range h.clients {
			for key, version := range latest {
				if err := h.step(ctx, i, key, false); err != nil || h.sessions[i][len(h.sessions[i])-1].Version != version {
					return errors.Join(err, fmt.Errorf("client %d lacks version %d of %s", i, version, key))
				}
			}
		}
		return nil
	})
	if err := check(h.sessions); err != nil {
		h.t.Fatal(err)
	}
}

// The sides take turns at being frozen, so that each works without hearing the other.
func TestWeakGroupsWorkAcrossAPartition(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 4)
	eventually(t, n.whole)
	p := n.peers
	var histories []*weakHistory
	for _, kind := range []api.Consistency{api.Causal, api.Slow} {
		if group := p[0].group("create", string(kind), "--members=p1,p2,p3", "--consistency", string(kind)); group.Consistency != kind {
			t.Fatalf("%+v", group)
		}
		histories = append(histories, newWeakHistory(t, string(kind), p[0].Client, p[1].Client, p[2].Client, p[3].Client))
	}
	work := func(who ...int) {
		for _, h := range histories {
			h.work(who...)
		}
	}
	work(0, 1, 3)
	p[2].freeze()
	p[3].freeze()
	work(0, 1)
	p[0].cli("put", "left", "v", "--group=causal").ok()
	p[0].freeze()
	p[1].freeze()
	p[2].thaw()
	p[3].Kill()
	p[3].start() // with no quorum of any group, and no replica of its own
	work(2, 3)
	p[3].cli("get", "left", "--group=causal").fails(3)
	p[0].thaw()
	p[1].thaw()
	work(0, 1, 2, 3)
	histories[0].converges(causalcheck.Causal)
	histories[1].converges(causalcheck.Slow)
}

func (p *node) awaitValue(group, name, want string) {
	p.t.Helper()
	eventually(p.t, func(ctx context.Context) error {
		object, err := p.Client.Get(ctx, name, client.InGroup(group))
		if err == nil && string(object.Value) != want {
			err = fmt.Errorf("%s has %.80q", p.Name, object.Value)
		}
		return err
	})
}

func TestTheLifeOfACausalGroup(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 4)
	n.awaitReplicas(3)
	eventually(t, n.whole)
	p := n.peers
	in := func(args ...string) []string { return append(args, "--group=c", "--timeout=50s") }
	p[0].cli("group", "create", "c", "--consistency=eventual").fails(2, "strict, ordered, causal or slow")
	p[0].group("create", "c", "--consistency=causal", "--members=p2")

	// p1 has no copy, so it is the replica that refuses.
	for _, at := range p[:2] {
		for _, args := range [][]string{{"call", "n", "counter.add", "1"}, {"publish", "t", "m"}} {
			at.cli(in(args...)...).fails(2, "is causal", "quorum")
		}
		at.cli("lock", "l", "--group=c", "--", "true").fails(2, "is causal")
		at.pipe([]byte("steps: [{put: k, value: v}, {put: k, value: v, group: c}]"), "txn", "-").fails(2, "is causal")
	}
	p[0].cli(in("backup", "-")...).fails(2, "is causal")
	p[0].cli("backup", n.dir+"/main.kith").ok()
	p[0].cli(in("restore", n.dir+"/main.kith", "--force")...).fails(2, "is causal")
	p[1].cli(in("put", "k", "v", "--if-version=0")...).fails(2, "a condition")
	p[1].cli(in("put", "k", "v", "--ttl=1h")...).fails(2, "time to live")
	p[1].pipe(make([]byte, api.MaxValueBytes+1), in("put", "k", "-")...).fails(2, "4 MiB")

	version := p[1].cli(in("put", "k", "v", "--id=once")...).ok()
	big := string(largeValue(1)[:api.MaxValueBytes]) // so that the first copy takes several pages
	for _, name := range []string{"big/1", "big/2"} {
		p[1].pipe([]byte(big), in("put", name, "-")...).ok()
	}
	p[2].cli(in("get", "big/2")...).prints(big)
	p[2].cli(in("put", "k", "v", "--id=once")...).prints(version)
	p[2].cli(in("result", "once")...).ok()
	if listed := decode[[]struct{ Name string }](p[2].cli(in("list", "big/", "--after=big/1", "--json")...)); fmt.Sprint(listed) != "[{big/2}]" {
		t.Fatal(listed)
	}
	type event struct {
		Name    string
		Deleted bool
	}
	watch := startFeed[event](t, p[1].Dir, "watch", "k", "--group=c")
	for _, want := range []string{"[{k false}]", "[{k false} {k true}]"} {
		eventually(t, func(context.Context) error {
			if got := fmt.Sprint(watch.all()); got != want {
				return fmt.Errorf("the watch shows %s", got)
			}
			return nil
		})
		p[2].cli(in("delete", "k")...)
	}
	p[2].cli(in("delete", "k")...).fails(3)

	// The objects outlive every peer that had them, and a recovery.
	p[0].group("set", "c", "--members=p2,p4")
	p[2].cli(in("put", "last", "words")...).ok()
	p[2].cli("leave", "--timeout=50s").ok()
	p[3].awaitValue("c", "last", "words")
	p[0].group("set", "c", "--members=p1,p2")
	p[1].Kill()
	eventually(t, func(context.Context) error { return p[0].cli("group", "recover", "c", "--force").err() })
	p[0].awaitValue("c", "last", "words")

	p[0].cli("group", "delete", "c").fails(4, "holds objects")
	p[0].cli("group", "delete", "c", "--force", "--timeout=50s").ok()
	eventually(t, func(ctx context.Context) error {
		if _, err := p[3].Client.Put(ctx, "k", nil, client.InGroup("c")); !errors.Is(err, api.ErrNotFound) {
			return errors.Join(err, errors.New("a put does not say that the group is gone"))
		}
		return nil
	})
	p[0].group("create", "c", "--members=p1")
	p[1].start() // with a copy of the old group
	eventually(t, func(context.Context) error { return p[1].cli("call", "n", "counter.add", "1", "--group=c").err() })
	p[1].cli(in("get", "last")...).fails(3)
}

func TestACausalGroupIsDeletedOnlyIfKnownToBeEmpty(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 2)
	admin, replica := n.peers[0], n.peers[1]
	admin.group("create", "c", "--consistency=causal", "--members=p2")
	replica.cli("put", "k", "v", "--group=c", "--timeout=50s").ok()
	replica.Kill()
	admin.awaitState(replica, client.Dead)
	admin.cli("group", "delete", "c", "--timeout=50s").fails(5, "cannot tell", "--force")

	replica.start()
	admin.awaitValue("c", "k", "v")
	admin.cli("group", "delete", "c", "--timeout=50s").fails(4, "holds objects")
	replica.cli("delete", "k", "--group=c").ok()
	eventually(t, func(context.Context) error { return admin.cli("group", "delete", "c").err() })
}
