package kith

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/replication/types"
)

func TestTransactAndOperationsOnAnEmbeddedNode(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must := func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	cfg := testConfig(t)
	cfg.Operations = map[string]types.Op{"seat.book": func(o types.Object, guest []byte) ([]byte, error) {
		if holder, taken := o.State(); taken {
			return nil, api.Errorf(api.ErrCondition, "%s has the seat", holder)
		}
		o.SetState(guest)
		return o.Invoke("other", "booked", "counter.add", []byte("1"))
	}}
	must(Init(cfg.DataDir))
	node, err := Start(ctx, cfg)
	must(node, err)
	defer node.Close()
	peer, other := node.Client(), client.InGroup("other")
	must(peer.CreateGroup(ctx, "other", client.GroupSettings{}))

	holds := func(t *testing.T, name, want string, opts ...client.Option) {
		t.Helper()
		if got, err := peer.Get(ctx, name, opts...); string(got.Value) != want || err != nil && !errors.Is(err, api.ErrNotFound) {
			t.Errorf("%s is %q, %v; want %q", name, got.Value, err, want)
		}
	}
	increment := func(tx *client.Tx, name string, opts ...client.Option) {
		value, _ := tx.Get(name, opts...) // a failure dooms the run, and an absent object is 0
		n, _ := strconv.Atoi(string(value))
		tx.Put(name, fmt.Append(nil, n+1), opts...)
	}

	t.Run("an operation in Go invokes another group", func(t *testing.T) {
		if got, err := peer.Call(ctx, "7a", "seat.book", []byte("ada")); string(got) != "1" || err != nil {
			t.Errorf("got %q, %v", got, err)
		}
		if _, err := peer.Call(ctx, "7a", "seat.book", []byte("ben")); !errors.Is(err, api.ErrCondition) {
			t.Errorf("booking it again gave %v", err)
		}
		holds(t, "7a", "ada")
		holds(t, "booked", "1", other)
	})
	t.Run("rivals lose no update", func(t *testing.T) {
		var rivals sync.WaitGroup
		for range 8 {
			rivals.Go(func() {
				if err := peer.Transact(ctx, func(tx *client.Tx) error { increment(tx, "n"); increment(tx, "n", other); return nil }); err != nil {
					t.Error(err)
				}
			})
		}
		rivals.Wait()
		holds(t, "n", "8")
		holds(t, "n", "8", other)
	})
	t.Run("an error counts only if what was read is current", func(t *testing.T) {
		runs, refusal := 0, errors.New("no")
		err := peer.Transact(ctx, func(tx *client.Tx) error {
			increment(tx, "a")
			increment(tx, "b", other)
			if runs++; runs == 1 {
				_, err := peer.Put(ctx, "a", []byte("5"))
				return errors.Join(err, errors.New("stale"))
			}
			return refusal
		})
		if !errors.Is(err, refusal) || runs != 2 {
			t.Errorf("after %d runs it gave %v", runs, err)
		}
		holds(t, "a", "5")
		holds(t, "b", "", other)
	})
	t.Run("a repeat under a request id does not run", func(t *testing.T) {
		runs := 0
		for range 2 {
			err := peer.Transact(ctx, func(tx *client.Tx) (err error) {
				increment(tx, "once")
				if runs++; runs == 1 {
					_, err = peer.Put(ctx, "once", []byte("10"))
				}
				return err
			}, client.RequestID("once"))
			if err != nil || runs != 2 {
				t.Errorf("after %d runs it gave %v", runs, err)
			}
		}
		holds(t, "once", "11")
	})
}

func TestARepeatedTransactKnowsItsCommitAfterTheLockIsGone(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cfg := testConfig(t)
	if _, err := Init(cfg.DataDir); err != nil {
		t.Fatal(err)
	}
	node, err := Start(ctx, cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer node.Close()
	peer := node.Client()
	lease, err := peer.Lock(ctx, "leader")
	if err != nil {
		t.Fatal(err)
	}
	runs := 0
	pay := func() error {
		return peer.Transact(ctx, func(tx *client.Tx) error {
			_, _ = tx.Get("price")
			if runs++; runs == 1 {
				_, _ = peer.Put(ctx, "price", []byte("2")) // the first try conflicts
			}
			tx.Put("paid", []byte("yes"))
			return nil
		}, client.RequestID("pay-1"), client.Guard(lease.Fence))
	}
	if err := pay(); err != nil {
		t.Fatal(err)
	}
	_ = lease.Release(ctx)
	if err := pay(); err != nil {
		got, _ := peer.Get(ctx, "paid")
		t.Errorf("paid = %q, yet the repeat says: %v", got.Value, err)
	}
}

func TestEachRequestOfABatchHasItsOwnOutcome(t *testing.T) {
	cfg := testConfig(t)
	if _, err := Init(cfg.DataDir); err != nil {
		t.Fatal(err)
	}
	node, err := Start(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer node.Close()
	peer := client.New(cfg.DataDir)
	defer peer.Close()

	var fill client.Batch
	for i := range api.MaxTxnObjects {
		fill.Put(fmt.Sprint("k", i), fmt.Append(nil, i))
	}
	stored, err := peer.RunBatch(t.Context(), &fill)
	if err != nil {
		t.Fatal(err)
	}

	var mixed client.Batch
	mixed.Get("k999")
	mixed.Get("absent")
	mixed.Put("k1", nil, client.IfVersion(0))
	mixed.Delete("k2")
	mixed.Call("k3", "counter.add", []byte("4"))
	got, err := peer.RunBatch(t.Context(), &mixed)
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []client.BatchResult{
		{Value: []byte("999"), Version: stored[999].Version}, {Err: api.ErrNotFound}, {Err: api.ErrCondition}, {}, {Value: []byte("7")},
	} {
		if !errors.Is(got[i].Err, want.Err) || string(got[i].Value) != string(want.Value) || got[i].Version != want.Version {
			t.Errorf("request %d ended with %+v, want %+v", i, got[i], want)
		}
	}

	fill.Get("one too many")
	if _, err := peer.RunBatch(t.Context(), &fill); !errors.Is(err, api.ErrInvalid) {
		t.Errorf("a batch past the limit ended with %v", err)
	}
}
