package trust

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/ledger"
	"example.com/kith/internal/wire"
	pb "example.com/kith/overlay/overlaypb"
)

// The ledger has a pb.Guest under GuestPrefix for each guest, and one pb.GuestSummary.
const (
	GuestPrefix  = ledger.GuestsPrefix + "record/"
	GuestSummary = ledger.GuestsPrefix + "summary"
)

// MaxGuests bounds the guests that a network has at one time.
const MaxGuests = 16384

// records reads and writes messages in one transaction.
type records struct{ tx ledger.Tx }

func (r records) get(name string, into proto.Message) (bool, error) {
	value, found, err := r.tx.Get(name)
	if err != nil || !found {
		return false, err
	}
	if err := proto.Unmarshal(value, into); err != nil {
		return false, fmt.Errorf("ledger record %s: %w", name, err)
	}
	return true, nil
}

func (r records) put(name string, m proto.Message) error {
	value, err := proto.Marshal(m)
	if err != nil {
		return err
	}
	return r.tx.Put(name, value)
}

// Guests are the guests' records during one transaction.
type Guests struct{ records }

// Get returns nil for a peer that is no guest.
func (g Guests) Get(id peer.ID) (*pb.Guest, error) {
	guest := new(pb.Guest)
	if found, err := g.get(GuestPrefix+id.String(), guest); !found {
		return nil, err
	}
	return guest, nil
}

// All lists the guests.
func (g Guests) All() ([]*pb.Guest, error) {
	records, err := g.tx.List(GuestPrefix)
	if err != nil {
		return nil, err
	}
	return DecodeGuests(records)
}

// DecodeGuests decodes the records under GuestPrefix.
func DecodeGuests(records []ledger.Record) ([]*pb.Guest, error) {
	guests := make([]*pb.Guest, len(records))
	for i, record := range records {
		guests[i] = new(pb.Guest)
		if err := proto.Unmarshal(record.Value, guests[i]); err != nil {
			return nil, fmt.Errorf("ledger record %s: %w", record.Name, err)
		}
	}
	return guests, nil
}

// WithoutGrants returns a record under ledger.GuestsPrefix as it is once no guest has a grant.
func WithoutGrants(record ledger.Record) []byte {
	var guest pb.Guest
	var summary pb.GuestSummary
	switch {
	case record.Name == GuestSummary && proto.Unmarshal(record.Value, &summary) == nil:
		revision := sha256.Sum256(summary.Revision)
		summary.Revision = revision[:16]
		return wire.Encode(&summary)
	case record.Name != GuestSummary && proto.Unmarshal(record.Value, &guest) == nil:
		guest.Grants = nil
		return wire.Encode(&guest)
	}
	return record.Value // a damaged one grants nothing, and must not stop a restore
}

// Put adds a guest, or replaces its record.
func (g Guests) Put(guest *pb.Guest) error { return g.change(peer.ID(guest.Id), guest) }

// Remove deletes a guest's record, if there is one, and puts that in the audit trail as action.
func (g Guests) Remove(id peer.ID, action string) error {
	guest, err := g.Get(id)
	if guest == nil {
		return err
	}
	return cmp.Or(g.change(id, nil), g.tx.Audit(ledger.Act{Action: action, Subject: id.String(), SubjectName: guest.Name, Detail: "role guest", Routine: true}))
}

// Renew notes that an ephemeral guest is still connected.
func (g Guests) Renew(id peer.ID) error {
	guest, err := g.Get(id)
	if guest == nil {
		return err
	}
	guest.Renewals++
	return g.put(GuestPrefix+id.String(), guest)
}

// Expire deletes an ephemeral guest's record, unless that has been renewed or made anew since it was seen.
func (g Guests) Expire(seen *pb.Guest) error {
	now, err := g.Get(peer.ID(seen.Id))
	if !now.GetEphemeral() || now.AdmittedUnixMs != seen.AdmittedUnixMs || now.Renewals != seen.Renewals {
		return err
	}
	return g.Remove(peer.ID(seen.Id), "expire")
}

func (g Guests) change(id peer.ID, guest *pb.Guest) error {
	before, err := g.Get(id)
	if err != nil {
		return err
	}
	var summary pb.GuestSummary
	if _, err := g.get(GuestSummary, &summary); err != nil {
		return err
	}
	switch {
	case before == nil && summary.Count >= MaxGuests:
		return api.Errorf(api.ErrUnavailable, "the network has %d guests, which is the limit", MaxGuests)
	case before == nil:
		summary.Count++
	default:
		// A counter could come to the same value again after a restore.
		revision := sha256.Sum256(fmt.Appendf(slices.Clip(summary.Revision), "%s %t %q", id, guest == nil, guest.GetGrants()))
		summary.Revision = revision[:16]
	}
	if guest == nil {
		summary.Count = max(summary.Count, 1) - 1 // a restore may have mixed records of two times
		err = g.tx.Delete(GuestPrefix + id.String())
	} else {
		err = g.put(GuestPrefix+id.String(), guest)
	}
	if err != nil {
		return err
	}
	return g.put(GuestSummary, &summary)
}
