package causal

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"example.com/kith/api"
	"example.com/kith/internal/store"
	"example.com/kith/internal/wire"
	pb "example.com/kith/replication/causal/causalpb"
)

const (
	// maxScanned bounds the records that are looked at for one page.
	maxScanned = 10_000
	// maxWriters bounds a Progress. To forget a writer costs only resending its writes.
	maxWriters = 256
)

// union returns what two copies have seen between them, of the latest writers.
func union(a, b map[uint64]uint64) map[uint64]uint64 {
	both := make(map[uint64]uint64, len(a))
	maps.Copy(both, a)
	for writer, version := range b {
		both[writer] = max(both[writer], version)
	}
	if excess := len(both) - maxWriters; excess > 0 {
		byAge := func(x, y uint64) int { return cmp.Or(cmp.Compare(both[x], both[y]), cmp.Compare(x, y)) }
		for _, writer := range slices.SortedFunc(maps.Keys(both), byAge)[:excess] {
			delete(both, writer)
		}
	}
	return both
}

// lacks reports whether a has missed something that b has seen.
func lacks(a, b map[uint64]uint64) bool { return !maps.Equal(a, union(a, b)) }

// readLog returns some wanted writes after a position, with their values, and how
// far it has read. The caller holds the lock.
func (c *localCopy) readLog(after uint64, wanted func(*pb.Write) bool) (writes []*pb.Write, position uint64, err error) {
	position = c.progress.Position
	scanned, size := 0, uint64(0)
	err = c.scan(logPrefix, logKey(after+1), func(w *pb.Write) bool {
		scanned++
		if wanted(w) {
			writes, size = append(writes, w), size+w.Size
		}
		more := len(writes) < c.perPage && size < pageBytes && scanned < maxScanned
		if !more {
			position = w.Position
		}
		return more
	})
	for _, w := range writes {
		err = cmp.Or(err, c.fill(w))
	}
	return writes, position, err
}

// page answers a Pull. A key that changes meanwhile moves to the end of the log, so
// the pages add up to the copy as it is at the last, with no snapshot to keep.
func (c *localCopy) page(pull *pb.Pull) (*pb.Page, error) {
	page, after := &pb.Page{Cursor: &pb.Cursor{Log: c.writer}}, uint64(0)
	if pull.After.GetLog() == c.writer {
		after = pull.After.GetPosition()
	}
	return page, c.locked(func() (err error) {
		page.Writes, page.Cursor.Position, err = c.readLog(after, func(w *pb.Write) bool { return w.Version > pull.Seen[w.Writer] })
		page.Last = page.Cursor.Position == c.progress.Position
		if page.Last {
			page.Seen = c.progress.Seen
		}
		return err
	})
}

var (
	errStaging   = errors.New("another peer's writes are being fetched")
	errRestarted = errors.New("the peer restarted while its writes were being fetched")
	errMalformed = errors.New("the peer sent a malformed page")
)

// pull fetches what another copy has, after a cursor that an earlier pull returned.
// It returns the next such cursor, also if it fails.
//
// A causal copy takes it all in one step, since any write may depend on one that
// comes in a later page. A slow one shows each page as it arrives.
func (c *localCopy) pull(done *pb.Cursor, ask func(*pb.Pull) (*pb.Page, error)) (*pb.Cursor, error) {
	staged := false
	for at := done; ; {
		page, err := ask(&pb.Pull{After: at, Seen: c.state().Seen})
		switch {
		case err != nil:
		case len(page.Writes) > pageWrites || slices.ContainsFunc(page.Writes, isMalformed):
			err = errMalformed
		case len(page.Writes) > 0 && c.disk.Space() != store.Roomy:
			err = store.ErrFull
		case staged && page.Cursor.GetLog() != at.GetLog():
			err = errRestarted
		case !staged && (page.Last || len(page.Writes) == 0 || api.Consistency(c.group.Consistency) == api.Slow):
			err = c.locked(func() error { return c.apply(page.Writes, page.Seen) })
			if err == nil {
				done = page.Cursor
			}
		default:
			if !staged {
				if !c.staging.TryLock() {
					return done, errStaging
				}
				defer c.staging.Unlock()
			}
			err = c.locked(func() error { return c.stage(page, !staged) })
			if err == nil && page.Last {
				done = page.Cursor
			}
			staged = true
		}
		if err != nil || page.Last {
			return done, err
		}
		at = page.Cursor
	}
}

func isMalformed(w *pb.Write) bool {
	const longestKey = api.MaxNameBytes + 8
	return len(w.GetKey()) < 2 || len(w.Key) > longestKey || len(w.Value) > api.MaxValueBytes
}

func (c *localCopy) apply(writes []*pb.Write, seen map[uint64]uint64) error {
	b := c.newBatch()
	for _, w := range writes {
		if err := b.merge(w); err != nil {
			return err
		}
	}
	b.next.Seen = union(b.next.Seen, seen)
	return b.commit()
}

// stage sets a page aside, and with the last makes all of them visible.
func (c *localCopy) stage(page *pb.Page, first bool) error {
	if first { // a pull that failed may have left some
		if err := c.wipe(stagedPrefix); err != nil {
			return err
		}
	}
	b := c.newBatch()
	for _, w := range page.Writes {
		b.set(stagedPrefix+string(w.Key), wire.Encode(w))
	}
	c.mayBePartial = page.Last
	if page.Last {
		b.set(stagedAllKey, wire.Encode(&pb.Progress{Seen: page.Seen}))
	}
	if err := b.commit(); err != nil {
		return err
	}
	return c.applyStaged()
}

// applyStaged applies the staged writes if they are complete. They may not fit one atomic
// write, so the lock is held throughout, and after a crash this comes before any use.
func (c *localCopy) applyStaged() error {
	if !c.mayBePartial {
		return nil
	}
	marker := &pb.Progress{}
	complete, err := c.load(stagedAllKey, marker)
	for from := ""; complete && err == nil; {
		var writes []*pb.Write
		size := 0
		err = c.scan(stagedPrefix, from, func(w *pb.Write) bool {
			writes, size, from = append(writes, w), size+len(w.Value), stagedPrefix+string(w.Key)
			return len(writes) < c.perPage && size < pageBytes
		})
		b := c.newBatch()
		for _, w := range writes {
			b.unset(stagedPrefix + string(w.Key))
			err = cmp.Or(err, b.merge(w))
		}
		complete = len(writes) > 0
		if !complete {
			b.unset(stagedAllKey)
			b.next.Seen = union(b.next.Seen, marker.Seen)
		}
		if err == nil {
			err = b.commit()
		}
	}
	c.mayBePartial = err != nil
	return err
}
