package groups_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/replication/internal/peertest"
)

func TestDeletingAndLeavingLoseNothing(t *testing.T) {
	t.Parallel()
	peers := peertest.Start(t, 3, nil)
	admin := peers[0]
	create := func(name string, members ...string) {
		peertest.Must(admin.Admin.Create(peertest.Context(t), name, &kithv1.GroupSettings{Members: members}))(t)
	}
	briefly := func() context.Context {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		t.Cleanup(cancel)
		return ctx
	}
	create("pair", "p0", "p2")
	create("scratch", "p0")
	admin.CommitAndDie(t, "scratch", "pair", "first")
	peertest.Check(t, admin.Admin.Delete(peertest.Context(t), "scratch", false))
	peertest.Must(admin.Get(peertest.Context(t), &kithv1.GetRequest{Group: "pair", Name: "first"}))(t)

	create("scratch", "p0")
	admin.CommitAndDie(t, "scratch", "pair", "second")
	peers[2].Stop()
	if err := admin.Admin.Delete(briefly(), "scratch", true); !errors.Is(err, api.ErrUnavailable) {
		t.Errorf("deleting the only record of a committed write gave %v", err)
	}

	readOnly := func(name string) bool {
		return peertest.Must(admin.Inspector.Show(peertest.Context(t), name))(t).ReadOnly
	}
	peertest.WaitUntil(t, "one replica of two serves only reads", func() bool { return readOnly("pair") })
	peertest.WaitUntil(t, "two of three serve writes too", func() bool { return !readOnly(api.MainGroup) })

	peertest.WaitUntil(t, "p2 is missed", func() bool { return !peers[1].Peers.Alive(peers[2].Peers.Self) })
	if err := peers[1].Departure.HandOver(briefly()); !errors.Is(err, api.ErrUnavailable) || !strings.Contains(err.Error(), "p2") {
		t.Errorf("leaving the main group to one live replica and a dead one gave %v", err)
	}
	peertest.Must(admin.Admin.Set(peertest.Context(t), api.MainGroup, &kithv1.GroupSettings{Remove: []string{"p2"}}))(t)
	if err := peers[1].Departure.HandOver(peertest.Context(t)); err != nil {
		t.Fatal(err)
	}
	peers[1].Stop()
	peertest.Must(admin.Put(peertest.Context(t), &kithv1.PutRequest{Name: "still"}))(t)
}

func TestAWriteThatRacesADeletionIsRefusedOrStopsIt(t *testing.T) {
	p := peertest.WithGroups(t)
	for round := range 20 {
		peertest.Must(p.Admin.Create(peertest.Context(t), "g", nil))(t)
		var written atomic.Bool
		var writer sync.WaitGroup
		writer.Go(func() {
			for range round { // staggers the two
				_, _ = p.Get(peertest.Context(t), &kithv1.GetRequest{Group: "g", Name: "k"})
			}
			_, err := p.Put(peertest.Context(t), &kithv1.PutRequest{Group: "g", Name: "k"})
			written.Store(err == nil)
		})
		err := p.Admin.Delete(peertest.Context(t), "g", false)
		writer.Wait()
		if err == nil && written.Load() {
			t.Fatalf("in round %d a put was acknowledged, and its group deleted as empty", round)
		} else if err != nil {
			peertest.Check(t, p.Admin.Delete(peertest.Context(t), "g", true))
		}
	}
}

func TestAGroupThatIsCreatedAgainBeginsAfterTheDeletedOne(t *testing.T) {
	p := peertest.WithGroups(t, "g")
	ahead := p.Routes.Config("g").Epoch + 1000
	config := proto.CloneOf(p.Routes.Config("g"))
	config.Epoch = ahead
	p.Routes.Learn("g", config, nil)
	peertest.Check(t, p.Admin.Delete(peertest.Context(t), "g", false))
	peertest.Must(p.Admin.Create(peertest.Context(t), "g", nil))(t)
	if epoch := p.Routes.Config("g").Epoch; epoch <= ahead {
		t.Errorf("the old group reached epoch %d, and the new one begins in %d", ahead, epoch)
	}
}
