// Package fleet drives waves and elections over the overlay: it asks every
// member a question, tells every member of an event, and chooses leaders. None
// of that needs a quorum.
package fleet

import (
	"context"
	"sync"

	"example.com/kith/api"
)

// Query is a question that has reached this peer.
type Query struct {
	Name string
	Args []byte
	// From is the peer ID of the member that asks.
	From string
}

// Responder answers a query with at most 1 MiB. It may be called from several
// goroutines at once, and must return when ctx ends, at the query's deadline.
// The asker sees the text of its error.
type Responder func(ctx context.Context, q Query) ([]byte, error)

// Responders holds a peer's responders by name. Its zero value is empty and ready.
type Responders struct{ byName sync.Map }

// Add makes respond answer the queries of that name until remove is called.
func (r *Responders) Add(name string, respond Responder) (remove func(), err error) {
	if err := api.CheckName("query", name); err != nil {
		return nil, err
	}
	if respond == nil {
		return nil, api.Errorf(api.ErrInvalid, "the responder for %q is nil", name)
	}
	if _, taken := r.byName.LoadOrStore(name, &respond); taken {
		return nil, api.Errorf(api.ErrCondition, "the query %q already has a responder; choose another name", name)
	}
	return func() { r.byName.CompareAndDelete(name, &respond) }, nil
}

func (r *Responders) find(name string) Responder {
	if respond, ok := r.byName.Load(name); ok {
		return *respond.(*Responder)
	}
	return nil
}
