package overlay

import (
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
)

// EventKind says what happened to a peer.
type EventKind int

// The kinds of event.
const (
	// Connected: a member was admitted, and had no other connection.
	Connected EventKind = iota + 1
	// Disconnected: a member's last connection closed.
	Disconnected
	// Revoked: a revocation has arrived. Its subject may be this peer.
	Revoked
	// AddrsChanged: this peer's own Addrs or Description have changed.
	AddrsChanged
	// Duplicated: two processes are running with one identity, which may be this peer's.
	Duplicated
)

// Event is a change in the network as this peer sees it.
type Event struct {
	Kind EventKind
	Peer peer.ID
	// Detail is a sentence for the user, with Duplicated.
	Detail string
}

// Watch calls notify with each event, one at a time and in order, until stop
// is called. notify must not block.
func (e *events) Watch(notify func(Event)) (stop func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.watchers = append(slices.Clip(e.watchers), &notify)
	return func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.watchers = slices.DeleteFunc(slices.Clone(e.watchers), func(w *func(Event)) bool { return w == &notify })
	}
}

type events struct {
	order    sync.Mutex
	mu       sync.Mutex
	watchers []*func(Event) // replaced, never changed in place
}

func (e *events) emit(ev Event) {
	e.order.Lock()
	defer e.order.Unlock()
	e.mu.Lock()
	watchers := e.watchers
	e.mu.Unlock()
	for _, notify := range watchers {
		(*notify)(ev)
	}
}
