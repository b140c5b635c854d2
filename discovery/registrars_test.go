package discovery

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"example.com/kith/api"
	"example.com/kith/discovery/locate"
)

func (p *testPeer) subscribed() int {
	p.locator.joining.Lock()
	defer p.locator.joining.Unlock()
	return len(p.locator.subscriptions)
}

func TestRegistrarsAnswerAndAreReplaced(t *testing.T) {
	t.Parallel()
	peers := startPeersWithTables(t, 5, 3)
	owner, asker := peers[0], peers[1]
	var names []string
	for i := range 9 {
		names = append(names, fmt.Sprint("disk-", i))
		owner.mustAdd(t, names[i], nil)
		asker.expect(t, names[i], "p0")
	}
	await(t, "no table is above M", func() bool {
		return !slices.ContainsFunc(peers, func(p *testPeer) bool { return p.subscribed() > 3 })
	})

	registrar := peers[2+slices.IndexFunc(peers[2:], func(p *testPeer) bool { return p.subscribed() > 0 })]
	other := peers[2+slices.IndexFunc(peers[2:], func(p *testPeer) bool { return p != registrar })]
	registrar.shutDown(t)
	for _, name := range names {
		await(t, "a peer with no hint finds "+name+" by multicast alone", func() bool {
			found, _, _ := other.Look(t.Context(), name, LookOptions{Strategy: string(locate.Group)})
			return len(found) == 1
		})
	}
	owner.shutDown(t)
	asker.expect(t, names[len(names)-1])
}

func TestLookupsFollowAMovingResource(t *testing.T) {
	t.Parallel()
	peers := startPeers(t, 4)
	peers[0].mustAdd(t, "rover", map[string]string{"k": "v"})
	ctx, stop := context.WithCancel(t.Context())
	var askers sync.WaitGroup
	for _, p := range peers[2:] {
		askers.Go(func() {
			for ctx.Err() == nil {
				if found, err := p.Locate(ctx, "rover"); ctx.Err() == nil && (err != nil || found[0].Attrs["k"] != "v") {
					t.Errorf("%s found %v: %v", p.name, found, err)
				}
			}
		})
	}
	for i := 1; i <= 20; i++ {
		// Each peer takes its turn to ask for the move, whether or not it is the holder.
		if moved, err := peers[i%4].Move(ctx, "rover", peers[i%3].name); err != nil || moved.PeerName != peers[i%3].name {
			t.Errorf("move %d: %+v, %v", i, moved, err)
		}
	}
	stop()
	askers.Wait()
	peers[3].expect(t, "rover", "p2")
}

func TestCrossingMovesLoseNothing(t *testing.T) {
	t.Parallel()
	peers := startPeers(t, 2)
	for i := range 20 {
		name := fmt.Sprint("shared-", i)
		peers[0].mustAdd(t, name, nil)
		peers[1].mustAdd(t, name, nil)
		var moves sync.WaitGroup
		for from, p := range peers {
			moves.Go(func() {
				if _, err := p.Move(t.Context(), name, peers[1-from].name); err != nil && !errors.Is(err, api.ErrCondition) {
					t.Error(err)
				}
			})
		}
		moves.Wait()
		if _, err := peers[0].Locate(t.Context(), name); err != nil {
			t.Fatal(err)
		}
	}
}

func TestMovesThatWouldLoseOrExposeSomething(t *testing.T) {
	t.Parallel()
	peers := startPeers(t, 3)
	a, b, c := peers[0], peers[1], peers[2]
	ctx := t.Context()
	a.mustAdd(t, "twice", map[string]string{"of": "a"})
	b.mustAdd(t, "twice", map[string]string{"of": "b"})
	_, err := a.Add(ctx, Spec{Name: "service", Port: 1001})
	if err := errors.Join(err, a.Publish("probe", []Spec{{Name: "probed"}})); err != nil {
		t.Fatal(err)
	}
	for _, move := range []struct {
		by       *testPeer
		name, to string
		want     error
	}{
		{a, "twice", "p1", api.ErrCondition},
		{c, "twice", "p2", api.ErrCondition},
		{c, "service", "p1", api.ErrCondition},
		{a, "probed", "p1", api.ErrCondition},
		{a, "twice", "nobody", api.ErrNotFound},
		{a, "nothing", "p1", api.ErrNotFound},
		{a, "service", "p0", nil},
	} {
		if _, err := move.by.Move(ctx, move.name, move.to); !errors.Is(err, move.want) {
			t.Errorf("%s moves %s to %s: %v, want %v", move.by.name, move.name, move.to, err, move.want)
		}
	}
	if len(a.Local()) != 3 || len(b.Local()) != 1 || len(c.Local()) != 0 {
		t.Fatalf("they hold %v, %v and %v", a.Local(), b.Local(), c.Local())
	}
	if _, err := b.Add(ctx, Spec{Name: "service", Port: 1002}); err != nil {
		t.Fatal(err)
	}
	if moved, err := a.Move(ctx, "service", "p1"); err != nil || moved.Port != 1002 {
		t.Errorf("to a peer with a port of its own: %+v, %v", moved, err)
	}
}
