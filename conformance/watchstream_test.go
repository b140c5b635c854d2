package conformance

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc"
)

// allWatches is the id of a progress notice for a whole stream, and of a watch that was refused.
const allWatches = -1

// watchStream is one Watch call. It gathers each watch's events, since their
// grouping into responses depends on timing.
type watchStream struct {
	stream    pb.Watch_WatchClient
	responses chan *pb.WatchResponse
	err       error // why responses was closed

	events map[int64][]*mvccpb.Event
	// whole is the last revision that each watch has got all of.
	whole map[int64]int64
}

func (s *system) openWatchStream(t *testing.T, member int) *watchStream {
	stream, err := pb.NewWatchClient(s.conn(member)).Watch(t.Context(), grpc.MaxCallRecvMsgSize(64<<20))
	check(t, err)
	w := &watchStream{stream: stream, responses: make(chan *pb.WatchResponse), events: map[int64][]*mvccpb.Event{}, whole: map[int64]int64{}}
	go func() {
		defer close(w.responses)
		for {
			var res *pb.WatchResponse
			if res, w.err = stream.Recv(); w.err != nil {
				return
			}
			select {
			case w.responses <- res:
			case <-stream.Context().Done():
				return
			}
		}
	}()
	return w
}

// until records responses up to the wanted one, and meanwhile calls remind, if it is set.
func (w *watchStream) until(wanted func(*pb.WatchResponse) bool, remind func() error) outcome {
	ctx, cancel := context.WithTimeout(w.stream.Context(), patience)
	defer cancel()
	ticker := time.NewTicker(25 * time.Millisecond)
	defer ticker.Stop()
	for {
		select {
		case res, open := <-w.responses:
			if !open {
				return outcome{err: w.err}
			}
			if err := w.record(res); err != nil {
				return outcome{err: err}
			}
			if wanted(res) {
				normalize(res)
				return outcome{reply: res}
			}
		case <-ticker.C:
			if remind == nil {
				continue
			}
			if err := remind(); err != nil {
				return outcome{err: err}
			}
		case <-ctx.Done():
			return outcome{err: errors.New("the watch response did not come")}
		}
	}
}

// record fails if a revision is split over responses that are not fragments, or is out of order.
func (w *watchStream) record(res *pb.WatchResponse) error {
	id := res.WatchId
	switch {
	case res.Created:
		w.whole[id] = 0
	case len(res.Events) > 0:
		first, last := res.Events[0].Kv.ModRevision, res.Events[len(res.Events)-1].Kv.ModRevision
		if first <= w.whole[id] || last > res.Header.GetRevision() {
			return fmt.Errorf("watch %d had all up to revision %d, and then got %s", id, w.whole[id], describe(res))
		}
		if !res.Fragment {
			w.whole[id] = last
		}
		w.events[id] = append(w.events[id], res.Events...)
	}
	return nil
}

func (w *watchStream) create(r *pb.WatchCreateRequest) outcome {
	if err := w.stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: r}}); err != nil {
		return outcome{err: err}
	}
	return w.until((*pb.WatchResponse).GetCreated, nil)
}

func (w *watchStream) cancel(id int64) outcome {
	if err := w.stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: &pb.WatchCancelRequest{WatchId: id}}}); err != nil {
		return outcome{err: err}
	}
	return w.canceled(id)
}

func (w *watchStream) canceled(id int64) outcome {
	return w.until(func(res *pb.WatchResponse) bool { return res.Canceled && res.WatchId == id }, nil)
}

// progress waits for a notice of the revision. It keeps asking, since etcd ignores
// the request while a watch is behind.
func (w *watchStream) progress(revision int64) outcome {
	ask := func() error {
		return w.stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}})
	}
	if err := ask(); err != nil {
		return outcome{err: err}
	}
	return w.until(func(res *pb.WatchResponse) bool {
		return res.WatchId == allWatches && !res.Created && res.Header.GetRevision() >= revision
	}, ask)
}

// take returns a watch's events since the last call.
func (w *watchStream) take(id int64) []*mvccpb.Event {
	events := w.events[id]
	delete(w.events, id)
	return events
}
