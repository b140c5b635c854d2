package wasm

import (
	"fmt"
	"sync/atomic"

	"example.com/kith/replication/types"
)

const pageBytes = 64 << 10

// Budget bounds the memory of all instances together.
type Budget struct {
	// Limit is in bytes.
	Limit int64
	used  atomic.Int64
}

// memory is an instance's linear memory. Growing it past a limit ends the call,
// so that the reason is known whatever the guest makes of the refusal.
type memory struct {
	in   *instance
	data []byte
}

// Reallocate implements experimental.LinearMemory.
func (m *memory) Reallocate(bytes uint64) []byte {
	limits, budget := m.in.module.limits, m.in.module.budget
	size, first := int64(bytes), m.data == nil // the first size cannot be refused
	if !limits.allow(size, m.in.overhead()) && !first {
		m.in.stop(limits.errMemory())
		return nil
	}
	if growth := size - int64(len(m.data)); budget.used.Add(growth) > budget.Limit {
		m.in.stop(fmt.Errorf("%w: its plugins are using all of their %d MiB of memory", types.ErrAbandoned, budget.Limit>>20))
		if !first {
			budget.used.Add(-growth)
			return nil
		}
	}
	if first || size > int64(cap(m.data)) {
		m.data = append(m.in.module.blank(size), m.data...)
	}
	m.data = m.data[:size]
	return m.data
}

// Free implements experimental.LinearMemory. It is not called for an instance
// that fails to link, so release does the work.
func (*memory) Free() {}

func (m *memory) release() {
	m.in.module.budget.used.Add(-int64(len(m.data)))
	if zeroed := m.data[:0]; cap(zeroed) > 0 && cap(zeroed) <= maxSpareBytes {
		clear(m.data) // a guest cannot write beyond its length
		m.in.module.spare.Put(&zeroed)
	}
	m.data = nil
}

// maxSpareBytes bounds a memory that is kept for another instance.
const maxSpareBytes = 16 << 20

// blank returns an empty slice with room for size zeros. Allocating one for
// every call would keep the peer's collector running.
func (m *Module) blank(size int64) []byte {
	if spare, ok := m.spare.Get().(*[]byte); ok && int64(cap(*spare)) >= size {
		return *spare
	}
	return make([]byte, 0, max(size, min(2*size, m.limits.Memory)))
}
