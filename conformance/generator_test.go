package conformance

import (
	"math/rand/v2"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
)

// There are few keys, so that requests meet. Up to twelve, etcd's sort keeps ties in the order of keys.
var (
	keys   = []string{"\x00", "a", "a\x00", "a/1", "a/2", "b", "b/1", "c", "é", "\xff\xff"}
	values = []string{"", "0", "1", "x", "\x00\xff"}
)

// longTTL is so long that no lease expires during a test.
const longTTL = 36_000

// generator makes requests, valid and not, about a store at a known revision.
type generator struct {
	*rand.Rand
	revision, compacted int64
}

func pick[T any](g *generator, among ...T) T { return among[g.IntN(len(among))] }

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func (g *generator) request() proto.Message {
	switch n := g.IntN(100); {
	case n < 22:
		return g.put()
	case n < 42:
		return g.rangeRequest()
	case n < 47:
		return g.streamedRange()
	case n < 52:
		return g.deleteRange()
	case n < 84:
		return g.txn(2)
	case n < 86:
		return &pb.CompactionRequest{Revision: g.someRevision(), Physical: g.oneIn(2)}
	case n < 91:
		return &pb.LeaseGrantRequest{ID: g.lease(), TTL: longTTL + g.Int64N(3)}
	case n < 93:
		return &pb.LeaseRevokeRequest{ID: g.lease()}
	case n < 97:
		return &pb.LeaseTimeToLiveRequest{ID: g.lease(), Keys: !g.oneIn(4)}
	case n < 99:
		return &pb.LeaseKeepAliveRequest{ID: g.lease()}
	}
	return &pb.LeaseLeasesRequest{}
}

func (g *generator) key() []byte {
	if g.oneIn(300) {
		return nil
	}
	return []byte(pick(g, keys...))
}

// span is a key, a prefix, all from a key on, all keys, or any two bounds.
func (g *generator) span() (key, end []byte) {
	switch g.IntN(7) {
	case 0:
		return []byte("a/"), []byte("a0")
	case 1:
		return g.key(), []byte{0}
	case 2:
		return []byte{0}, []byte{0}
	case 3, 4:
		return g.key(), g.key()
	}
	return g.key(), nil
}

func (g *generator) value() []byte { return []byte(pick(g, values...)) }

func (g *generator) lease() int64 { return pick[int64](g, 1, 2, 3, 1<<62, -7) }

// someRevision favours the two ends of the history, and goes a little beyond both.
func (g *generator) someRevision() int64 {
	oldest := max(g.compacted, 1)
	near := pick(g, oldest, g.revision, g.revision-3, oldest+g.Int64N(g.revision-oldest+1))
	return max(1, near+pick[int64](g, -1, 0, 0, 1))
}

func (g *generator) rarely(n int, number func() int64) int64 {
	if g.oneIn(n) {
		return number()
	}
	return 0
}

func (g *generator) put() *pb.PutRequest {
	r := &pb.PutRequest{Key: g.key(), PrevKv: g.oneIn(2), IgnoreValue: g.oneIn(12), IgnoreLease: g.oneIn(12)}
	if !r.IgnoreValue || g.oneIn(10) {
		r.Value = g.value()
	}
	if !r.IgnoreLease || g.oneIn(5) {
		r.Lease = g.rarely(4, g.lease)
	}
	return r
}

func (g *generator) rangeRequest() *pb.RangeRequest {
	r := &pb.RangeRequest{
		Limit: pick[int64](g, 0, 0, 0, 1, 2, 5, -1), Revision: g.rarely(4, g.someRevision),
		Serializable: g.oneIn(6), KeysOnly: g.oneIn(6), CountOnly: g.oneIn(10),
		MinModRevision: g.rarely(10, g.someRevision), MaxModRevision: g.rarely(10, g.someRevision),
		MinCreateRevision: g.rarely(10, g.someRevision), MaxCreateRevision: g.rarely(10, g.someRevision),
	}
	r.Key, r.RangeEnd = g.span()
	if g.oneIn(3) {
		r.SortOrder, r.SortTarget = pb.RangeRequest_SortOrder(g.IntN(3)), pb.RangeRequest_SortTarget(g.IntN(5))
	}
	return r
}

