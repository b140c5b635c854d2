package replica

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io/fs"
	"path/filepath"
	"time"

	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/durable"
	"example.com/kith/internal/run"
	"example.com/kith/internal/stamp"
	"example.com/kith/internal/store"
)

// Two stamps in the store's directory say whether its replicas can be trusted.
const (
	// ownStamp is renewed at every start and stop. A copy of it is a copy of the store.
	ownStamp = "STAMP"
	// adoptedStamp is an operator's word that the store is the latest, until a peer takes it.
	adoptedStamp = "ADOPTED"
)

// newBoot cannot count the starts, since the count goes back with the disk. Nor can
// it use this process's generator, which a snapshot of a running machine includes.
func newBoot() uint64 {
	var raw [8]byte
	rand.Read(raw[:])
	return binary.BigEndian.Uint64(raw[:])
}

// stateChange gives the writes that change a replica that is not running.
type stateChange func(commit.Disk) ([]commit.Write, error)

// Adopt vouches that the store in dir, although it is a copy, is the latest. A
// peer that is running there takes that up within a second.
func Adopt(dir string) error {
	path := filepath.Join(dir, adoptedStamp)
	err := stamp.Write(path)
	if err == nil {
		err = durable.GiveToDirOwner(path)
	}
	if errors.Is(err, fs.ErrNotExist) { // there is no store, or a peer has taken the stamp already
		return nil
	}
	return err
}

// InspectUnopened looks at the store in dir while its files still have the times
// that they came with. Nothing else exposes a copy from before there were stamps.
func InspectUnopened(dir string) error { return stamp.Infer(filepath.Join(dir, ownStamp)) }

// judgeStore puts the replicas of a copied store in doubt, before they start.
func judgeStore(st *store.Store, ids []uint64) error {
	own, err := stamp.Check(filepath.Join(st.Dir(), ownStamp))
	if err != nil {
		return err
	}
	var change stateChange
	switch copied, adopted := own == stamp.Copy, isAdopted(st); {
	case adopted && !copied:
		change = commit.Adopted
	case copied && !adopted:
		change = commit.Copied
	default: // to adopt a move is not to vouch for a copy that was in doubt before it
		ids = nil
	}
	for _, id := range ids {
		writes, err := change(Disk{ID: id, From: st})
		if err != nil {
			return err
		}
		if err := st.Write(StoreOps(id, writes)...); err != nil {
			return err
		}
	}
	if err := renewStamp(st); err != nil {
		return err
	}
	return durable.Remove(filepath.Join(st.Dir(), adoptedStamp))
}

func renewStamp(st *store.Store) error { return stamp.Write(filepath.Join(st.Dir(), ownStamp)) }

func isAdopted(st *store.Store) bool {
	state, err := stamp.Check(filepath.Join(st.Dir(), adoptedStamp))
	return err == nil && state == stamp.Original
}

// awaitAdoption acts on `peer adopt` while the peer runs.
func (s *Set) awaitAdoption(ctx context.Context) {
	for run.Beat(ctx, time.Second) {
		if !isAdopted(s.Store) {
			continue
		}
		for _, r := range s.All() {
			if r.Status().Doubt == commitpb.Doubt_DOUBT_COPIED {
				s.restart(r, commit.Adopted)
			}
		}
		_ = durable.Remove(filepath.Join(s.Store.Dir(), adoptedStamp)) // the next round tries again
	}
}

// restart stops a replica, changes what it has stored, and starts it again.
func (s *Set) restart(r *Replica, change stateChange) {
	s.changing.Lock()
	defer s.changing.Unlock()
	if s.Get(r.Group) != r {
		return
	}
	r.Halt()
	writes, err := change(Disk{ID: r.ID, From: s.Store})
	if err == nil {
		err = writeWhenRoom(s.Workers.Context(), s.Store, [][]store.Op{StoreOps(r.ID, writes)})
	}
	if err == nil {
		err = s.start(r.Group, r.ID)
	}
	r.failOn(err)
}

// logDoubt tells the operator when a replica's doubt begins and ends.
func (r *Replica) logDoubt(before, now commitpb.Doubt) {
	switch {
	case before == now:
	case now == commitpb.Doubt_DOUBT_UNSPECIFIED:
		r.env.Logger.Info("a replica that was in doubt votes again", "group", r.Group)
	default:
		why := Explain(hindranceOf(now))
		r.env.Logger.Warn("a replica does not vote: "+why.Reason, "group", r.Group, "advice", why.Advice)
	}
}
