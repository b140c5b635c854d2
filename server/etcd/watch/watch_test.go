package watch

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	"example.com/kith/replication/ordered"
	"example.com/kith/replication/ordered/orderedpb"
)

// history is a Source whose pages are short, take time, and cut revisions.
type history struct {
	changed run.Signal

	mu                  sync.Mutex
	random              *rand.Rand
	events              []*orderedpb.Event
	revision, compacted int64
	cutOff              bool
	watches             int
}

var value = make([]byte, 256<<10)

func (h *history) edit(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
	h.changed.Notify()
}

func (h *history) put(keys ...string) {
	h.edit(func() {
		h.revision++
		for _, key := range keys {
			h.events = append(h.events, &orderedpb.Event{Key: []byte(key), Value: value, Revision: h.revision, Version: 1})
		}
	})
}

func (h *history) Revision(context.Context) (int64, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.revision, nil
}

func (h *history) Watch(ctx context.Context, req *orderedpb.ChangesRequest, send func(*orderedpb.Changes) error) error {
	h.mu.Lock()
	h.watches++
	h.mu.Unlock()
	keys := ordered.Range{Start: string(req.Range.GetStart()), End: string(req.Range.GetEnd())}
	for last := (&orderedpb.Changes{Through: req.After}); ; {
		changed := h.changed.Next()
		page, delay := h.page(keys, last)
		switch {
		case !run.Sleep(ctx, delay) || page == nil:
			return api.ErrUnavailable
		case page.Compacted != 0:
			return send(page)
		case page.Through > last.Through || page.Revision < last.Through || len(page.Events) > 0:
			if err := send(page); err != nil {
				return err
			}
			last = page
		default:
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}
}

func (h *history) page(keys ordered.Range, last *orderedpb.Changes) (*orderedpb.Changes, time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	page, delay := &orderedpb.Changes{Through: max(h.revision, last.Through), Revision: h.revision}, time.Duration(1+h.random.IntN(5))*time.Millisecond
	switch {
	case h.cutOff:
		return nil, delay
	case last.Through+1 < h.compacted:
		return &orderedpb.Changes{Revision: h.revision, Compacted: h.compacted}, delay
	}
	due := slices.DeleteFunc(slices.Clone(h.events), func(e *orderedpb.Event) bool { return e.Revision <= last.Through || !keys.Has(string(e.Key)) })
	end := int(last.Skip) + 1 + h.random.IntN(12)
	if page.Events = due[last.Skip:min(end, len(due))]; end < len(due) {
		page.Through = due[end].Revision - 1
		page.Skip = int64(end - slices.IndexFunc(due, func(e *orderedpb.Event) bool { return e.Revision > page.Through }))
	}
	return page, delay
}

func start(t *testing.T, seed uint64) (*history, *Hub) {
	h := &history{revision: 1, random: rand.New(rand.NewPCG(seed, 0))}
	hub := NewHub(h, 20*time.Millisecond)
	t.Cleanup(func() { hub.Close() })
	return h, hub
}

func open(t *testing.T, hub *Hub, needsQuorum bool, watchers ...*pb.WatchCreateRequest) *Stream {
	s, err := hub.Open(t.Context(), needsQuorum)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	for _, req := range watchers {
		s.Create(req, func() {})
	}
	return s
}

// drain returns what comes until a stream has been quiet for a second.
func drain(t *testing.T, s *Stream) (all []*pb.WatchResponse, err error) {
	for {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		responses, err := s.Next(ctx)
		cancel()
		if all = append(all, responses...); errors.Is(err, context.DeadlineExceeded) {
			return all, nil
		} else if err != nil {
			return all, err
		}
	}
}

func TestEveryWatcherGetsEveryEventOnceAndProgressNeverOvertakes(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			h, hub := start(t, seed)
			var clients sync.WaitGroup
			random, keys := rand.New(rand.NewPCG(seed, 1)), []string{"a", "b", "c"}
			written, stop := context.WithCancel(t.Context())
			for revision := range int64(150) {
				h.put(keys[random.IntN(2) : 2+random.IntN(2)]...)
				time.Sleep(time.Duration(random.IntN(8)) * time.Millisecond)
				if revision%10 != 0 {
					continue
				}
				from := 1 + random.Int64N(revision+5)
				watchers := []*pb.WatchCreateRequest{{Key: []byte("a"), StartRevision: from, ProgressNotify: true}, {Key: []byte("b"), RangeEnd: []byte{0}, StartRevision: from}}
				s, pause := open(t, hub, false, watchers...), time.Duration(random.IntN(3))*100*time.Millisecond
				clients.Go(func() {
					var all []*pb.WatchResponse
					for written.Err() == nil || len(all) == 0 || all[len(all)-1].WatchId != noWatcher || all[len(all)-1].Header.Revision < 151 {
						s.Progress()
						responses, _ := s.Next(t.Context())
						all = append(all, responses...)
						time.Sleep(pause + time.Millisecond)
					}
					checkWatcher(t, h, 0, ordered.Only("a"), from, all)
					checkWatcher(t, h, 1, ordered.Range{Start: "b"}, from, all)
				})
			}
			stop()
			clients.Wait()
		})
	}
}

