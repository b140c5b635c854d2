package ordered

import (
	"slices"
	"strings"
	"testing"

	"example.com/kith/consensus/commit"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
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

// survivor notes what a recovery deletes from its disk.
type survivor struct {
	disk    memoryDisk
	deleted []string
}

func (*survivor) FromBackup() bool               { return false }
func (*survivor) FirstVersion() uint64           { return 1 << 53 }
func (*survivor) PutStored(string, []byte) error { return nil }

func (s *survivor) Each(prefix string, visit func(string, commit.Object) error) error {
	return commit.Export(s.disk, prefix, commit.PrefixEnd(prefix), visit)
}

func (s *survivor) DeleteStored(key string) error {
	s.deleted = append(s.deleted, key)
	return nil
}

func TestARecoveryForgetsTheRequestsThatItDrops(t *testing.T) {
	g := newLone(t, Tuning{})
	ids := []string{"kept", "lost", "dropped"}
	for _, id := range ids {
		g.program = func(tx *Tx) error { tx.Put(id, nil, 0); return nil }
		cmd := ProgramCommand("test", Write, nil)
		cmd.Identity = &objectpb.Identity{Id: id}
		g.check(g.submit(cmd))
	}
	delete(g.disk, commit.Seed(0, rowKey(2), nil).Key)
	s := &survivor{disk: g.disk}
	g.check(reseed(s))
	for _, id := range ids {
		if forgotten := slices.ContainsFunc(s.deleted, func(key string) bool { return strings.HasSuffix(key, id) }); forgotten == (id == "kept") {
			t.Errorf("the request %q is forgotten: %v", id, forgotten)
		}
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
