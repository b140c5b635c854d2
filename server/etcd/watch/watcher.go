package watch

import (
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"example.com/kith/replication/ordered"
	"example.com/kith/server/etcd/keyspace"
)

// responseBytes ends a response at the next revision. Many clients take no more than 4 MiB.
const responseBytes = 1 << 20

type watcher struct {
	stream *Stream
	id     int64
	req    *pb.WatchCreateRequest
	keys   ordered.Range
	// noPuts and noDeletes are its filters.
	noPuts, noDeletes bool
	release           func()

	// after is a revision up to which it needs no events.
	after int64
	// active says that it has had events since the last round of progress notices.
	active, behind, ended bool
}

func (w *watcher) wants(e *event) bool {
	if e.plain.Kv.ModRevision <= w.after {
		return false
	}
	if e.plain.Type == mvccpb.Event_DELETE {
		return !w.noDeletes
	}
	return !w.noPuts
}

func (w *watcher) filter(events []*event) []*event {
	return slices.DeleteFunc(events, func(e *event) bool { return !w.wants(e) })
}

func response(id, revision int64) *pb.WatchResponse {
	return &pb.WatchResponse{Header: &pb.ResponseHeader{Revision: revision}, WatchId: id}
}

// deliver queues the events of whole revisions, and returns their size. The caller adds that
// to what is queued, since it knows which watchers share them.
func (w *watcher) deliver(events []*event, through int64) (total int) {
	const pointerBytes = 8
	res, size := response(w.id, through), 0
	for _, shared := range events {
		e := shared.plain
		if w.req.PrevKv {
			e = shared.withPrevious
		}
		if size > 0 && size+sizeOf(e) > responseBytes {
			last := res.Events[len(res.Events)-1].Kv.ModRevision
			res.Fragment = last == e.Kv.ModRevision && w.req.Fragment && size+sizeOf(e) > keyspace.MaxMessageBytes
			if res.Fragment || last != e.Kv.ModRevision {
				res.Header.Revision = last
				w.stream.enqueue(res, pointerBytes*len(res.Events))
				res, size = response(w.id, through), 0
			}
		}
		res.Events, size, total = append(res.Events, e), size+sizeOf(e), total+sizeOf(e)
	}
	if size > 0 {
		w.stream.enqueue(res, pointerBytes*len(res.Events))
		w.active = true
	}
	return total
}
