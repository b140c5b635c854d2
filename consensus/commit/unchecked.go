package commit

import pb "example.com/kith/consensus/commit/commitpb"

// Unchecked is Get without validation. It suits a key whose right version is
// known from an object that the run has read with Get.
func (v *View) Unchecked(key string) (Object, bool) {
	o, inBatch := v.batch.pending(key)
	if i, written := v.written[key]; written {
		o = v.txn.Writes[i]
	} else if !inBatch {
		o = v.node.object(key)
	}
	return Object{o.Version, o.Value}, !o.Deleted
}

// Stamp has a key's version validated, as Get does, but keeps no value in memory.
// From then on the run may write the key, and read it only with Unchecked.
func (v *View) Stamp(key string) {
	if _, inBatch := v.batch.pending(key); inBatch || v.seen[key] != nil {
		v.current(key)
		return
	}
	h := v.node.head(key)
	v.seen[key] = &pb.Object{Key: []byte(key), Version: h.version, Deleted: h.deleted}
	v.txn.Reads = append(v.txn.Reads, stampOf(v.seen[key]))
}
