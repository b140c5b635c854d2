package guest

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/access"
	"example.com/kith/internal/ledger"
	"example.com/kith/internal/run"
	"example.com/kith/overlay/admission"
	"example.com/kith/overlay/admission/trust"
	"example.com/kith/overlay/internal/protofile"
	pb "example.com/kith/overlay/overlaypb"
)

const (
	knownFile = "guests"
	// maxKnown bounds the guests that a member remembers. It is more than can be connected.
	maxKnown = 1024
	// The ledger is read every refreshPause while a guest is connected, and otherwise every idlePause.
	refreshPause = 2 * time.Second
	idlePause    = 30 * time.Second
	readTimeout  = 5 * time.Second
	// maxLookups bounds the reads that arriving guests cause at once.
	maxLookups = 16
)

// Ledger is where guests' records are. Its reads need a deadline.
type Ledger interface {
	ReadLedger(ctx context.Context, name string) ([]byte, error)
	ListLedger(ctx context.Context, prefix string) ([]ledger.Record, error)
}

func listGuests(ctx context.Context, l Ledger) ([]*pb.Guest, error) {
	records, err := l.ListLedger(ctx, trust.GuestPrefix)
	if err != nil {
		return nil, err
	}
	return trust.DecodeGuests(records)
}

// known keeps the guests that this member has served in step with the ledger. When
// that cannot be read, they keep the grants that they had, even across a restart.
type known struct {
	ledger  Ledger
	dir     string
	log     *slog.Logger
	lookups *semaphore.Weighted
	wake    chan struct{}

	mu      sync.Mutex
	guests  map[peer.ID]*knownGuest
	cutOff  bool
	unsaved bool
}

type knownGuest struct {
	record *pb.Guest
	caller *access.Caller
	// read is when the last read of its record began, and revision what the ledger had just before.
	read     time.Time
	revision []byte
	visits   int
	departed time.Time
	renewed  time.Time
}

func loadKnown(l Ledger, dir string, log *slog.Logger) *known {
	k := &known{ledger: l, dir: dir, log: log, lookups: semaphore.NewWeighted(maxLookups), wake: make(chan struct{}, 1), guests: map[peer.ID]*knownGuest{}}
	var saved pb.KnownGuests
	if err := protofile.Read(dir, knownFile, &saved); err != nil && !errors.Is(err, fs.ErrNotExist) {
		log.Warn("cannot read the remembered guests; they are served once the main group answers", "error", err)
	}
	for _, record := range saved.Guests {
		k.apply(peer.ID(record.Id), record, []byte("saved"), time.Time{})
	}
	return k
}

// arrive returns a guest's caller. Call depart when its connection has closed.
func (k *known) arrive(ctx context.Context, id peer.ID) (*access.Caller, error) {
	k.mu.Lock()
	g := k.guests[id]
	current := g != nil && time.Since(g.read) < 2*refreshPause
	k.mu.Unlock()
	var gone bool
	var err error
	if !current {
		gone, err = k.lookUp(ctx, id)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	switch g = k.guests[id]; {
	case g == nil && gone:
		return nil, admission.ErrGone
	case g == nil && err == nil: // it may only have been trimmed, and ErrGone would make it give up its key
		return nil, api.Errorf(api.ErrUnavailable, "it has to look this guest up again")
	case g == nil:
		return nil, api.Errorf(api.ErrUnavailable, "it has not met this guest before, and cannot reach a quorum of the main group to look it up")
	}
	g.visits++
	k.cutOff = err != nil
	k.trim()
	run.Wake(k.wake)
	return g.caller, nil
}

func (k *known) depart(caller *access.Caller, id peer.ID) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if g := k.guests[id]; g != nil && g.caller == caller {
		g.visits, g.departed = g.visits-1, time.Now()
	}
}

// trim forgets the guest that has been away longest, if there are too many. It needs k.mu.
func (k *known) trim() {
	if len(k.guests) <= maxKnown {
		return
	}
	var oldest *knownGuest
	for _, g := range k.guests {
		if g.visits == 0 && (oldest == nil || g.departed.Before(oldest.departed)) {
			oldest = g
		}
	}
	if oldest != nil {
		delete(k.guests, peer.ID(oldest.record.Id))
	}
}

func (k *known) readRevision(ctx context.Context) ([]byte, error) {
	var summary pb.GuestSummary
	value, err := k.ledger.ReadLedger(ctx, trust.GuestSummary)
	if err == nil {
		err = proto.Unmarshal(value, &summary)
	}
	// There is none before the first change, nor in a backup from before the first guest. The count tells those apart.
	if len(summary.Revision) == 0 {
		return value, err
	}
	return summary.Revision, err
}

