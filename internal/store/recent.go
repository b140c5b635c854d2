package store

import (
	"bytes"
	"maps"
	"slices"
	"sync"
)

// layer is the last op on each of some keys.
type layer map[string]change

type change struct {
	value   []byte
	deleted bool
}

func (l layer) apply(ops []Op) {
	for _, op := range ops {
		l[string(op.Key)] = change{op.Value, op.Delete}
	}
}

func (l layer) sorted() []Op {
	ops := make([]Op, 0, len(l))
	for key, c := range l {
		ops = append(ops, Op{Key: []byte(key), Value: c.value, Delete: c.deleted})
	}
	slices.SortFunc(ops, func(a, b Op) int { return bytes.Compare(a.Key, b.Key) })
	return ops
}

// recent is what reads see before they ask Badger: the writes that only the log
// has, and small values that were read lately.
type recent struct {
	mu sync.RWMutex
	// active has the records of the log's current file, and flushing those of the other.
	active, flushing layer
	// The cache drops its older half whenever the newer one is full.
	cache, olderCache layer
	cacheBytes        int
	// era counts the flushes, so that a value read from Badger before one is not cached after it.
	era uint64
}

const (
	maxCachedValue = 4 << 10
	cacheHalfBytes = 4 << 20
	// cacheOverhead is about what an entry takes beside its key and value.
	cacheOverhead = 80
)

func (r *recent) find(key []byte) (c change, known bool, era uint64) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, l := range [...]layer{r.active, r.flushing, r.cache, r.olderCache} {
		c, known = l[string(key)]
		if known {
			break
		}
	}
	return c, known, r.era
}

func (r *recent) remember(key, value []byte, era uint64) {
	if len(value) > maxCachedValue {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if era != r.era {
		return
	}
	r.cacheBytes += len(key) + len(value) + cacheOverhead
	if r.cache == nil || r.cacheBytes > cacheHalfBytes {
		r.cache, r.olderCache, r.cacheBytes = layer{}, r.cache, 0
	}
	r.cache[string(key)] = change{value: value}
}

func (r *recent) add(ops []Op) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.active.apply(ops)
}

// beginFlush returns the layer that Badger is to get.
func (r *recent) beginFlush() layer {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.flushing, r.active = r.active, make(layer, len(r.active))
	return r.flushing
}

// committed drops the flushing layer, whose ops Badger now has, and their cached values.
func (r *recent) committed(ops []Op) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.flushing = nil
	r.era++
	for _, op := range ops {
		delete(r.cache, string(op.Key))
		delete(r.olderCache, string(op.Key))
	}
}

// unflushed returns a copy of all changes. The caller holds mu.
func (r *recent) unflushed() layer {
	merged := make(layer, len(r.flushing)+len(r.active))
	maps.Copy(merged, r.flushing)
	maps.Copy(merged, r.active)
	return merged
}
