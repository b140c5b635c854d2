package monitor

import (
	"slices"
	"sync"
)

// watchers is a list of callbacks. One may stop itself, or start another.
type watchers[T any] struct {
	mu   sync.Mutex
	list []*func(T) // replaced, never modified, so that notify needs no copy
}

func (w *watchers[T]) add(f func(T)) (stop func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.list = append(slices.Clip(w.list), &f)
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.list = slices.DeleteFunc(slices.Clone(w.list), func(g *func(T)) bool { return g == &f })
	}
}

func (w *watchers[T]) notify(value T) {
	w.mu.Lock()
	list := w.list
	w.mu.Unlock()
	for _, f := range list {
		(*f)(value)
	}
}
