package routing

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
)

// Writes to a contended key all go to its home, the first live member by hash, which
// batches them. They then meet no more conflicts, so the home has to say for how long
// the key has several writers.

const (
	// Two peers contend for a key if they write it within contendsWithin.
	contendsWithin = 500 * time.Millisecond
	contendedFor   = 3 * time.Second
	maxContended   = 4096
)

// Serve runs a command that a peer has passed on.
func (rt *Router) Serve(ctx context.Context, from peer.ID, r *replica.Replica, cmd *objectpb.Command) (*pb.Response, error) {
	key := rt.writtenKey(cmd)
	contended := key != "" && rt.contention.noteWrite(groupKey{r.Group, key}, from, time.Now())
	result, err := r.Execute(ctx, cmd)
	return &pb.Response{Result: result, Contended: contended || r.Contended(key)}, err
}

// writtenKey returns the key by which a write is routed, or "" for any other command.
func (rt *Router) writtenKey(cmd *objectpb.Command) string {
	if rt.Operations.Writes(cmd) {
		return keyOf(cmd)
	}
	return ""
}

func (rt *Router) isHome(group, key string) bool {
	return rt.Liveness.home(group, key) == rt.Peers.Self
}

// contention remembers the keys that several peers have lately written. The zero value is ready for use.
type contention struct {
	mu   sync.Mutex
	keys *simplelru.LRU[groupKey, writes]
}

type groupKey struct{ group, key string }

// writes is the last write to a key, and until when the key counts as contended.
type writes struct {
	by        peer.ID
	at, until time.Time
}

func (c *contention) get(k groupKey) (writes, bool) {
	if c.keys == nil {
		c.keys, _ = simplelru.NewLRU[groupKey, writes](maxContended, nil) // only a size below 1 fails
	}
	return c.keys.Peek(k)
}

// noteWrite reports whether the key is contended, with this write.
func (c *contention) noteWrite(k groupKey, by peer.ID, now time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	w, _ := c.get(k)
	if w.by != by && now.Sub(w.at) < contendsWithin {
		w.until = now.Add(contendedFor)
	}
	w.by, w.at = by, now
	c.keys.Add(k, w)
	return now.Before(w.until)
}

// note takes a member's word that a key is contended.
func (c *contention) note(k groupKey, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w, _ := c.get(k)
	w.until = now.Add(contendedFor)
	c.keys.Add(k, w)
}

// lookUp reports whether a key is remembered at all, and whether as contended.
func (c *contention) lookUp(k groupKey, now time.Time) (known, contended bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w, known := c.get(k)
	return known, now.Before(w.until)
}
