package run

import "sync"

// Mutex is for a lock that is held while its holder waits for the disk or the
// network. Virtual time stands still while anybody waits for a sync.Mutex, so
// with one of those a simulation would hang.
type Mutex struct {
	mu   sync.Mutex
	held bool
	free sync.Cond
}

// Lock waits until the mutex is free, and takes it.
func (m *Mutex) Lock() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.free.L == nil {
		m.free.L = &m.mu
	}
	for m.held {
		m.free.Wait()
	}
	m.held = true
}

// Unlock frees the mutex.
func (m *Mutex) Unlock() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.held = false
	m.free.Signal()
}
