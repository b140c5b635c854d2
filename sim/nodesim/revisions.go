package nodesim

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

// revisions is what clients are told about the changes of the ordered group.
type revisions struct {
	w       *world
	written attempts

	mu   sync.Mutex
	told map[int64]telling
	// latest is the highest revision that a writer was told, and its write.
	latest      int64
	latestWrite *attempt
}

var inOrdered = client.InGroup(orderedGroup)

// followRevisions is the workload of every run with an ordered group. Its watchers also see the others' writes.
func followRevisions(w *world) (check func()) {
	log := &revisions{w: w, told: map[int64]telling{}}
	watchers := []*watcher{{revisions: log}, {revisions: log}}
	for _, each := range watchers {
		w.client(500*time.Millisecond, log.write)
		w.client(time.Second, func(r *rand.Rand) {
			_ = w.anyPeer(r).call(between(r, time.Second, 20*time.Second), "watch", func(ctx context.Context, c *client.Client) error {
				return each.follow(ctx, c, func() bool { return w.working.Err() != nil })
			})
		})
	}
	w.client(time.Second, log.readPast)
	return func() { log.check(watchers) }
}

func (l *revisions) resetSince(began time.Time) bool {
	return l.w.resetDuring(orderedGroup, since(began), anyReset)
}

func describeChanges(changes ...client.Change) string {
	var all []string
	for _, c := range changes {
		all = append(all, fmt.Sprintf("%s=%x", c.Name, crc32.ChecksumIEEE(c.Value)))
	}
	slices.Sort(all)
	return fmt.Sprint(all)
}

// tell requires that a revision always stands for the same whole transaction.
func (l *revisions) tell(revision int64, now telling) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if before, used := l.told[revision]; used && before.message != now.message {
		l.w.failf("revision %d was %s at %v, and %s at %v", revision, before.message, before.span, now.message, now.span)
	}
	l.told[revision] = now
}

func (l *revisions) newest() (int64, *attempt) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.latest, l.latestWrite
}

// write requires a revision above those of all writes that had ended.
func (l *revisions) write(r *rand.Rand) {
	floor, earlier := l.newest()
	a := l.written.begin("pair-", orderedGroup)
	value := []byte(a.id)
	var revision int64
	a.try(l.w, r, func(ctx context.Context, c *client.Client) error {
		results, err := c.Txn(ctx, new(client.Txn).Put("left", value).Put("right", value), inOrdered, client.RequestID(a.id))
		if err == nil {
			revision = int64(results[0].Version)
		}
		return err
	})
	if !a.acknowledged {
		return
	}
	if revision <= floor && !l.w.resetDuring(orderedGroup, a.span, anyReset) {
		l.w.failf("%s got revision %d, after %s had got %d", a.id, revision, earlier.id, floor)
	}
	l.tell(revision, telling{a.span, describeChanges(client.Change{Name: "left", Value: value}, client.Change{Name: "right", Value: value})})
	l.mu.Lock()
	defer l.mu.Unlock()
	if revision > l.latest {
		l.latest, l.latestWrite = revision, a
	}
}

// readPast reads a write at its revision, a little later and through any peer.
func (l *revisions) readPast(r *rand.Rand) {
	revision, a := l.newest()
	if a == nil {
		return
	}
	time.Sleep(between(r, 0, pick(r, 2*time.Millisecond, 3*time.Second)))
	var object client.Object
	err := l.w.anyPeer(r).call(5*time.Second, fmt.Sprint("get at ", revision), func(ctx context.Context, c *client.Client) (err error) {
		object, err = c.Get(ctx, "right", inOrdered, client.AtRevision(revision))
		return err
	})
	excused := isPassing(err) || err != nil && l.resetSince(a.began)
	if string(object.Value) != a.id && !excused {
		l.w.failf("%s got revision %d, but a get there returns %q, %v", a.id, revision, object.Value, err)
	}
}

// watcher resumes where it was, through whichever peer. Told that it cannot, it begins afresh.
type watcher struct {
	*revisions
	after int64
	// asked is when the watch began that gave it that revision.
	asked time.Time
}

func (s *watcher) follow(ctx context.Context, c *client.Client, enough func() bool) error {
	began, options := time.Now(), []client.Option{inOrdered}
	if s.after > 0 {
		options = append(options, client.AfterRevision(s.after))
	}
	for update, err := range c.Watch(ctx, "", options...) {
		if err != nil {
			if !isPassing(err) {
				if !s.resetSince(s.asked) {
					s.w.failf("a watch after %d ended with: %v", s.after, err)
				}
				s.after = 0
			}
			return err
		}
		if s.after > 0 {
			s.take(update, since(began))
		}
		if update.Revision > 0 && update.Revision != s.after {
			s.after, s.asked = update.Revision, began
		}
		if enough() {
			return nil
		}
	}
	return notYet("the watch has reached %d", s.after)
}

// take requires an update to have each revision from the watcher's up to its own.
func (s *watcher) take(update client.Update, during span) {
	byRevision := map[int64][]client.Change{}
	for _, change := range update.Changes {
		byRevision[change.Revision] = append(byRevision[change.Revision], change)
	}
	dense := update.Revision-s.after == int64(len(byRevision))
	for revision, changes := range byRevision {
		dense = dense && s.after < revision && revision <= update.Revision
		s.tell(revision, telling{during, describeChanges(changes...)})
	}
	if !dense {
		s.w.failf("after revision %d, a watcher got %v and was told to resume after %d", s.after, slices.Sorted(maps.Keys(byRevision)), update.Revision)
	}
}

// check has the watchers catch up, and counts each write in the history.
func (l *revisions) check(watchers []*watcher) {
	var last uint64
	l.w.insist("write a last change", func(ctx context.Context, c *client.Client) (err error) {
		last, err = c.Put(ctx, "last", nil, inOrdered)
		return err
	})
	for _, s := range watchers {
		l.w.insist("watch up to the last change", func(ctx context.Context, c *client.Client) error {
			err := s.follow(ctx, c, func() bool { return s.after >= int64(last) })
			if err != nil && s.after == 0 {
				return notYet("it has to begin afresh: %v", err)
			}
			return err
		})
	}
	counts := tally(l.w.readHistory("left"))
	for _, a := range l.written.list {
		if !l.resetSince(a.began) { // which compacts the history
			a.checkCount(l.w, orderedGroup, counts[a.id])
		}
	}
}

// readHistory returns the values that the ordered group has kept of an object, in a sound network.
func (w *world) readHistory(name string) (values []string) {
	w.insist("read the history", func(ctx context.Context, c *client.Client) error {
		values = nil
		for change, err := range c.History(ctx, name, inOrdered) {
			if err != nil && !errors.Is(err, api.ErrNotFound) {
				return err
			}
			values = append(values, string(change.Value))
		}
		return nil
	})
	return values
}
