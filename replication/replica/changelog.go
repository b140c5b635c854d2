package replica

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/internal/run"
	"example.com/kith/replication/objects"
	pb "example.com/kith/replication/replica/replicapb"
)

// changeLog lists the keys that have lately changed at a replica, for watchers.
type changeLog struct {
	id    uint64 // a cursor into another log means nothing
	first uint64 // the position of keys[0]
	keys  []string
	// grown is closed at the next change, if anybody waits for one. Unlike a
	// run.Signal, it costs a write no lock.
	grown chan struct{}
	// unread counts the keys since a watcher last looked.
	unread int
}

const (
	maxLoggedKeys = 16 << 10
	// IdleWait is how long a watcher waits before it makes sure of a quorum.
	IdleWait = 2 * time.Second
	// WatchPageBytes ends a page of objects for a watcher.
	WatchPageBytes = 1 << 20
)

func newChangeLog() changeLog { return changeLog{id: rand.Uint64(), unread: maxLoggedKeys} }

func (l *changeLog) restart() {
	l.wake()
	*l = newChangeLog()
}

func (l *changeLog) wake() {
	if l.grown != nil {
		close(l.grown)
		l.grown = nil
	}
}

func (r *Replica) noteChange(key string) {
	if r.ordering != nil {
		r.ordering.Changed(key)
	}
	note(&r.progress.written)
	if key == objects.PolicyKey {
		run.Wake(r.nudge)
	}
	if objects.IsUsersData(key) {
		r.edits.Add(1)
	}
	l := &r.changes
	if !strings.HasPrefix(key, objects.UserPrefix) && !strings.HasPrefix(key, objects.SpacePrefix) {
		return
	}
	l.unread++
	if l.unread > maxLoggedKeys { // nobody is watching: keep nothing
		l.first, l.keys = l.first+uint64(len(l.keys))+1, nil
		return
	}
	l.keys = append(l.keys, key)
	if len(l.keys) > maxLoggedKeys {
		l.first, l.keys = l.first+1, l.keys[1:]
	}
	l.wake()
}

// since returns the objects under the prefix that changed after the cursor.
func (l *changeLog) since(v *commit.View, prefix string, after *pb.Cursor, maxBytes int) (*pb.Changed, error) {
	l.unread = 0
	at, end := after.GetPosition(), l.first+uint64(len(l.keys))
	if after.GetLog() != l.id || at < l.first || at > end {
		return &pb.Changed{Relist: true, Cursor: &pb.Cursor{Log: l.id, Position: end}}, nil
	}
	changed, seen, size := &pb.Changed{}, map[string]bool{}, 0
	for ; at < end && size < WatchPageBytes; at++ {
		if key := l.keys[at-l.first]; strings.HasPrefix(key, prefix) && !seen[key] {
			entry, err := objects.VisibleUpTo(v, key, maxBytes-size)
			if err != nil || entry == nil {
				return &pb.Changed{TooLarge: true, Cursor: after}, err
			}
			seen[key], changed.Entries, size = true, append(changed.Entries, entry), size+len(key)+len(entry.Value)
		}
	}
	changed.Cursor = &pb.Cursor{Log: l.id, Position: at}
	return changed, nil
}

// Changes waits for changes. If none come, it answers only once a quorum has
// shown that the silence is real.
func (r *Replica) Changes(ctx context.Context, req *pb.Changes) (changed *pb.Changed, err error) {
	maxBytes := int(min(cmp.Or(req.GetMaxBytes(), math.MaxInt32), math.MaxInt32))
	if r.ordering != nil && strings.HasPrefix(string(req.GetPrefix()), objects.UserPrefix) {
		return nil, api.Errorf(api.ErrNotFound, "the group %q is ordered, and the watch was begun for another kind; watch again, through a peer that is upgraded", r.Group)
	}
	idle := time.NewTimer(IdleWait)
	defer idle.Stop()
	for cursor := req.GetAfter(); ; cursor = changed.Cursor {
		var grown chan struct{}
		stopped := r.Peek(func(v *commit.View) {
			changed, err = r.changes.since(v, string(req.GetPrefix()), cursor, maxBytes)
			if r.changes.grown == nil {
				r.changes.grown = make(chan struct{})
			}
			grown = r.changes.grown
		})
		if stopped != nil {
			return nil, stopped
		}
		if err != nil || changed.Relist || changed.TooLarge || len(changed.Entries) > 0 {
			return changed, err
		}
		select {
		case <-grown:
		case <-idle.C:
			_, err := r.Execute(ctx, objects.ReadCommand(objects.PolicyKey))
			return changed, err
		case <-ctx.Done():
			return nil, ErrNoQuorum
		case <-r.stopped:
			return nil, ErrNoReplica
		}
	}
}
