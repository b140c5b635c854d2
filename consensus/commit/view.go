package commit

import pb "example.com/kith/consensus/commit/commitpb"

// Object is the value of a key, with its version.
type Object struct {
	Version uint64
	Value   []byte
}

// View is a job's private copy of the group's objects. What it shows has been
// committed, or is written earlier in the same batch, but may be stale and
// inconsistent: a run counts only when its job is done without error. Values
// must not be modified.
type View struct {
	node  *Node
	batch *batch // nil outside a transaction
	// txn holds the reads and writes of this run.
	txn     pb.Prepare
	seen    map[string]*pb.Object
	written map[string]int // indexes txn.Writes
	// sawBatch is set once it has read what an earlier job of the batch wrote.
	sawBatch bool
}

// Peek runs fn on the local copy as it is. Nothing is validated or written.
func (n *Node) Peek(fn func(*View)) error {
	fn(n.newView(nil))
	return n.journal.err
}

func (n *Node) newView(b *batch) *View {
	return &View{node: n, batch: b, seen: map[string]*pb.Object{}}
}

// Epoch returns the epoch in which this run would commit.
func (v *View) Epoch() uint32 { return v.node.epoch() }

// Incarnation returns the epoch in which the group was founded, restored or recovered.
// A promotion does not change it.
func (v *View) Incarnation() uint32 { return Lineage(v.node.state.Config) }

// Get returns the object under key, if there is one.
func (v *View) Get(key string) (Object, bool) { return shown(v.current(key)) }

// Committed is Get on the local copy alone. It is not validated, and does not see the batch.
func (v *View) Committed(key string) (Object, bool) { return shown(v.node.object(key)) }

func shown(o *pb.Object) (Object, bool) {
	if o.Deleted {
		return Object{}, false
	}
	return Object{o.Version, o.Value}, true
}

func (v *View) current(key string) *pb.Object {
	if i, ok := v.written[key]; ok {
		return v.txn.Writes[i]
	}
	if o, ok := v.seen[key]; ok {
		return o
	}
	o, inBatch := v.batch.pending(key)
	if inBatch {
		v.sawBatch = true
	} else {
		o = v.node.object(key)
		v.txn.Reads = append(v.txn.Reads, stampOf(o))
	}
	v.seen[key] = o
	return o
}

// NextVersion returns the version that the next write of key will get.
func (v *View) NextVersion(key string) uint64 {
	return max(v.current(key).Version+1, FirstVersion(v.Epoch()))
}

// Put sets key, and returns its new version. Each write gets its own, even
// where a later one of the same batch replaces it.
func (v *View) Put(key string, value []byte) uint64 {
	return v.write(key, &pb.Object{Value: value})
}

// Delete removes key, if it exists.
func (v *View) Delete(key string) {
	if !v.current(key).Deleted {
		v.write(key, &pb.Object{Deleted: true})
	}
}

func (v *View) write(key string, o *pb.Object) uint64 {
	o.Key, o.Version = v.current(key).Key, v.NextVersion(key)
	if i, ok := v.written[key]; ok {
		v.txn.Writes[i] = o
		return o.Version
	}
	if v.written == nil {
		v.written = map[string]int{}
	}
	v.written[key] = len(v.txn.Writes)
	v.txn.Writes = append(v.txn.Writes, o)
	return o.Version
}

// Rollback drops this run's writes. Its reads are still validated.
func (v *View) Rollback() { v.written, v.txn.Writes = nil, nil }

// Scan visits the objects in [start, end) in order, while visit returns true.
// It may stop sooner, and returns where to go on, or "" at the end. Only a
// ReadOnly job or a Peek may scan.
func (v *View) Scan(start, end string, visit func(key string, o Object) bool) (next string) {
	entries, more := 0, true
	v.node.scanObjects(start, end, func(o *pb.Object) bool {
		key := string(o.Key)
		// Tombstones count too, since they have to be validated.
		entries++
		if !more || entries > 4*v.node.opts.Tuning.PageEntries {
			next, end = key, key
			return false
		}
		if v.seen[key] == nil {
			v.txn.Reads = append(v.txn.Reads, stampOf(o))
		}
		more = o.Deleted || visit(key, Object{o.Version, o.Value})
		return true
	})
	v.txn.Spans = append(v.txn.Spans, &pb.Span{Start: []byte(start), End: []byte(end), Floor: v.node.state.Floor})
	return next
}

// onlyKey returns the key if the run read exactly one.
func (v *View) onlyKey() (string, bool) {
	if len(v.txn.Reads) != 1 || len(v.txn.Spans) > 0 {
		return "", false
	}
	return string(v.txn.Reads[0].Key), true
}
