package topics

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"example.com/kith/internal/wire"
	pb "example.com/kith/replication/topics/topicpb"
)

func entry(topic string, last uint64, count, size int) *pb.Entry {
	e := &pb.Entry{Topic: topic, Last: last}
	for range count {
		e.Messages = append(e.Messages, make([]byte, size))
	}
	return e
}

func TestWindowTakesNoGapOrRepeatAndStaysBounded(t *testing.T) {
	w := window{position: 10}
	w.extend([]*pb.Entry{entry("t", 10, 1, 1), entry("t", 13, 3, 1), entry("t", 13, 3, 1), entry("t", 15, 1, 1)})
	for position, want := range map[uint64]int{9: 0, 10: 1, 12: 1, 13: 0} {
		if got := w.after(position); len(got) != want || w.position != 13 {
			t.Errorf("at %d, after %d it has %v", w.position, position, got)
		}
	}
	for range 10 {
		w.extend([]*pb.Entry{entry("t", w.position+1, 1, pageBytes)})
	}
	if w.bytes > windowBytes || w.after(13) != nil || len(w.after(20)) != 1 {
		t.Errorf("it holds %d entries with %d bytes", len(w.entries), w.bytes)
	}
}

func TestSubscriptionResumesWithinAnEntryAndStopsAtAGap(t *testing.T) {
	sub := &subscription{topics: map[string]bool{"t": true}, position: 2}
	got := sub.take([]*pb.Entry{entry("t", 3, 3, 1), entry("other", 5, 2, 1), entry("t", 6, 1, 1), entry("t", 8, 1, 1)})
	if len(got) != 2 || got[0].Position != 3 || got[1].Position != 6 || sub.position != 6 {
		t.Errorf("it took %v, up to %d", got, sub.position)
	}
}

// Whatever a parent sends, a subscriber gets consecutive positions.
func FuzzPulledEntries(f *testing.F) {
	f.Add(wire.Encode(&pb.Response{Entries: []*pb.Entry{entry("", 2, 2, 1), entry("", 2, 0, 0), entry("", 1, 5, 0), entry("", 3, 1, 0)}}))
	f.Fuzz(func(t *testing.T, raw []byte) {
		res, w := &pb.Response{}, window{}
		if proto.Unmarshal(raw, res) != nil {
			return
		}
		w.extend(res.Entries)
		sub := &subscription{topics: map[string]bool{}}
		for _, e := range res.Entries {
			sub.topics[e.Topic] = true
		}
		for i, m := range sub.take(w.after(0)) {
			if m.Position != uint64(i+1) {
				t.Fatalf("message %d has position %d", i+1, m.Position)
			}
		}
	})
}
