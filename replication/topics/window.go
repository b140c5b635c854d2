package topics

import (
	"sort"

	"google.golang.org/protobuf/proto"

	pb "example.com/kith/replication/topics/topicpb"
)

const (
	windowBytes = 4 << 20
	pageBytes   = 1 << 20
	// entryOverhead is about what an entry and each of its messages take in memory
	// beside their bytes.
	entryOverhead, messageOverhead = 200, 32
)

// window holds the latest entries of a log, with no gap between them.
type window struct {
	entries  []*pb.Entry
	position uint64 // where the last entry ends
	bytes    int
}

func sizeOf(e *pb.Entry) int {
	return proto.Size(e) + entryOverhead + messageOverhead*len(e.GetMessages())
}

// extend adds the entries that follow on from the position, and ignores others.
func (w *window) extend(entries []*pb.Entry) {
	for _, e := range entries {
		if before(e) == w.position && e.GetLast() > w.position {
			w.entries, w.position, w.bytes = append(w.entries, e), e.Last, w.bytes+sizeOf(e)
		}
	}
	for w.bytes > windowBytes {
		w.bytes -= sizeOf(w.entries[0])
		w.entries[0], w.entries = nil, w.entries[1:]
	}
}

// after returns a page of entries, the first of which holds the message after a
// position. It is empty if the window has no such message.
func (w *window) after(position uint64) (page []*pb.Entry) {
	i := sort.Search(len(w.entries), func(i int) bool { return w.entries[i].Last > position })
	if i == len(w.entries) || before(w.entries[i]) > position {
		return nil
	}
	for size := 0; i < len(w.entries) && size < pageBytes; i++ {
		page, size = append(page, w.entries[i]), size+sizeOf(w.entries[i])
	}
	return page
}
