package replication

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/internal/run"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
	"example.com/kith/replication/routing"
)

const (
	// cutOffAfter is how long a watcher goes without an answer before it fails.
	cutOffAfter = 10 * time.Second
	// answerTimeout is how long one replica has, before the next is tried.
	answerTimeout = 2 * replica.IdleWait
	// largePageTimeout bounds a page on a slow link, while its replica answers small reads.
	largePageTimeout = 5 * time.Minute
	// smallPageBytes is what a watcher fetches without waiting its turn.
	smallPageBytes = 32 << 10
)

// watchKeys sends the objects under a prefix, and then their changes, until
// ctx ends or send fails.
//
// It lists through one replica, which brings that replica's copy up to date,
// and then follows that copy, which only moves forward.
func watchKeys(ctx context.Context, router *routing.Router, replies replyBudget, group, prefix string, send func(*kithv1.WatchResponse) error) error {
	w := &watcher{router: router, replies: replies, group: group, prefix: prefix, send: send, versions: map[string]uint64{}, heard: time.Now()}
	for {
		err := w.follow(ctx)
		switch {
		case ctx.Err() != nil:
			return api.Errorf(api.ErrUnavailable, "the watch has ended: the peer is shutting down, or the call's time is up")
		case w.sendErr != nil:
			return w.sendErr
		case errors.Is(err, api.ErrNotFound):
			return err
		case time.Since(w.heard) >= cutOffAfter:
			return api.Errorf(api.ErrUnavailable, "the watch is cut off: %v", router.Liveness.ErrNoQuorum(group))
		}
		router.Locator.Search(group)
		run.Sleep(ctx, routing.RetryEvery)
	}
}

type watcher struct {
	router        *routing.Router
	replies       replyBudget
	group, prefix string
	send          func(*kithv1.WatchResponse) error
	sendErr       error
	versions      map[string]uint64 // of the objects that the receiver knows to exist
	lineage       uint32            // in which it got them
	current       bool
	heard         time.Time
	// failed are the replicas that have let it down since it last heard from one.
	failed []peer.ID
}

// step bounds one exchange.
func (w *watcher) step(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, min(answerTimeout, cutOffAfter-time.Since(w.heard)))
}

// fetch makes an exchange for a small page. If there is more, it makes another without
// a limit, when the peer's budget allows. So many watchers take turns at large values.
func (w *watcher) fetch(ctx context.Context, at peer.ID, exchange func(ctx context.Context, maxBytes uint32) (tooLarge bool, err error)) error {
	limited, cancel := w.step(ctx)
	tooLarge, err := exchange(limited, smallPageBytes)
	cancel()
	if !tooLarge {
		return err
	}
	for !w.awaitTurn(ctx) {
		if err := cmp.Or(ctx.Err(), w.emit(nil, false)); err != nil {
			return err
		}
	}
	defer w.replies.large.Release(api.MaxValueBytes)
	limited, cancel = context.WithTimeout(ctx, largePageTimeout)
	defer cancel()
	done := make(chan error, 1)
	go func() {
		_, err := exchange(limited, 0)
		done <- err
	}()
	for {
		select {
		case err := <-done:
			return err
		case <-time.After(replica.IdleWait):
		}
		if err := w.confirm(ctx, at); err != nil {
			cancel()
			if <-done == nil && w.sendErr == nil { // the page came meanwhile
				return nil
			}
			return err
		}
	}
}

// confirm sends a sign of life, once a replica has shown that it has a quorum.
func (w *watcher) confirm(ctx context.Context, at peer.ID) error {
	ctx, cancel := w.step(ctx)
	defer cancel()
	read := &pb.Request_Run{Run: objects.ReadCommand(objects.PolicyKey)}
	if _, err := w.router.Caller.Call(ctx, at, w.group, &pb.Request{Body: read}); err != nil {
		return err
	}
	return w.emit(nil, false)
}

// awaitTurn gives up when it is time for a sign of life.
func (w *watcher) awaitTurn(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, replica.IdleWait)
	defer cancel()
	return w.replies.large.Acquire(ctx, api.MaxValueBytes) == nil
}

