package ordered

import (
	"cmp"

	"example.com/kith/consensus/commit"
	"example.com/kith/internal/wire"
	"example.com/kith/replication"
	"example.com/kith/replication/objects/objectpb"
	pb "example.com/kith/replication/ordered/orderedpb"
)

// Reseed has the revision of an ordered group that is started anew jump ahead, and
// compacts all before it, so that no revision is used twice and watchers read afresh.
// The log is cut at the first transaction of which the survivors lack a row.
func Reseed(seeds *replication.Seeds) error {
	var old *objectpb.LogHead
	err := seeds.Each(headKey, func(key string, o commit.Object) error {
		old = &objectpb.LogHead{}
		return decode(key, o, old)
	})
	if err != nil || old == nil {
		return err
	}
	keys, head := newIndex(), &objectpb.LogHead{PrunedSeq: old.PrunedSeq, Seq: old.PrunedSeq}
	var open []uint64 // the rows of the transaction that is being read
	var rows []*pb.Row
	last, cut := old.PrunedSeq, false
	err = seeds.Each(rowPrefix, func(key string, o commit.Object) error {
		seq, _ := numberOf(key, rowPrefix)
		row := &pb.Row{}
		err := decode(key, o, row)
		cut = cut || seq > last+1
		last, open, rows = max(last, seq), append(open, seq), append(rows, row)
		if put := row.GetPut(); put != nil {
			put.Value = nil
		}
		if !cut && (!row.More || seq <= old.PrunedSeq) {
			for i, seq := range open {
				keys.apply(seq, rows[i])
				head.Rows += fingerprint(seq)
			}
			head.Seq, open, rows = max(head.Seq, seq), nil, nil
		}
		return err
	})
	for _, seq := range open {
		err = cmp.Or(err, seeds.DeleteStored(rowKey(seq)))
	}
	head.Revision = max(old.Revision+1, keys.revision+1, int64(seeds.FirstVersion()))
	head.Compacted, head.Keys = head.Revision, uint64(keys.count)
	return cmp.Or(err, seeds.PutStored(headKey, wire.Encode(head)))
}
