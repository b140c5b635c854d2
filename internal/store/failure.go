package store

import (
	"fmt"
	"sync"
)

// failure is the cause for which a store has stopped for good.
type failure struct {
	once  sync.Once
	cause error
	done  chan struct{}
}

func newFailure() *failure { return &failure{done: make(chan struct{})} }

// set keeps the first cause, and returns it.
func (f *failure) set(cause error) error {
	f.once.Do(func() {
		f.cause = fmt.Errorf("the store has stopped: %w", cause)
		close(f.done)
	})
	return f.cause
}

func (f *failure) get() error {
	select {
	case <-f.done:
		return f.cause
	default:
		return nil
	}
}

// Failed is closed when the store has stopped for good, as after a failed sync.
// Only a new start of the process mends that.
func (s *Store) Failed() <-chan struct{} { return s.failure.done }

// Err returns why the store has stopped for good, or nil.
func (s *Store) Err() error { return s.failure.get() }
