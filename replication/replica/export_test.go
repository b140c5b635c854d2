package replica

import (
	"context"

	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/store"
)

func (s *Set) Discard(id uint64) { s.discard(id) }

func SupersededOp(group string, id uint64, config *commitpb.Config) store.Op {
	r := &Replica{Group: group, ID: id}
	r.replaceState(commit.Status{Config: config})
	return r.supersededOp()
}

// ReturnWithFullQueue adds a replica that has no room for calls, and runs the hook for its return.
func (s *Set) ReturnWithFullQueue(ctx context.Context, group string, id uint64, config *commitpb.Config) *Replica {
	r := &Replica{env: s.env, Group: group, ID: id, calls: make(chan func(*commit.Node)), stopped: make(chan struct{})}
	r.ctx, r.cancel = context.WithCancel(ctx)
	r.replaceState(commit.Status{Config: config})
	s.mu.Lock()
	s.replicas[group] = r
	s.mu.Unlock()
	s.hooks.Returned(Startup{r})
	return r
}
