package topics

import (
	"testing"
	"time"

	pb "example.com/kith/replication/topics/topicpb"
)

func TestALogHasRoomAgainAsEntriesExpire(t *testing.T) {
	keep, head, start := Retention{Time: 32 * time.Minute, MaxMiB: 1}, &pb.Head{}, time.Unix(1e9, 0)
	const half = 1<<19 - storedOverhead
	for _, step := range []struct {
		minute time.Duration
		size   int
		fits   bool
	}{
		{0, half, true}, {10, half + 1, false}, {10, half, true}, {31, 0, false},
		{33, half + 1, false}, {33, half, true}, {41, 0, false}, {43, half, true},
	} {
		if got := keep.reserve(head, step.size, start.Add(step.minute*time.Minute)); got != step.fits {
			t.Errorf("%d bytes in minute %d: fits is %v, with %v", step.size, step.minute, got, head)
		}
	}
}

func TestAHeadStaysSmallWhateverThePeersRetentions(t *testing.T) {
	head := &pb.Head{}
	for hours := range time.Duration(1000) {
		Retention{Time: (hours + 1) * time.Hour, MaxMiB: 1}.reserve(head, 0, time.Unix(1e9, 0))
	}
	var total uint64
	for _, share := range head.Kept {
		total += share.Bytes
	}
	if len(head.Kept) != maxShares || total != 1000*storedOverhead {
		t.Errorf("%d shares count %d bytes", len(head.Kept), total)
	}
}
