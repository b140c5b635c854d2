package server

import (
	"cmp"
	"context"
	"io"
	"slices"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/access"
	"example.com/kith/replication"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/ordered"
)

// snapshotStore lists an ordered group at one revision: the given one, or else that of
// its first page.
type snapshotStore struct {
	*replication.Objects
	ordered  *ordered.Service
	revision int64
}

func (s *snapshotStore) List(ctx context.Context, group, prefix, from string, limit uint32) (page []*kithv1.ListedObject, next string, err error) {
	page, next, s.revision, err = s.ordered.List(ctx, group, prefix, from, limit, s.revision)
	return page, next, err
}

// loggedValue fails as soon as a value is too large for an ordered group.
type loggedValue struct {
	from io.Reader
	left int
}

func (v *loggedValue) Read(p []byte) (int, error) {
	n, err := v.from.Read(p)
	if v.left -= n; v.left < 0 {
		return 0, ordered.ErrLargeValue
	}
	return n, err
}

func (k kinds) isOrdered(group string) bool {
	return k.groups.KnownTraits(group).Consistency == api.Ordered
}

// openOrdered is open for what only ordered groups can serve.
func (k kinds) openOrdered(ctx context.Context, group string, revision int64) (*ordered.Service, error) {
	traits, err := k.groups.FindTraits(ctx, group)
	switch {
	case err != nil:
		return nil, err
	case revision < 0:
		return nil, api.Errorf(api.ErrInvalid, "a revision cannot be %d", revision)
	case traits.Consistency != api.Ordered:
		return nil, api.Errorf(api.ErrInvalid, "the group %q is %s, and keeps no history; create one with `peer group create NAME --consistency ordered`", group, traits.Consistency)
	}
	return k.ordered, nil
}

func (s objectService) History(ctx context.Context, req *kithv1.HistoryRequest) (*kithv1.HistoryResponse, error) {
	group, err := objects.GroupName(req.Group)
	if err := cmp.Or(err, api.CheckName("object", req.Name)); err != nil {
		return nil, err
	}
	store, err := s.kinds.openOrdered(ctx, group, req.Before)
	if err != nil {
		return nil, err
	}
	res, err := store.Events(ctx, group, req.Name, req.Before)
	if access.CallerOf(ctx) != nil {
		withoutAuthors(res.Events)
	}
	return res, err
}

// withoutAuthors keeps the names of members and of other callers from a guest or token.
func withoutAuthors(events []*kithv1.ObjectEvent) {
	for _, event := range events {
		event.Author = ""
	}
}

// watchOrdered follows the group once whatever the grants, so that transactions stay whole.
func (s objectService) watchOrdered(ctx context.Context, group string, req *kithv1.WatchRequest, send func(*kithv1.WatchResponse) error) error {
	store, err := s.kinds.openOrdered(ctx, group, req.GetAfterRevision())
	if err != nil {
		return err
	}
	caller := access.CallerOf(ctx)
	if caller == nil {
		return store.Follow(ctx, group, req.Prefix, req.AfterRevision, send)
	}
	grants, _ := caller.Grants() // none once it is revoked
	sent := time.Now()
	return store.Follow(ctx, group, req.Prefix, req.AfterRevision, func(res *kithv1.WatchResponse) error {
		res.Events = slices.DeleteFunc(res.Events, func(e *kithv1.ObjectEvent) bool { return !grants.Allows(access.Read, group, e.Name) })
		if len(res.Events) == 0 && !res.Current && time.Since(sent) < signOfLifeEvery {
			return nil
		}
		sent = time.Now()
		withoutAuthors(res.Events)
		return send(res)
	})
}