func checkWatcher(t *testing.T, h *history, id int64, keys ordered.Range, from int64, all []*pb.WatchResponse) {
	var have, want []string
	for _, e := range h.events {
		if e.Revision >= from && keys.Has(string(e.Key)) {
			want = append(want, fmt.Sprint(string(e.Key), e.Revision))
		}
	}
	var whole int64 // it has been told that it has everything up to here
	for _, res := range all {
		if res.Created || res.WatchId != id && res.WatchId != noWatcher {
			continue
		}
		for _, e := range res.Events {
			if have = append(have, fmt.Sprint(string(e.Kv.Key), e.Kv.ModRevision)); e.Kv.ModRevision <= whole {
				t.Errorf("an event of revision %d came after a response for %d", e.Kv.ModRevision, whole)
			}
		}
		if res.Header.Revision < max(whole, from) {
			t.Errorf("a watcher from %d was taken back from %d to %d", from, whole, res.Header.Revision)
		}
		whole = res.Header.Revision
	}
	if !slices.Equal(have, want) {
		t.Errorf("a watcher of %v from %d got\n%v, want\n%v", keys, from, have, want)
	}
}

func countEvents(responses []*pb.WatchResponse) (count int) {
	for _, res := range responses {
		count += len(res.Events)
	}
	return count
}

func TestAStreamThatIsNotReadIsBoundedAndHoldsUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, hub := start(t, 1)
		stalled := open(t, hub, false, &pb.WatchCreateRequest{Key: []byte("a")})
		var others []*Stream
		for range 10 {
			others = append(others, open(t, hub, false, slices.Repeat([]*pb.WatchCreateRequest{{Key: []byte("a")}}, 100)...))
		}
		for range 50 {
			h.put("a")
			time.Sleep(time.Second)
			for _, s := range others {
				if responses, _ := s.Next(t.Context()); countEvents(responses) != 100 {
					t.Fatalf("100 watchers got %d events", countEvents(responses))
				}
			}
		}
		synctest.Wait()
		if stalled.queued > queueBytes+2*len(value) || h.watches != 1 {
			t.Errorf("%d bytes are queued, and the group has %d watches", stalled.queued, h.watches)
		}
		h.edit(func() { h.compacted = 40 })
		all, _ := drain(t, stalled)
		if last := all[len(all)-1]; !last.Canceled || last.CompactRevision != 40 {
			t.Errorf("after a compaction of what it had yet to read, it got %v", last.Header)
		}
	})
}

// tapped is a history that lets a test change each page, and keeps none that was changed.
type tapped struct {
	*history
	tap func(*orderedpb.Changes)
}

func (h tapped) Watch(ctx context.Context, req *orderedpb.ChangesRequest, send func(*orderedpb.Changes) error) error {
	return h.history.Watch(ctx, req, func(page *orderedpb.Changes) error {
		if req.Range == nil { // the feed's
			page = &orderedpb.Changes{Events: slices.Clone(page.Events), Through: page.Through, Skip: page.Skip, Revision: page.Revision}
			h.tap(page)
		}
		return send(page)
	})
}

func TestALongRevisionIsHeldOnlyAsFarAsItIsWanted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const each = 100
		h, hub := start(t, 1)
		var s *Stream
		var previous []weak.Pointer[byte]
		hub.source = tapped{h, func(page *orderedpb.Changes) {
			if page.Skip == 0 {
				runtime.GC()
				if held := slices.DeleteFunc(previous, func(p weak.Pointer[byte]) bool { return p.Value() == nil }); len(held) > 0 {
					t.Errorf("%d values are held that no watcher wants", len(held))
				}
				s.Create(&pb.WatchCreateRequest{Key: []byte("b")}, func() {})
			}
			for i, e := range page.Events {
				old := make([]byte, 1<<10)
				previous = append(previous, weak.Make(&old[0]))
				page.Events[i] = &orderedpb.Event{Key: e.Key, Revision: e.Revision, Previous: &orderedpb.Event{Value: old}}
			}
		}}
		s = open(t, hub, false, &pb.WatchCreateRequest{Key: []byte("a")})
		h.put(slices.Repeat([]string{"a", "b"}, each)...)
		if all, err := drain(t, s); countEvents(all) != 2*each || err != nil {
			t.Errorf("a watcher from before and one from the midst of the revision got %d events, and %v", countEvents(all), err)
		}
	})
}

func TestOnlyStreamsThatNeedAQuorumEndWithoutOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, hub := start(t, 1)
		strict, patient := open(t, hub, true), open(t, hub, false, &pb.WatchCreateRequest{Key: []byte("a")})
		h.edit(func() { h.cutOff = true })
		if _, err := drain(t, strict); !errors.Is(err, ErrCutOff) {
			t.Errorf("the stream that needs one ended with %v", err)
		}
		h.put("a")
		h.edit(func() { h.cutOff = false })
		if all, err := drain(t, patient); countEvents(all) != 1 || err != nil {
			t.Errorf("the other got %d events, and %v", countEvents(all), err)
		}
	})
}

func TestWatchersEndWhenTheGroupStartsAnew(t *testing.T) {
	for _, anew := range []struct{ revision, compacted int64 }{{1000, 1000}, {1, 0}} {
		synctest.Test(t, func(t *testing.T) {
			h, hub := start(t, 1)
			h.put("a")
			s := open(t, hub, false, &pb.WatchCreateRequest{Key: []byte("a")})
			h.edit(func() { h.revision, h.compacted, h.events = anew.revision, anew.compacted, nil })
			if all, _ := drain(t, s); all[len(all)-1].CompactRevision != anew.revision {
				t.Errorf("it got %v", all)
			}
			s.Create(&pb.WatchCreateRequest{Key: []byte("a")}, func() {})
			h.put("a")
			if all, _ := drain(t, s); countEvents(all) != 1 {
				t.Errorf("a new watcher got %d events", countEvents(all))
			}
		})
	}
}
