package conformance

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"
)

// TestEdges has what random requests do not reach: limits, sizes and the passing of time.
func TestEdges(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	w := p.watchAt(members - 1)
	refusals(p)
	oddWatches(w)
	overlaps(w)
	manyKeys(w)
	largeValues(w)
	expiry(w)
}

func putsOf(prefix string, count int, lease int64) (ops []*pb.RequestOp) {
	for i := range count {
		ops = append(ops, putOp(&pb.PutRequest{Key: fmt.Appendf(nil, "%s%03d", prefix, i), Value: []byte("v"), Lease: lease}))
	}
	return ops
}

func refusals(p *pair) {
	key := []byte("k")
	for i, request := range []proto.Message{
		&pb.CompactionRequest{Revision: 2},
		&pb.CompactionRequest{Revision: -1},
		&pb.RangeRequest{Key: key, Revision: -1},
		&pb.RangeRequest{Key: key, Revision: math.MaxInt64},
		&pb.RangeRequest{Key: key, Limit: math.MaxInt64},
		&pb.RangeRequest{Key: key, SortOrder: 7},
		&pb.RangeRequest{Key: key, SortTarget: 7},
		streamedRange{&pb.RangeRequest{}},
		&pb.PutRequest{Key: key, Value: make([]byte, 1536<<10)},
		&pb.PutRequest{Key: key, Value: make([]byte, 3<<20)},
		&pb.TxnRequest{},
		&pb.TxnRequest{Success: []*pb.RequestOp{{}}},
		&pb.TxnRequest{Success: putsOf("k", 128, 0)},
		&pb.TxnRequest{Success: putsOf("k", 129, 0)},
		&pb.TxnRequest{Failure: putsOf("k", 129, 0)},
		&pb.TxnRequest{Compare: slices.Repeat([]*pb.Compare{{Key: key}}, 129)},
		&pb.TxnRequest{Success: append(putsOf("k", 100, 0), txnOp(&pb.TxnRequest{Success: putsOf("n", 28, 0)}))},
		&pb.TxnRequest{Compare: []*pb.Compare{{Key: key, Result: 9}, {Key: key, Target: 9}}},
		&pb.LeaseGrantRequest{ID: 10, TTL: 9_000_000_001},
		&pb.LeaseGrantRequest{ID: 11, TTL: 9_000_000_000},
		&pb.LeaseTimeToLiveRequest{ID: 11},
		&pb.LeaseTimeToLiveRequest{},
		&pb.LeaseKeepAliveRequest{},
		&pb.LeaseRevokeRequest{},
	} {
		p.send(i, request)
	}
}

func oddWatches(w *watchPair) {
	w.create(&pb.WatchCreateRequest{Key: []byte("k"), StartRevision: -1})
	w.create(&pb.WatchCreateRequest{Key: []byte("k"), RangeEnd: []byte("k")})
	w.create(&pb.WatchCreateRequest{Key: []byte("k"), WatchId: 70})
	w.create(&pb.WatchCreateRequest{Key: []byte("l"), WatchId: 70})
	w.create(&pb.WatchCreateRequest{RangeEnd: []byte{0}, StartRevision: 1})
	w.compareEvents()
	for _, id := range w.ids()[1:] {
		w.cancel(id)
	}
}

// overlaps replaces all keys from one on, which passes etcd's check for duplicate keys.
func overlaps(w *watchPair) {
	rest := deleteOp(&pb.DeleteRangeRequest{Key: []byte("z"), RangeEnd: []byte{0}, PrevKv: true})
	for member := range 2 {
		w.send(member, &pb.TxnRequest{Success: append([]*pb.RequestOp{rest}, putsOf("z", 2, 0)...)})
	}
	// So does a put in one nested transaction that a later one deletes.
	for range 2 {
		put, remove := txnOp(&pb.TxnRequest{Success: putsOf("z", 1, 0)}), txnOp(&pb.TxnRequest{Success: []*pb.RequestOp{deleteOp(&pb.DeleteRangeRequest{Key: []byte("z000")})}})
		w.send(3, &pb.TxnRequest{Success: []*pb.RequestOp{put, remove}})
	}
	w.send(2, &pb.RangeRequest{Key: []byte("z"), RangeEnd: []byte{0}})
	w.compareEvents()
}

// manyKeys deletes thousands at one revision, by a range and by a lease.
func manyKeys(w *watchPair) {
	const lease = 20
	key, end := []byte("many/"), []byte("many0")
	w.send(0, &pb.LeaseGrantRequest{ID: lease, TTL: longTTL})
	for i := range 40 {
		w.send(i, &pb.TxnRequest{Success: putsOf(fmt.Sprintf("many/%02d/", i), 128, int64(i%2*lease))})
	}
	full := w.revision
	w.send(1, &pb.LeaseTimeToLiveRequest{ID: lease, Keys: true})
	w.send(2, &pb.LeaseRevokeRequest{ID: lease})
	w.send(3, &pb.DeleteRangeRequest{Key: key, RangeEnd: end, PrevKv: true})
	for member, limit := range []int64{0, 10, 3000, 0} {
		r := &pb.RangeRequest{Key: key, RangeEnd: end, Revision: full, Limit: limit}
		w.send(member, r)
		w.send(member, streamedRange{r})
	}
	w.create(&pb.WatchCreateRequest{Key: key, RangeEnd: end, StartRevision: full - 20})
	w.compareEvents()
}

// largeValues makes replies, and one revision's events, of more than any limit on requests.
func largeValues(w *watchPair) {
	key, end := []byte("large/"), []byte("large0")
	w.create(&pb.WatchCreateRequest{Key: key, RangeEnd: end, PrevKv: true, Fragment: true})
	for i := range 5 {
		w.send(i, &pb.PutRequest{Key: fmt.Append(key, i), Value: bytes.Repeat([]byte{byte(i)}, 1535<<10)})
	}
	w.send(0, &pb.PutRequest{Key: fmt.Append(key, string(bytes.Repeat([]byte("k"), 100<<10)))})
	for member := range members {
		w.send(member, &pb.RangeRequest{Key: key, RangeEnd: end})
		w.send(member, streamedRange{&pb.RangeRequest{Key: key, RangeEnd: end}})
	}
	w.send(3, &pb.DeleteRangeRequest{Key: key, RangeEnd: end, PrevKv: true})
	w.compareEvents()
}

// expiry waits for the end of a short lease, which must delete its keys at one revision.
func expiry(w *watchPair) {
	const lease = 30
	grant, attach := &pb.LeaseGrantRequest{ID: lease, TTL: 5}, &pb.TxnRequest{Success: putsOf("short/", 3, lease)}
	w.send(0, grant)
	w.send(1, attach)
	for _, stream := range []*watchStream{w.want, w.got} {
		check(w.t, stream.until(func(res *pb.WatchResponse) bool {
			return slices.ContainsFunc(res.Events, func(e *mvccpb.Event) bool { return e.Type == mvccpb.Event_DELETE })
		}, nil).err)
	}
	w.send(2, &pb.LeaseTimeToLiveRequest{ID: lease})
	w.send(3, &pb.LeaseKeepAliveRequest{ID: lease})
	w.send(0, attach)
	w.compareEvents()
	w.send(0, &pb.LeaseGrantRequest{ID: lease, TTL: 1}) // which etcd rounds up
}
