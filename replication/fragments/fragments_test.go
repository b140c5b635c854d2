package fragments

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"example.com/kith/api"
	"example.com/kith/consensus/quorum"
	pb "example.com/kith/replication/fragments/fragmentpb"
)

// world is one group with one upload, on peers "0", "1" and so on, in virtual time.
type world struct {
	t        *testing.T
	services map[string]*Service
	upload   *pb.Upload
	value    []byte
	hashes   [][]byte

	mu     sync.Mutex
	layout Layout
	state  State
	health map[string]Health
	frozen map[string]bool
	full   map[string]bool
}

type clusterView struct {
	*world
	self string
}

func (w *world) change(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

func (s clusterView) Call(ctx context.Context, peer string, request []byte) ([]byte, error) {
	var frozen bool
	s.change(func() { frozen = s.frozen[peer] })
	if frozen {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	if s.Health(peer) != Up || s.Health(s.self) != Up {
		return nil, errors.New("no connection")
	}
	return s.services[peer].Handle(ctx, request)
}

func (w *world) Health(peer string) (h Health) {
	w.change(func() { h = w.health[peer] })
	return h
}

func (w *world) Layout(context.Context, string) (l Layout, err error) {
	w.change(func() { l = w.layout })
	return l, nil
}

func (w *world) States(context.Context, string, []*pb.Upload) (s []State, err error) {
	w.change(func() { s = []State{w.state} })
	return s, nil
}

func (w *world) Announce(string, bool) {}

func (w *world) Holders(context.Context, string) []string {
	return slices.Collect(maps.Keys(w.services))
}

func (s clusterView) HasRoom() (room bool) {
	s.change(func() { room = !s.full[s.self] })
	return room
}

func inWorld(t *testing.T, peers, members int, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{
			t: t, services: map[string]*Service{}, upload: &pb.Upload{Id: make([]byte, IDBytes), Group: "g", Name: "big"},
			value: make([]byte, 7*Size+5), health: map[string]Health{}, frozen: map[string]bool{}, full: map[string]bool{},
		}
		_, _ = rand.NewChaCha8([32]byte{}).Read(w.value)
		for i := range peers {
			name := fmt.Sprint(i)
			k, err := Open(t.TempDir(), name, clusterView{w, name}, slog.New(slog.DiscardHandler))
			if err != nil {
				t.Fatal(err)
			}
			w.services[name] = k
		}
		w.reconfigure(0, members)
		var running sync.WaitGroup
		t.Cleanup(running.Wait)
		for _, k := range w.services {
			running.Go(func() { k.Run(t.Context()) })
		}
		test(w)
	})
}

func (w *world) reconfigure(first, count int) {
	w.change(func() {
		w.layout = Layout{Base: w.layout.Base + 1, Quorums: quorum.Majority(count)}
		for i := range count {
			w.layout.Peers = append(w.layout.Peers, fmt.Sprint(first+i))
		}
	})
}

func (w *world) write(value io.Reader) error {
	manifest, err := w.services["0"].Write(w.t.Context(), w.upload, value, 5*time.Second)
	if err == nil {
		w.hashes = manifest.Hashes
		w.change(func() { w.state = Named })
	}
	return err
}

func (w *world) put() {
	w.t.Helper()
	if err := w.write(bytes.NewReader(w.value)); err != nil {
		w.t.Fatal(err)
	}
}

// get requires the value, read at a peer that calls between after each fragment.
func (w *world) get(peer string, between func()) {
	w.t.Helper()
	var got []byte
	err := w.services[peer].Read(w.t.Context(), w.upload, w.hashes, 5*time.Second, func(data []byte) error {
		got = append(got, data...)
		between()
		return nil
	})
	if err != nil || !bytes.Equal(got, w.value) {
		w.t.Fatalf("read %d of %d bytes at %s: %v", len(got), len(w.value), peer, err)
	}
}

// wantCopies requires so many intact copies of each fragment on the peers that are up.
func (w *world) wantCopies(want int) {
	w.t.Helper()
	synctest.Wait()
	for i, hash := range w.hashes {
		copies := 0
		for peer, k := range w.services {
			if data, _ := os.ReadFile(k.inventory.files.path(w.upload.Id, hash)); w.Health(peer) == Up && bytes.Equal(hashOf(data), hash) {
				copies++
			}
		}
		if copies != want {
			w.t.Fatalf("fragment %d has %d copies, want %d", i, copies, want)
		}
	}
}