// follow uses one replica until it fails.
func (w *watcher) follow(ctx context.Context) error {
	limited, cancel := w.step(ctx)
	_, err := w.router.Locator.Locate(limited, w.group)
	cancel()
	at := w.choose(w.router.Liveness.Candidates(w.group, ""))
	for cursor := (*pb.Cursor)(nil); err == nil; {
		var changed *pb.Changed
		err = w.fetch(ctx, at, func(ctx context.Context, maxBytes uint32) (bool, error) {
			changes := &pb.Changes{Prefix: []byte(w.prefix), After: cursor, MaxBytes: maxBytes}
			res, err := w.router.Caller.Call(ctx, at, w.group, &pb.Request{Body: &pb.Request_Changes{Changes: changes}})
			changed = res.GetChanged()
			cursor = changed.GetCursor()
			return changed.GetTooLarge(), err
		})
		switch {
		case err != nil:
		case changed.GetRelist():
			err = w.relist(ctx, at)
		default:
			err = w.emit(changed.GetEntries(), false)
		}
	}
	w.failed = append(w.failed, at)
	return err
}

// choose returns the best replica that has not failed yet, or starts over.
func (w *watcher) choose(candidates []peer.ID) peer.ID {
	for _, id := range candidates {
		if !slices.Contains(w.failed, id) {
			return id
		}
	}
	w.failed = nil
	return candidates[0]
}

func (w *watcher) relist(ctx context.Context, at peer.ID) error {
	client := &objects.Client{Cluster: w.router.Pinned(w.group, at), Operations: w.router.Operations}
	// A side of a split that prevails may have lower versions than the one that was watched.
	if lineage := commit.Lineage(w.router.Routes.Config(w.group)); lineage != w.lineage {
		w.lineage = lineage
		for key := range w.versions {
			w.versions[key] = 0
		}
	}
	unseen := maps.Clone(w.versions)
	for from := w.prefix; from != ""; {
		var result *objectpb.Result
		err := w.fetch(ctx, at, func(ctx context.Context, maxBytes uint32) (tooLarge bool, err error) {
			page := objects.ListCommand(w.prefix, from, 0, true)
			page.GetList().PageBytes = cmp.Or(2*maxBytes, replica.WatchPageBytes) // no need to read on once it is too large
			result, err = client.Once(objects.WithReplyLimit(ctx, maxBytes), w.group, page)
			_, tooLarge = errors.AsType[objects.TooLarge](err)
			return tooLarge, err
		})
		if err != nil {
			return err
		}
		for _, entry := range result.Entries {
			delete(unseen, string(entry.Key))
		}
		from = string(result.Next)
		if w.emit(result.Entries, false) != nil {
			return w.sendErr
		}
	}
	for keys := range slices.Chunk(slices.Sorted(maps.Keys(unseen)), objects.MaxPage) {
		deleted := make([]*objectpb.Entry, len(keys))
		for i, key := range keys {
			deleted[i] = &objectpb.Entry{Key: []byte(key)}
		}
		if err := w.emit(deleted, false); err != nil {
			return err
		}
	}
	first := !w.current
	w.current = true
	return w.emit(nil, first)
}

// emit sends those of the entries that are news, or else a sign of life.
func (w *watcher) emit(entries []*objectpb.Entry, current bool) error {
	res := &kithv1.WatchResponse{Current: current}
	for _, entry := range entries {
		key := string(entry.Key)
		known, exists := w.versions[key]
		switch {
		case entry.Version > known:
			w.versions[key] = entry.Version
		case entry.Version == 0 && exists:
			delete(w.versions, key)
		default:
			continue
		}
		res.Events = append(res.Events, &kithv1.ObjectEvent{Name: objects.NameOfKey(entry.Key), Deleted: entry.Version == 0, Version: entry.Version, Value: entry.Value, Size: objects.Size(entry)})
	}
	w.sendErr = w.send(res)
	w.heard, w.failed = time.Now(), nil // after sending: a slow receiver is not cut off
	return w.sendErr
}
