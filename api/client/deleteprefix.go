package client

import (
	"cmp"
	"context"
	"errors"

	"example.com/kith/api"
)

// DeletePrefix deletes the objects whose names begin with prefix, which for "" is
// all, and returns how many went, also when it fails. It is no transaction: an object
// that is put meanwhile may stay. It takes InGroup, Guard and Patience.
func (c *Client) DeletePrefix(ctx context.Context, prefix string, opts ...Option) (deleted int, err error) {
	o, err := gather("DeletePrefix", opts, optInGroup, optGuard, optPatience)
	if err != nil {
		return 0, err
	}
	each := []Option{InGroup(o.group), {optGuard, func(d *options) { d.guard = o.guard }}}
	var deletes Batch
	flush := func() error {
		results, err := c.runPatiently(ctx, &deletes, o)
		for _, result := range results {
			if result.Err == nil {
				deleted++
			} else if !errors.Is(result.Err, api.ErrNotFound) {
				err = cmp.Or(err, result.Err)
			}
		}
		deletes = Batch{}
		return err
	}
	for object, err := range c.List(ctx, prefix, InGroup(o.group)) {
		if err == nil && len(deletes.items) == api.MaxTxnObjects {
			err = flush()
		}
		if err != nil {
			return deleted, err
		}
		deletes.Delete(object.Name, each...)
	}
	err = flush()
	return deleted, err
}
