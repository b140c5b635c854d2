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
	var names []string
	var foreign foreignKeys
	flush := func() error {
		results, err := c.runPatiently(ctx, &deletes, o)
		for i, result := range results {
			if result.Err == nil {
				deleted++
			} else if !foreign.note(names[i], result.Err) && !errors.Is(result.Err, api.ErrNotFound) {
				err = cmp.Or(err, result.Err)
			}
		}
		deletes, names = Batch{}, names[:0]
		return err
	}
	for object, err := range c.walk(ctx, prefix, o) {
		if err == nil && len(names) == api.MaxTxnObjects {
			err = flush()
		}
		if err != nil {
			return deleted, err
		}
		deletes.Delete(object.Name, each...)
		names = append(names, object.Name)
	}
	err = flush()
	return deleted, cmp.Or(err, foreign.err("`etcdctl del --prefix` deletes those"))
}