func TestAnyReadQuorumHoldsTheWholeValue(t *testing.T) {
	for _, plan := range []quorum.Plan{quorum.Equal(5), quorum.Grid(3, 3), quorum.Hierarchy(3, 3), quorum.Weighted([]int{1, 0, 0}, 1, 1)} {
		system, _ := quorum.New(plan)
		layout := Layout{Quorums: system}
		for i := range plan.Members() {
			layout.Peers = append(layout.Peers, fmt.Sprint(i))
		}
		var used quorum.Set
		for i := range 200 {
			owners := layout.owners([]byte{byte(i)})
			used |= owners
			if system.IsRead(layout.all()&^owners) || (owners == layout.all()) != (plan.Members() <= smallGroup) || owners.Len() < 2 {
				t.Fatalf("%v: a fragment is at %b", plan, owners)
			}
		}
		if used != layout.all() {
			t.Errorf("%v: only %b hold fragments", plan, used)
		}
	}
}

func TestLostHoldersAreStoodInForUntilTheyReturn(t *testing.T) {
	inWorld(t, 5, 5, func(w *world) {
		w.put()
		w.wantCopies(3)
		w.change(func() { w.health["1"], w.health["2"] = Lost, Lost })
		w.get("0", func() {})
		time.Sleep(2 * upkeepEvery)
		w.wantCopies(3)
		w.change(func() { clear(w.health) })
		time.Sleep(3 * upkeepEvery)
		w.wantCopies(3)
	})
}

func TestWriteGoesAroundFrozenAndFullMembers(t *testing.T) {
	inWorld(t, 5, 5, func(w *world) {
		t := w.t
		w.change(func() { w.frozen["1"], w.full["2"] = true, true })
		time.AfterFunc(2*time.Second, func() { w.change(func() { w.health["1"] = Down }) })
		w.put()
		w.wantCopies(3)
		w.change(func() { w.full["3"] = true })
		if err := w.write(bytes.NewReader(w.value)); !errors.Is(err, api.ErrUnavailable) {
			t.Errorf("with two of five: %v", err)
		}
	})
}

func TestAValueThatIsCutShortHasNoManifest(t *testing.T) {
	inWorld(t, 1, 1, func(w *world) {
		t := w.t
		if err := w.write(io.MultiReader(bytes.NewReader(w.value), iotest.ErrReader(io.ErrUnexpectedEOF))); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Error(err)
		}
	})
}

func TestFragmentsFollowTheMembers(t *testing.T) {
	inWorld(t, 6, 3, func(w *world) {
		t := w.t
		w.put()
		w.change(func() { w.full["3"], w.full["4"], w.full["5"] = true, true, true })
		time.Sleep(2 * upkeepEvery)
		w.reconfigure(3, 3)
		time.Sleep(time.Minute)
		w.wantCopies(3)
		w.get("4", func() {})
		w.change(func() { clear(w.full) })
		if err := w.services["4"].SettleAt(t.Context(), "g", []string{"0", "1", "2"}); err != nil {
			t.Fatal(err)
		}
		w.wantCopies(3)
		w.change(func() { w.health["0"], w.health["1"], w.health["2"] = Lost, Lost, Lost })
		w.wantCopies(3)
	})
}

func TestPeersThatDisagreeOnTheMembersKeepACopy(t *testing.T) {
	inWorld(t, 2, 1, func(w *world) {
		t := w.t
		for _, k := range w.services {
			hash, err := k.Import(w.upload, w.value[:Size])
			w.hashes = [][]byte{hash}
			if err != nil {
				t.Fatal(err)
			}
		}
		old := w.layout
		w.reconfigure(1, 1)
		// Peer 1 has asked under the old members, but is slow to act on the answer.
		if have, _ := w.services["1"].transport.whoHas(t.Context(), old, 1, w.upload, &pb.Survey{Hashes: w.hashes, DropAt: old.Base}); have[0] != 1 {
			t.Fatal("peer 0 did not vouch for its copy")
		}
		if !w.services["0"].repairer.shed(t.Context(), w.layout, w.upload, w.hashes) {
			t.Fatal("peer 0 kept its copy")
		}
		w.services["1"].inventory.atBase("g", old.Base, func() { t.Error("peer 1 dropped the last copy") })
		w.wantCopies(1)
	})
}

