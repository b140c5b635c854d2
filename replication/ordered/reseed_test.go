package ordered

import (
	"testing"

	"example.com/kith/consensus/commit"
	"example.com/kith/replication/objects"
	pb "example.com/kith/replication/ordered/orderedpb"
)

// A replica that joins a recovered group takes in the rows as they arrive.
func TestTheRowsOfAReseededLogLeadToItsHead(t *testing.T) {
	g := newLone(t, Tuning{})
	for range 3 {
		g.put("a", "1")
	}
	log, joined, sum := &reseededLog{keys: newIndex()}, newIndex(), uint64(0)
	g.check(commit.Export(g.disk, rowPrefix, commit.PrefixEnd(rowPrefix), func(key string, o commit.Object) error {
		seq, _ := numberOf(key, rowPrefix)
		row := &pb.Row{}
		err := decode(key, o, row)
		joined.apply(seq, row)
		log.add(seq, row)
		sum += fingerprint(seq)
		return err
	}))
	jump, head := log.end(1 << 53)
	joined.apply(joined.seq+1, jump)
	if joined.seq != 4 || head.Seq != 4 || joined.revision != 1<<53 || head.Revision != 1<<53 || joined.compacted != head.Compacted || sum+fingerprint(4) != head.Rows {
		t.Errorf("the rows end at %d with revision %d, compacted at %d, and the head is %v", joined.seq, joined.revision, joined.compacted, head)
	}
}

func TestAnIndexThatWasBuiltBeforeTheHeadArrivedTakesItsRevision(t *testing.T) {
	const first = 1 << 53
	g := newLone(t, Tuning{})
	g.disk.apply([]commit.Write{objects.NewLog(commit.FirstEpoch, first)})
	g.start(Tuning{})
	empty, err := g.Rebuild(t.Context(), memoryDisk{})
	g.check(err)
	g.history = nil
	g.Install(empty)
	g.put("a", "1")
	if s := g.Snapshot(); s.Revision() != first+1 || s.head.Compacted != first {
		t.Errorf("the first put has revision %d, and the head is %v", s.Revision(), s.head)
	}
}