func (k *known) lookUp(ctx context.Context, id peer.ID) (gone bool, _ error) {
	if err := k.lookups.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer k.lookups.Release(1)
	began := time.Now()
	revision, err := k.readRevision(ctx)
	if err != nil {
		return false, err
	}
	var record *pb.Guest
	value, err := k.ledger.ReadLedger(ctx, trust.GuestPrefix+id.String())
	if err == nil && len(value) > 0 {
		record = new(pb.Guest)
		err = proto.Unmarshal(value, record)
	}
	if err != nil {
		return false, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.apply(id, record, revision, began)
	return record == nil, nil
}

// apply takes what a read found, which is nil for a guest that has gone. It needs k.mu.
func (k *known) apply(id peer.ID, record *pb.Guest, revision []byte, began time.Time) {
	g := k.guests[id]
	if g == nil && record == nil || g != nil && began.Before(g.read) {
		return
	}
	if record == nil {
		k.end(id)
		return
	}
	grants := parseGrants(record.Grants)
	if g == nil {
		g = &knownGuest{caller: access.NewCaller(access.Guest, id.String(), record.Name, grants), departed: began}
		k.guests[id] = g
	}
	k.unsaved = k.unsaved || !record.Ephemeral && !proto.Equal(record, g.record)
	g.record, g.revision, g.read = record, revision, began
	g.caller.SetGrants(grants)
}

// parseGrants leaves out those of a kind that only a newer version knows.
func parseGrants(texts []string) (grants access.Grants) {
	for _, text := range texts {
		if g, err := access.Parse(text); err == nil {
			grants = append(grants, g)
		}
	}
	return grants
}

// forget refuses a guest everything from now on.
func (k *known) forget(id peer.ID) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.end(id)
}

func (k *known) end(id peer.ID) {
	if g := k.guests[id]; g != nil {
		g.caller.End(admission.ErrGone)
		k.unsaved = k.unsaved || !g.record.Ephemeral
		delete(k.guests, id)
	}
}

func (k *known) isCutOff() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.cutOff
}

// any reports whether some guest matches.
func (k *known) any(match func(*knownGuest) bool) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, g := range k.guests {
		if match(g) {
			return true
		}
	}
	return false
}

// follow reads the ledger, for as long as this member knows any guest.
func (k *known) follow(ctx context.Context) {
	for {
		if k.any(func(*knownGuest) bool { return true }) {
			err := k.refresh(ctx)
			k.mu.Lock()
			k.cutOff = err != nil
			k.mu.Unlock()
		}
		k.save()
		if !run.Sleep(ctx, refreshPause) {
			return
		}
		if !k.any(func(g *knownGuest) bool { return g.visits > 0 }) {
			select {
			case <-time.After(idlePause):
			case <-k.wake:
			case <-ctx.Done():
				return
			}
		}
	}
}

func (k *known) refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	began := time.Now()
	revision, err := k.readRevision(ctx)
	if err != nil {
		return err
	}
	stale := k.confirm(revision, began)
	if len(stale) == 0 {
		return nil
	}
	all, err := listGuests(ctx, k.ledger)
	if err != nil {
		return err
	}
	records := make(map[peer.ID]*pb.Guest, len(all))
	for _, record := range all {
		records[peer.ID(record.Id)] = record
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, id := range stale {
		if k.guests[id] != nil {
			k.apply(id, records[id], revision, began)
		}
	}
	return nil
}

// confirm notes that the guests read at this revision are current, and returns the others.
func (k *known) confirm(revision []byte, began time.Time) (stale []peer.ID) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for id, g := range k.guests {
		if !bytes.Equal(g.revision, revision) {
			stale = append(stale, id)
		} else if began.After(g.read) {
			g.read = began
		}
	}
	return stale
}

// dueForRenewal returns the ephemeral guests that were not renewed since a time, and have been
// connected since they last were. A short visit may lie wholly between two calls.
func (k *known) dueForRenewal(since time.Time) (due []peer.ID) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for id, g := range k.guests {
		if (g.visits > 0 || g.departed.After(g.renewed)) && g.record.Ephemeral && g.renewed.Before(since) {
			due = append(due, id)
		}
	}
	return due
}

func (k *known) noteRenewal(ids []peer.ID, now time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, id := range ids {
		if g := k.guests[id]; g != nil {
			g.renewed = now
		}
	}
}

// save leaves out ephemeral guests, of which nothing is to stay.
func (k *known) save() {
	var saved pb.KnownGuests
	k.mu.Lock()
	changed := k.unsaved
	k.unsaved = false
	for _, g := range k.guests {
		if !g.record.Ephemeral {
			saved.Guests = append(saved.Guests, g.record)
		}
	}
	k.mu.Unlock()
	if !changed {
		return
	}
	if err := protofile.Write(k.dir, knownFile, &saved); err != nil {
		k.log.Warn("cannot save the remembered guests", "error", err)
		k.mu.Lock()
		defer k.mu.Unlock()
		k.unsaved = true
	}
}
