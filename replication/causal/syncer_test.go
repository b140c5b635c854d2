package causal

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/store"
	"example.com/kith/monitor"
	"example.com/kith/overlay/overlaytest"
)

// startLive returns peers of which one is alive.
func startLive(t *testing.T) (*peers, peer.ID) {
	live, st := overlaytest.Found(t, t.TempDir()), must(store.Open(t.TempDir(), slog.New(slog.DiscardHandler)))
	t.Cleanup(func() { _ = st.Close() })
	members := must(monitor.Start(monitor.Config{Network: live, Store: st, Name: "live"}))
	t.Cleanup(func() { _ = members.Close() })
	return &peers{monitor: members, self: "self"}, live.ID()
}

func TestANewCopyWaitsOnlyForLiveHoldersThatFailedIt(t *testing.T) {
	others, live := startLive(t)
	for id, serves := range map[peer.ID]bool{live: false, "gone": true} {
		ready := false
		s := &syncer{peers: others, holders: map[peer.ID]*holder{id: {due: true, failed: true}}, markReady: func() { ready = true }}
		s.markReadyIfIdle()
		if ready != serves {
			t.Errorf("after a failed fetch from %s, the copy serves: %v", id, ready)
		}
	}
}

// Nobody would fetch the writes of a holder that is left off the list.
func TestHoldersThatAreGoneMakeRoomForALiveOne(t *testing.T) {
	others, live := startLive(t)
	s := &syncer{peers: others, holders: map[peer.ID]*holder{}}
	for i := range maxHolders + 1 {
		s.add(peer.ID(fmt.Sprint("gone", i)))
	}
	s.add(live)
	if got := s.live(); !slices.Equal(got, []peer.ID{live}) || len(s.holders) != maxHolders {
		t.Fatalf("of %d holders, the live ones are %v", len(s.holders), got)
	}
}
