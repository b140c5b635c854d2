package conformance

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"example.com/kith/conformance/cluster"
)

// mostDisagreements ends a test, since one disagreement may cause many.
const mostDisagreements = 8

// pair does everything to etcd and to the subject, and fails the test if they disagree.
type pair struct {
	t                   *testing.T
	etcd, subject       *system
	revision, compacted int64
	disagreements       int
	// seen counts the outcomes by their type or error, and the events.
	seen map[string]int
}

func startPair(t *testing.T) *pair {
	return &pair{t: t, etcd: startReference(t), subject: startSubject(t), revision: 1, seen: map[string]int{}}
}

func (p *pair) agree(what string, want, got outcome) {
	p.t.Helper()
	if want.equal(got) {
		return
	}
	p.t.Errorf("at revision %d, compacted to %d: %s\netcd: %v\nkith: %v", p.revision, p.compacted, what, want, got)
	if p.disagreements++; p.disagreements == mostDisagreements {
		p.t.FailNow()
	}
}

// send returns etcd's outcome.
func (p *pair) send(member int, request proto.Message) outcome {
	p.t.Helper()
	want, got := p.etcd.send(p.t.Context(), member, request), p.subject.send(p.t.Context(), member, request)
	p.agree(fmt.Sprintf("to member %d, %s", member, describe(request)), want, got)
	if want.err != nil {
		p.seen[status.Convert(want.err).Message()]++
		return want
	}
	p.seen[fmt.Sprintf("%T", request)]++
	p.revision = max(p.revision, want.reply.(interface{ GetHeader() *pb.ResponseHeader }).GetHeader().GetRevision())
	if r, ok := request.(*pb.CompactionRequest); ok {
		p.compacted = r.Revision
	}
	return want
}

// watchPair is a watch stream to each system. Its first watch covers all keys, and stays.
type watchPair struct {
	*pair
	member    int
	want, got *watchStream
	open      map[int64]*pb.WatchCreateRequest
}

func (p *pair) watchAt(member int) *watchPair {
	w := &watchPair{pair: p, member: member, open: map[int64]*pb.WatchCreateRequest{}}
	w.want, w.got = p.etcd.openWatchStream(p.t, member), p.subject.openWatchStream(p.t, member)
	w.create(&pb.WatchCreateRequest{Key: []byte{0}, RangeEnd: []byte{0}, PrevKv: true})
	return w
}

func (w *watchPair) ids() []int64 { return slices.Sorted(maps.Keys(w.open)) }

// both does one thing to each stream, and returns etcd's response. A broken stream ends the test.
func (w *watchPair) both(what string, do func(*watchStream) outcome) *pb.WatchResponse {
	w.t.Helper()
	want, got := do(w.want), do(w.got)
	w.agree(fmt.Sprintf("watching at member %d, %s", w.member, what), want, got)
	check(w.t, want.err)
	check(w.t, got.err)
	return want.reply.(*pb.WatchResponse)
}

func (w *watchPair) create(r *pb.WatchCreateRequest) {
	w.t.Helper()
	_, err := w.subject.catchUp(limited(w.t), w.member)
	check(w.t, err)
	created := w.both(describe(r), func(s *watchStream) outcome { return s.create(r) })
	switch id := created.WatchId; {
	case created.Canceled:
		w.seen[created.CancelReason]++
	case r.StartRevision != 0 && r.StartRevision < w.compacted:
		w.seen["compacted watch"]++
		w.both("after "+describe(r), func(s *watchStream) outcome { return s.canceled(id) })
		// etcd keeps the id, and sends no progress, until the client cancels too. Kith has freed it already.
		check(w.t, w.want.cancel(id).err)
		if cluster.SubjectIsEtcd() {
			check(w.t, w.got.cancel(id).err)
		}
	default:
		w.open[id] = r
	}
}

func (w *watchPair) cancel(id int64) {
	w.t.Helper()
	w.compareEvents()
	w.both(fmt.Sprint("cancelling ", id), func(s *watchStream) outcome { return s.cancel(id) })
	delete(w.open, id)
}

// compareEvents compares all that came before a progress notice, which therefore must not overtake an event.
func (w *watchPair) compareEvents() {
	w.t.Helper()
	// A new revision tells this notice from earlier ones, and starts the watches of the next.
	w.send(w.member, &pb.PutRequest{Key: []byte("marker")})
	w.both("progress", func(s *watchStream) outcome { return s.progress(w.revision) })
	for _, id := range w.ids() {
		want, got := w.want.take(id), w.got.take(id)
		w.seen["event"] += len(want)
		same := 0
		for same < min(len(want), len(got)) && proto.Equal(want[same], got[same]) {
			same++
		}
		w.agree(fmt.Sprintf("at member %d, after %d equal events of %s", w.member, same, describe(w.open[id])), firstOf(want[same:]), firstOf(got[same:]))
	}
}

func firstOf(events []*mvccpb.Event) outcome {
	return outcome{reply: &pb.WatchResponse{Events: events[:min(len(events), 3)]}}
}