// streamedRange keeps to the options that etcd streams.
func (g *generator) streamedRange() streamedRange {
	r := g.rangeRequest()
	return streamedRange{&pb.RangeRequest{
		Key: r.Key, RangeEnd: r.RangeEnd, Limit: max(0, r.Limit), Revision: r.Revision,
		Serializable: r.Serializable, KeysOnly: r.KeysOnly, CountOnly: r.CountOnly,
	}}
}

func (g *generator) deleteRange() *pb.DeleteRangeRequest {
	r := &pb.DeleteRangeRequest{Key: g.key(), PrevKv: g.oneIn(2)}
	if g.oneIn(2) {
		r.Key, r.RangeEnd = g.span()
	}
	return r
}

func (g *generator) txn(depth int) *pb.TxnRequest {
	r := &pb.TxnRequest{}
	for range pick(g, 0, 1, 1, 2) {
		r.Compare = append(r.Compare, g.compare())
	}
	for range g.IntN(depth + 3) {
		r.Success = append(r.Success, g.op(depth))
	}
	for range g.IntN(depth + 2) {
		r.Failure = append(r.Failure, g.op(depth))
	}
	return r
}

func (g *generator) op(depth int) *pb.RequestOp {
	switch n := g.IntN(10); {
	case n < 4:
		return putOp(g.put())
	case n < 5:
		r := g.deleteRange()
		// etcd's check for overlaps misses a range with no end, and it panics if a put then needs a deleted key.
		if string(r.RangeEnd) == "\x00" {
			r.RangeEnd = []byte("\xff\xff\xff")
		}
		return deleteOp(r)
	case n < 7 && depth > 0:
		return txnOp(g.txn(depth - 1))
	}
	return rangeOp(g.rangeRequest())
}

func (g *generator) compare() *pb.Compare {
	c := &pb.Compare{Key: g.key(), Result: pb.Compare_CompareResult(g.IntN(4)), Target: pb.Compare_CompareTarget(g.IntN(5))}
	if g.oneIn(4) {
		c.Key, c.RangeEnd = g.span()
	}
	if g.oneIn(20) {
		return c // with no operand, which counts as zero
	}
	switch c.Target {
	case pb.Compare_VERSION:
		c.TargetUnion = &pb.Compare_Version{Version: g.Int64N(4)}
	case pb.Compare_CREATE:
		c.TargetUnion = &pb.Compare_CreateRevision{CreateRevision: g.rarely(2, g.someRevision)}
	case pb.Compare_MOD:
		c.TargetUnion = &pb.Compare_ModRevision{ModRevision: g.rarely(2, g.someRevision)}
	case pb.Compare_VALUE:
		c.TargetUnion = &pb.Compare_Value{Value: g.value()}
	case pb.Compare_LEASE:
		c.TargetUnion = &pb.Compare_Lease{Lease: g.rarely(2, g.lease)}
	}
	return c
}

func (g *generator) watch() *pb.WatchCreateRequest {
	r := &pb.WatchCreateRequest{PrevKv: g.oneIn(2), Fragment: g.oneIn(4)}
	r.Key, r.RangeEnd = g.span()
	if !g.oneIn(4) {
		r.StartRevision = g.someRevision()
	}
	if g.oneIn(4) {
		r.WatchId = 1 + g.Int64N(8)
	}
	for _, filter := range []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_NOPUT, pb.WatchCreateRequest_NODELETE} {
		if g.oneIn(6) {
			r.Filters = append(r.Filters, filter)
		}
	}
	return r
}

func putOp(r *pb.PutRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: r}}
}

func rangeOp(r *pb.RangeRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: r}}
}

func deleteOp(r *pb.DeleteRangeRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: r}}
}

func txnOp(r *pb.TxnRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: r}}
}
