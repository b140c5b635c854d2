package client

import (
	"context"
	"iter"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
)

const (
	optAtRevision    = "AtRevision"
	optAfterRevision = "AfterRevision"
)

// AtRevision makes Get return an object of an ordered group as it was then. It fails with
// api.ErrNotFound if that revision has been compacted.
func AtRevision(revision int64) Option {
	return Option{optAtRevision, func(o *options) { o.revision = &revision }}
}

// AfterRevision makes a Watch of an ordered group yield the changes after a revision, and not
// the objects that exist. It fails with api.ErrNotFound if some have been compacted.
func AfterRevision(revision int64) Option {
	return Option{optAfterRevision, func(o *options) { o.revision = &revision }}
}

func (o options) atRevision() (int64, error) {
	switch {
	case o.revision == nil:
		return 0, nil
	case *o.revision < 1:
		return 0, api.Errorf(api.ErrInvalid, "revisions begin with 1, so there is no revision %d", *o.revision)
	}
	return *o.revision, nil
}

// History yields the changes of an object in an ordered group, the latest first, as far
// as they have not been compacted. It takes InGroup.
func (c *Client) History(ctx context.Context, name string, opts ...Option) iter.Seq2[Change, error] {
	return func(yield func(Change, error) bool) {
		o, err := gather("History", opts, optInGroup)
		for req := (&kithv1.HistoryRequest{Name: name, Group: o.group}); err == nil; {
			var page *kithv1.HistoryResponse
			page, err = read(ctx, c.objects().History, req)
			for _, event := range page.GetEvents() {
				if !yield(toChange(event), nil) {
					return
				}
				req.Before = event.GetRevision()
			}
			if err == nil && !page.GetMore() {
				return
			}
		}
		yield(Change{}, err)
	}
}
