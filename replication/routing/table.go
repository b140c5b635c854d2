// Package routing finds a group's replicas, and asks them.
//
// A Router takes a command to a replica that can run it. It has a Locator fill the
// Table of routes, orders the members by their Liveness, and reaches them through
// the Caller. Routing affects only speed: a stale route cannot give a wrong result.
package routing

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/run"
)

// Table remembers the latest config that this peer has heard of, by group. Its zero
// value is ready, and it is safe for concurrent use.
type Table struct {
	// Held, if set, reports whether this peer has a replica of a group. Such a route is never evicted.
	Held func(group string) bool

	// NewIncarnation is notified when a group turns out to have another than was known.
	NewIncarnation run.Signal

	mu     sync.RWMutex
	groups map[string]Route
}

// Route is what a peer has heard of a group.
type Route struct {
	Group string
	// Config is nil if it has heard nothing.
	Config *commitpb.Config
	// Lost are the members whose data is gone.
	Lost []peer.ID
	// served is when a replica last ran a command for this peer, by the wall
	// clock, which also counts the time for which the machine slept.
	served time.Time
	// sequencer is the replica that was last said to take an ordered group's writes.
	sequencer peer.ID
}

// MaxGroups bounds the groups of which a peer remembers anything.
const MaxGroups = 4096

// Get returns a group's route.
func (t *Table) Get(group string) Route {
	t.mu.RLock()
	defer t.mu.RUnlock()
	known := t.groups[group]
	known.Group = group
	return known
}

// Config returns a group's config, or nil.
func (t *Table) Config(group string) *commitpb.Config { return t.Get(group).Config }

// Learn takes a committed config, and the members under it whose data is gone.
func (t *Table) Learn(group string, config *commitpb.Config, lost []peer.ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	known := t.groups[group]
	if config == nil {
		return
	}
	if known.Config == nil && len(t.groups) >= MaxGroups {
		t.evict()
	}
	if commit.Newer(config, known.Config) {
		if config.Current.Base != known.Config.GetCurrent().GetBase() {
			known.Lost = nil
		}
		if known.Config != nil && known.Config.Incarnation != config.Incarnation {
			t.NewIncarnation.Notify()
		}
		known.Config = config
	}
	if config.Current.Base == known.Config.Current.Base && len(lost) > len(known.Lost) {
		known.Lost = lost
	}
	if t.groups == nil {
		t.groups = map[string]Route{}
	}
	t.groups[group] = known
}

// evict drops the route that has gone unused for longest. An LRU cache would drop
// those of held groups too, and would have each read take the write lock.
func (t *Table) evict() {
	var oldest string
	for group, route := range t.groups {
		if (oldest == "" || route.served.Before(t.groups[oldest].served)) && (t.Held == nil || !t.Held(group)) {
			oldest = group
		}
	}
	delete(t.groups, oldest)
}

func (t *Table) noteServed(group string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if known, ok := t.groups[group]; ok {
		known.served = time.Now().Round(0)
		t.groups[group] = known
	}
}

// Forget drops a group's route unless it is of a later incarnation.
func (t *Table) Forget(group string, incarnation uint32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.groups[group].Config.GetIncarnation() <= incarnation {
		delete(t.groups, group)
	}
}

// Groups returns the groups that have a route.
func (t *Table) Groups() []string {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Collect(maps.Keys(t.groups))
}
