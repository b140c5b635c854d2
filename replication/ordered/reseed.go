package ordered

import (
	"cmp"

	"example.com/kith/consensus/commit"
	"example.com/kith/internal/wire"
	"example.com/kith/replication"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	pb "example.com/kith/replication/ordered/orderedpb"
)

// Reseed has the revision of an ordered group that is started anew jump ahead, and
// compacts all before it, so that no revision is used twice and watchers read afresh.
//
// A recovery cuts the log at the first transaction of which the survivors lack a row. A
// backup lacks rows only if it was salvaged, and then all that is left of it is kept.
func Reseed(seeds *replication.Seeds) error { return reseed(seeds) }

// storedSeeds is what reseed uses of replication.Seeds.
type storedSeeds interface {
	FromBackup() bool
	FirstVersion() uint64
	Each(prefix string, visit func(key string, o commit.Object) error) error
	PutStored(key string, value []byte) error
	DeleteStored(key string) error
}

func reseed(seeds storedSeeds) error {
	old, isOrdered := &objectpb.LogHead{}, false
	leases := map[int64]bool{}
	log := &reseededLog{keys: newIndex(), cutsAtGap: !seeds.FromBackup()}
	err := seeds.Each(objects.LogPrefix, func(key string, o commit.Object) error {
		isOrdered = true
		if key == headKey { // it comes before the rows
			err := decode(key, o, old)
			log.pruned, log.last = old.PrunedSeq, old.PrunedSeq
			return err
		}
		if id, isLease := numberOf(key, leasePrefix); isLease {
			leases[int64(id)] = true
		}
		if seq, isRow := numberOf(key, rowPrefix); isRow {
			row := &pb.Row{}
			err := decode(key, o, row)
			log.add(seq, row)
			return err
		}
		return nil
	})
	if err != nil || !isOrdered {
		return err
	}
	// A repeat of a request whose rows are dropped must apply, and not report success.
	voided, err := objects.ReceiptsBeyond(max(log.keys.seq, log.pruned), seeds.Each)
	for _, key := range voided {
		err = cmp.Or(err, seeds.DeleteStored(key))
	}
	jump, head := log.end(max(old.Revision+1, int64(seeds.FirstVersion())))
	for _, dropped := range log.open {
		if dropped.seq != head.Seq {
			err = cmp.Or(err, seeds.DeleteStored(rowKey(dropped.seq)))
		}
	}
	log.keys.leased.Ascend(func(it *Item) bool {
		if !leases[it.Lease] { // the row that ended it is lost, so it has to end again
			leases[it.Lease] = true
			err = cmp.Or(err, seeds.PutStored(leaseKey(it.Lease), wire.Encode(&pb.Lease{TtlSeconds: 1})))
		}
		return true
	})
	return cmp.Or(err, seeds.PutStored(rowKey(head.Seq), wire.Encode(jump)), seeds.PutStored(headKey, wire.Encode(head)))
}

// reseededLog takes the stored rows in order, and keeps whole transactions.
type reseededLog struct {
	cutsAtGap bool
	// pruned is the last row that may be missing for a good reason, and last the highest so far.
	pruned, last uint64
	cut          bool
	// open are the rows that are not kept, or not yet.
	open []numberedRow
	keys *index
	sum  uint64
}

type numberedRow struct {
	seq uint64
	*pb.Row
}

func (l *reseededLog) add(seq uint64, row *pb.Row) {
	if put := row.GetPut(); put != nil {
		put.Value = nil // the index would keep it
	}
	l.cut = l.cut || l.cutsAtGap && seq > l.last+1
	l.last, l.open = max(l.last, seq), append(l.open, numberedRow{seq, row})
	if l.cut || row.More && seq > l.pruned {
		return
	}
	for _, kept := range l.open {
		l.keys.apply(kept.seq, kept.Row)
		l.sum += fingerprint(kept.seq)
	}
	l.open = nil
}

// end returns a last row, which jumps to a revision of at least this, and the head after it.
// As a row, the jump has its place among those that a new replica takes in one by one.
func (l *reseededLog) end(least int64) (*pb.Row, *objectpb.LogHead) {
	revision, seq := max(least, l.keys.revision+1), l.keys.seq+1
	return &pb.Row{Revision: revision, Step: &pb.Row_Compact{Compact: revision}}, &objectpb.LogHead{
		Seq: seq, PrunedSeq: l.keys.seq, Rows: l.sum + fingerprint(seq), Keys: uint64(l.keys.count), Revision: revision, Compacted: revision,
	}
}