func TestDamageIsNeverServedAndIsMended(t *testing.T) {
	inWorld(t, 3, 3, func(w *world) {
		t := w.t
		w.put()
		own, _ := w.services["1"].inventory.files.hashes(w.upload.Id)
		for _, hash := range own {
			if err := os.WriteFile(w.services["1"].inventory.files.path(w.upload.Id, hash), []byte("rot"), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		w.get("1", func() {})
		if mended, _ := w.services["1"].inventory.files.hashes(w.upload.Id); len(mended) != len(w.hashes) {
			t.Errorf("the reader has %d of %d fragments", len(mended), len(w.hashes))
		}
		time.Sleep(2 * upkeepEvery)
		w.wantCopies(3)
		if err := w.services["1"].inventory.files.drop(w.upload.Id, own[0]); err != nil {
			t.Fatal(err)
		}
		time.Sleep(recheckAfter + 2*upkeepEvery)
		w.wantCopies(3)
	})
}

func TestFragmentsOutliveTheirManifestOnlyWhileRead(t *testing.T) {
	inWorld(t, 3, 3, func(w *world) {
		t := w.t
		w.put()
		w.change(func() { w.state = Pending })
		time.Sleep(3 * collectAfter)
		w.wantCopies(2)
		w.change(func() { w.state = Unnamed })
		w.get("2", func() { time.Sleep(2 * collectAfter) })
		time.Sleep(collectAfter + 2*upkeepEvery)
		w.wantCopies(0)
		for peer, k := range w.services {
			if left, _ := os.ReadDir(string(k.inventory.files)); len(left) > 0 {
				t.Errorf("%s still has %v", peer, left)
			}
		}
	})
}

func TestFragmentsAreFoundAgainAfterARestart(t *testing.T) {
	inWorld(t, 1, 1, func(w *world) {
		t := w.t
		w.put()
		again, err := Open(string(w.services["0"].inventory.files), "0", clusterView{w, "0"}, slog.New(slog.DiscardHandler))
		if err != nil || len(again.inventory.byGroup()["g"]) != 1 || again.inventory.byGroup()["g"][0].Name != "big" {
			t.Fatal(again.inventory.byGroup(), err)
		}
	})
}

func TestEveryMemberOfASmallGroupSoonHasEveryFragment(t *testing.T) {
	inWorld(t, 3, 3, func(w *world) {
		w.change(func() { w.health["2"] = Down })
		w.put()
		time.Sleep(2 * upkeepEvery)
		w.change(func() { clear(w.health) })
		time.Sleep(2 * upkeepEvery)
		w.wantCopies(3)
		w.change(func() { w.health["0"], w.health["1"] = Lost, Lost })
		w.get("2", func() {})
	})
}

func TestAValueIsLostOnlyIfAReadQuorumLacksAPart(t *testing.T) {
	inWorld(t, 4, 3, func(w *world) {
		t := w.t
		w.put()
		lost := func() (bool, error) { return w.services["0"].Lost(t.Context(), w.layout, w.upload, w.hashes) }
		if _, err := w.services["3"].Import(w.upload, w.value[:Size]); err != nil {
			t.Fatal(err)
		}
		for _, member := range w.layout.Peers {
			_ = w.services[member].inventory.files.drop(w.upload.Id, w.hashes[0]) // it may have none
		}
		if err := os.WriteFile(w.services["0"].inventory.files.path(w.upload.Id, w.hashes[0]), []byte("rot"), 0o600); err != nil {
			t.Fatal(err)
		}
		if lost, err := lost(); lost || err != nil {
			t.Errorf("while a former member has the part: %v, %v", lost, err)
		}
		w.change(func() { w.health["1"], w.health["2"], w.health["3"] = Down, Down, Down })
		if lost, err := lost(); lost || !errors.Is(err, api.ErrUnavailable) {
			t.Errorf("without a read quorum: %v, %v", lost, err)
		}
		w.change(func() { w.health["1"] = Up })
		if lost, err := lost(); !lost || err != nil {
			t.Errorf("with one: %v, %v", lost, err)
		}
	})
}

func TestFragmentsAreKeptForAWhileAfterTheyAreFirstFoundUnnamed(t *testing.T) {
	inWorld(t, 1, 1, func(w *world) {
		w.put()
		k := w.services["0"]
		k.inventory.uploads[string(w.upload.Id)].used = time.Now().Add(-time.Hour) // the group was out of reach
		w.change(func() { w.state = Unnamed })
		time.Sleep(collectAfter / 2)
		w.wantCopies(1)
	})
}
