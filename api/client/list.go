package client

import (
	"cmp"
	"context"
	"iter"
	"time"

	kithv1 "example.com/kith/api/kith/v1"
)

// ListedObject describes an object without its value.
type ListedObject struct {
	Name    string `json:"name"`
	Version uint64 `json:"version,string"`
	Size    int64  `json:"size"`
	// Expires is when it is to be deleted, if it was put with a TTL.
	Expires time.Time `json:"expires,omitzero"`
}

const maxPageSize = 1000

// List yields the objects whose names begin with prefix, in the order of their
// bytes. It fetches pages of up to 1,000 as the loop needs them, and each page
// is a snapshot of its own; in an ordered group all are of one. It takes InGroup, After and Limit,
// and Patience for each page unless ctx has a deadline.
func (c *Client) List(ctx context.Context, prefix string, opts ...Option) iter.Seq2[ListedObject, error] {
	return func(yield func(ListedObject, error) bool) {
		o, err := gather("List", opts, optInGroup, optAfter, optLimit, optPatience)
		req := &kithv1.ListRequest{Prefix: prefix, Group: o.group, After: o.after}
		for listed := 0; err == nil; {
			if o.limit > 0 {
				req.PageSize = uint32(min(o.limit-listed, maxPageSize))
			}
			var page *kithv1.ListResponse
			page, err = c.listPage(ctx, req, cmp.Or(max(o.patience, 0), defaultTimeout))
			for _, object := range page.GetObjects() {
				listed++
				if !yield(ListedObject{object.GetName(), object.GetVersion(), int64(object.GetSize()), timeOrZero(object.GetExpires())}, nil) || listed == o.limit {
					return
				}
			}
			if req.PageToken = page.GetNextPageToken(); req.PageToken == "" && err == nil {
				return
			}
		}
		yield(ListedObject{}, err)
	}
}

func (c *Client) listPage(ctx context.Context, req *kithv1.ListRequest, patience time.Duration) (*kithv1.ListResponse, error) {
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	return read(ctx, c.objects().List, req)
}
