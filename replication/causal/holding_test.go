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

// startLive returns a service whose monitor knows one live peer.
func startLive(t *testing.T) (*Service, peer.ID) {
	live, st := overlaytest.Found(t, t.TempDir()), must(store.Open(t.TempDir(), slog.New(slog.DiscardHandler)))
	t.Cleanup(func() { _ = st.Close() })
	members := must(monitor.Start(monitor.Config{Network: live, Store: st, Name: "live"}))
	t.Cleanup(func() { _ = members.Close() })
	return &Service{cfg: Config{Monitor: members}, self: "self"}, live.ID()
}

func TestANewCopyWaitsOnlyForLiveHoldersThatFailedIt(t *testing.T) {
	s, live := startLive(t)
	for holder, serves := range map[peer.ID]bool{live: false, "gone": true} {
		filled := false
		h := &Copy{s: s, links: map[peer.ID]*link{holder: {due: true, failed: true}}, markFilled: func() { filled = true }}
		if h.noteIfIdle(); filled != serves {
			t.Errorf("after a failed fetch from %s, the copy serves: %v", holder, filled)
		}
	}
}

// Nobody would fetch the writes of a holder that is left off the list.
func TestHoldersThatAreGoneMakeRoomForALiveOne(t *testing.T) {
	s, live := startLive(t)
	h := &Copy{s: s, links: map[peer.ID]*link{}}
	for i := range maxHolders + 1 {
		h.meet(peer.ID(fmt.Sprint("gone", i)))
	}
	h.meet(live)
	if got := h.liveHolders(); !slices.Equal(got, []peer.ID{live}) || len(h.links) != maxHolders {
		t.Fatalf("of %d holders, the live ones are %v", len(h.links), got)
	}
}
