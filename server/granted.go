package server

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/access"
	"example.com/kith/internal/run"
	"example.com/kith/replication"
)

// signOfLifeEvery spaces the empty responses of a watch by a guest or token. They
// follow the clock, so that they tell nothing of hidden objects.
const signOfLifeEvery = 2 * time.Second

// grantedStore lists and watches only the objects that a guest or token may read.
// No page, page token or event depends on the others.
type grantedStore struct {
	objectStore
	grants access.Grants
}

// granted returns the store as the caller of ctx may see it.
func granted(ctx context.Context, store objectStore) objectStore {
	caller := access.CallerOf(ctx)
	if caller == nil {
		return store
	}
	grants, _ := caller.Grants() // none once it is revoked
	return grantedStore{store, grants}
}

// List takes each page from one grant, so that it is still one snapshot.
func (s grantedStore) List(ctx context.Context, group, prefix, from string, limit uint32) (page []*kithv1.ListedObject, next string, err error) {
	for _, part := range s.grants.Under(access.Read, group, prefix) {
		if from > part.Name && !part.Covers(from) {
			continue
		}
		if len(page) > 0 {
			return page, part.Name, nil
		}
		if part.Prefix {
			page, next, err = s.objectStore.List(ctx, group, part.Name, from, limit)
		} else { // the name sorts before all that begin with it
			page, _, err = s.objectStore.List(ctx, group, part.Name, from, 1)
			page = slices.DeleteFunc(page, func(o *kithv1.ListedObject) bool { return o.Name != part.Name })
		}
		if next != "" && !part.Covers(next) {
			next = ""
		}
		if err != nil || next != "" {
			return page, next, err
		}
	}
	return page, "", nil
}

// Watch follows each grant by itself in a strict group, so that hidden objects are
// not even fetched. A local copy is followed once, which keeps its causal order.
func (s grantedStore) Watch(ctx context.Context, group, prefix string, send func(*kithv1.WatchResponse) error) error {
	parts := s.grants.Under(access.Read, group, prefix)
	if _, strict := s.objectStore.(*replication.Objects); !strict && len(parts) > 1 {
		parts = access.Grants{{Name: prefix, Prefix: true}}
	}
	merged := &mergedWatch{send: send, catchingUp: len(parts)}
	if len(parts) == 0 {
		if err := send(&kithv1.WatchResponse{Current: true}); err != nil {
			return err
		}
	}
	watches, ctx := errgroup.WithContext(ctx)
	for _, part := range parts {
		hidden := func(e *kithv1.ObjectEvent) bool {
			return !part.Covers(e.Name) || !s.grants.Allows(access.Read, group, e.Name)
		}
		watches.Go(func() (err error) {
			defer contain(&err)
			return s.objectStore.Watch(ctx, group, part.Name, func(res *kithv1.WatchResponse) error {
				return merged.add(slices.DeleteFunc(res.Events, hidden), res.Current)
			})
		})
	}
	watches.Go(func() error {
		for run.Sleep(ctx, signOfLifeEvery) {
			if err := merged.signOfLife(); err != nil {
				return err
			}
		}
		return errStopping
	})
	return watches.Wait()
}

// mergedWatch makes one stream of several watches.
type mergedWatch struct {
	mu         sync.Mutex
	send       func(*kithv1.WatchResponse) error
	catchingUp int
}

func (w *mergedWatch) add(events []*kithv1.ObjectEvent, current bool) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if current {
		w.catchingUp--
	}
	res := &kithv1.WatchResponse{Events: events, Current: current && w.catchingUp == 0}
	if len(events) == 0 && !res.Current {
		return nil
	}
	return w.send(res)
}

func (w *mergedWatch) signOfLife() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.send(&kithv1.WatchResponse{})
}
