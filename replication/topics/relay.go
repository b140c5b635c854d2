package topics

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	"example.com/kith/replication/topics/multicast"
	pb "example.com/kith/replication/topics/topicpb"
)

const (
	// silenceTimeout is how long a parent or child may go unheard. The root hears from the
	// quorum every two seconds, and that pulse passes down the tree.
	silenceTimeout = 5 * time.Second
	// maxLag is how long a relay may be behind before it sends its children away.
	maxLag = 2 * time.Second
)

var errNoRelay = api.Errorf(api.ErrUnavailable, "the peer is not relaying this group's topics")

// relay is this peer's node in a group's multicast tree. Children and local
// subscribers pull from its window at their own pace, so none can hold it up.
type relay struct {
	peers  *peers
	tree   multicast.Heuristic
	logger *slog.Logger
	log    log
	ctx    context.Context
	// end is called under mu. Subscribers fail with the cause, and children find other parents.
	end context.CancelCauseFunc

	mu sync.Mutex
	window
	head        uint64    // the latest position that it knows to exist
	behindSince time.Time // zero while the window reaches the head
	path        []peer.ID // from the root to this peer; nil between parents
	pulse       uint64
	heard       time.Time
	changed     run.Signal // at each pulse

	subscribers int
	children    map[peer.ID]time.Time // when each was last heard
	members     []peer.ID             // those that joined here, oldest first
}

// endIfUnused needs r.mu. Only the root serves others without subscribers of its own.
func (r *relay) endIfUnused() {
	maps.DeleteFunc(r.children, func(_ peer.ID, heard time.Time) bool { return time.Since(heard) > 2*silenceTimeout })
	if r.subscribers == 0 && (len(r.children) == 0 || len(r.path) > 1) {
		r.end(errNoRelay)
	}
}

// advance takes news from upstream, and wakes those who wait for it.
func (r *relay) advance(entries []*pb.Entry, head uint64) (position uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.extend(entries)
	r.head = max(r.head, head, r.position)
	if r.position == r.head {
		r.behindSince = time.Time{}
	} else if r.behindSince.IsZero() {
		r.behindSince = time.Now()
	}
	r.pulse, r.heard = r.pulse+1, time.Now()
	r.changed.Notify()
	r.endIfUnused()
	return r.position
}

// ifLive calls fn under the mutex, unless the relay is nil or has ended.
func (r *relay) ifLive(fn func(*relay)) bool {
	if r == nil {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() != nil {
		return false
	}
	fn(r)
	return true
}

// lags needs r.mu. It reports whether the relay is too far behind to feed a child.
func (r *relay) lags() bool {
	return len(r.path) > 1 && !r.behindSince.IsZero() && time.Since(r.behindSince) > maxLag
}
