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

// Nobody would fetch the writes of a holder that is left off the list.
func TestHoldersThatAreGoneMakeRoomForALiveOne(t *testing.T) {
	live, st := overlaytest.Found(t, t.TempDir()), must(store.Open(t.TempDir(), slog.New(slog.DiscardHandler)))
	defer st.Close()
	members := must(monitor.Start(monitor.Config{Network: live, Store: st, Name: "live"}))
	defer members.Close()

	h := &holding{s: &Service{cfg: Config{Monitor: members}, self: "self"}, links: map[peer.ID]*link{}}
	for i := range maxHolders + 1 {
		h.meet(peer.ID(fmt.Sprint("gone", i)))
	}
	h.meet(live.ID())
	if got := h.liveHolders(); !slices.Equal(got, []peer.ID{live.ID()}) || len(h.links) != maxHolders {
		t.Fatalf("of %d holders, the live ones are %v", len(h.links), got)
	}
}
