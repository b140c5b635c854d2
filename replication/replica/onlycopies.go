package replica

import (
	"maps"
	"slices"
	"sync"

	"example.com/kith/consensus/commit"
	"example.com/kith/internal/store"
)

// onlyCopies tells the store which groups no other peer could give back to it.
type onlyCopies struct {
	mu     sync.Mutex
	groups map[string]bool
	// store is nil until all replicas are loaded: half a list must not replace a whole one.
	store *store.Store
}

func isOnlyCopy(self commit.Addr, status commit.Status) bool {
	members := commit.Members(status.Config.GetCurrent())
	others := slices.ContainsFunc(members, func(m commit.Addr) bool { return m != self && !slices.Contains(status.Gone, m) })
	return slices.Contains(members, self) && !others
}

func (o *onlyCopies) start(st *store.Store) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.store = st
	o.save()
}

func (o *onlyCopies) note(group string, only bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.groups[group] == only {
		return
	}
	if o.groups == nil {
		o.groups = map[string]bool{}
	}
	if only {
		o.groups[group] = true
	} else {
		delete(o.groups, group)
	}
	o.save()
}

func (o *onlyCopies) save() {
	if o.store != nil {
		_ = o.store.SetOnlyCopies(slices.Collect(maps.Keys(o.groups))) // it keeps trying
	}
}
