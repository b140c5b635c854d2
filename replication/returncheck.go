package replication

import "sync"

// ReturnCheck runs a check once after each of a peer's absences, in which a group
// may have been deleted with no word to it. The zero value has checked nothing.
type ReturnCheck struct {
	mu      sync.Mutex
	absence uint64
	done    chan struct{}
}

// Skip counts the check after this absence as made.
func (c *ReturnCheck) Skip(absence uint64) {
	c.Ensure(absence, func(done func()) { done() })
}

// Ensure returns a channel that is closed when the check after this absence has
// ended. It calls start, which must not block, unless that has begun.
func (c *ReturnCheck) Ensure(absence uint64, start func(done func())) <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.done == nil || c.absence < absence {
		done := make(chan struct{})
		c.absence, c.done = absence, done
		start(func() { close(done) })
	}
	return c.done
}
