package store

import (
	"bytes"
	"container/heap"
	"strings"
)

// changeHeap is the unflushed changes that a scan may meet. Most scans stop after a
// page, so it puts in order only those that are reached.
type changeHeap []keyedChange

type keyedChange struct {
	key string
	change
}

// changesWithin returns the changes under a prefix, from a key on.
func changesWithin(prefix, from []byte, older, newer layer) (changes changeHeap) {
	within := func(key string) bool { return strings.HasPrefix(key, string(prefix)) && key >= string(from) }
	for key, c := range newer {
		if within(key) {
			changes = append(changes, keyedChange{key, c})
		}
	}
	for key, c := range older {
		if !within(key) {
			continue
		}
		if _, replaced := newer[key]; !replaced {
			changes = append(changes, keyedChange{key, c})
		}
	}
	return changes
}

// over scans what is below as if the changes had been applied to it. It uses them up.
func (h *changeHeap) over(below func(visit func(key, value []byte) bool) error, visit func(key, value []byte) bool) error {
	heap.Init(h)
	more := true
	visitNext := func() {
		next := heap.Pop(h).(keyedChange)
		more = next.deleted || visit([]byte(next.key), bytes.Clone(next.value))
	}
	err := below(func(key, value []byte) bool {
		for more && h.Len() > 0 && h.firstKey() < string(key) {
			visitNext()
		}
		if more && (h.Len() == 0 || h.firstKey() != string(key)) {
			more = visit(key, value)
		}
		return more
	})
	for err == nil && more && h.Len() > 0 {
		visitNext()
	}
	return err
}

func (h *changeHeap) firstKey() string   { return (*h)[0].key }
func (h *changeHeap) Len() int           { return len(*h) }
func (h *changeHeap) Less(i, j int) bool { return (*h)[i].key < (*h)[j].key }
func (h *changeHeap) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *changeHeap) Push(c any)         { *h = append(*h, c.(keyedChange)) }

func (h *changeHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
