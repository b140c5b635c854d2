package guest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/access"
	"example.com/kith/internal/ledger"
	"example.com/kith/internal/wire"
	"example.com/kith/overlay/admission"
	"example.com/kith/overlay/admission/trust"
	pb "example.com/kith/overlay/overlaypb"
)

// admitted is a ledger in which guests have joined, and none has changed or gone.
type admitted map[string][]byte

func admit(ids ...peer.ID) admitted {
	l := admitted{trust.GuestSummary: wire.Encode(&pb.GuestSummary{Count: uint32(len(ids))})}
	for _, id := range ids {
		l[trust.GuestPrefix+id.String()] = wire.Encode(&pb.Guest{Id: []byte(id), Grants: []string{"read:*"}})
	}
	return l
}

func (l admitted) ReadLedger(_ context.Context, name string) ([]byte, error) { return l[name], nil }

func (l admitted) ListLedger(context.Context, string) (records []ledger.Record, _ error) {
	for name, value := range l {
		if name != trust.GuestSummary {
			records = append(records, ledger.Record{Name: name, Value: value})
		}
	}
	return records, nil
}

func TestABackupFromBeforeTheFirstGuestEndsItsGrants(t *testing.T) {
	l := admit("shop")
	member := loadKnown(l, t.TempDir(), slog.New(slog.DiscardHandler))
	caller, err := member.arrive(t.Context(), "shop")
	if err != nil {
		t.Fatal(err)
	}
	clear(l)
	if err := member.refresh(t.Context()); err != nil || caller.Allows(access.Read, "", "x") {
		t.Errorf("a guest that the ledger lacks may still read (%v)", err)
	}
}

// A guest that hears ErrGone gives up its key for good.
func TestAGuestThatIsForgottenForRoomIsNotToldThatItIsGone(t *testing.T) {
	const visitors = 8
	var ids []peer.ID
	for i := range maxKnown + visitors {
		ids = append(ids, peer.ID(fmt.Sprint(i)))
	}
	member := loadKnown(admit(ids...), t.TempDir(), slog.New(slog.DiscardHandler))
	var turn, gone atomic.Int64
	var visiting sync.WaitGroup
	for range visitors {
		visiting.Go(func() {
			for range 1500 { // in turn, so that the one to come is about the longest away
				id := ids[int(turn.Add(1))%len(ids)]
				if caller, err := member.arrive(t.Context(), id); err == nil {
					member.depart(caller, id)
				} else if errors.Is(err, admission.ErrGone) {
					gone.Add(1)
				}
			}
		})
	}
	if visiting.Wait(); gone.Load() > 0 {
		t.Errorf("%d guests that the ledger has were told that they are gone", gone.Load())
	}
	if _, err := member.arrive(t.Context(), "stranger"); !errors.Is(err, admission.ErrGone) {
		t.Errorf("one that the ledger lacks got %v", err)
	}
}
