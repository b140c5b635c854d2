package causal

import (
	"context"
	"strings"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	pb "example.com/kith/replication/causal/causalpb"
)

const signOfLifeEvery = 2 * time.Second

// Watch sends the objects under a prefix, and then their changes. It reads the
// copy's log, which has each object once, where it last changed.
func (c *Copy) Watch(ctx context.Context, _, prefix string, send func(*kithv1.WatchResponse) error) error {
	prefix = objectPrefix + prefix
	began := c.state()
	wanted := func(w *pb.Write) bool {
		return strings.HasPrefix(string(w.Key), prefix) && (!w.Deleted || w.Position > began.Position)
	}
	alive := time.NewTicker(signOfLifeEvery)
	defer alive.Stop()
	for position, current := uint64(0), false; ctx.Err() == nil; {
		var writes []*pb.Write
		var changed <-chan struct{} // set at the end of the log
		err := c.locked(func() (err error) {
			writes, position, err = c.readLog(position, wanted)
			if position == c.progress.Position {
				changed = c.changed.Next()
			}
			return err
		})
		if err != nil {
			return err
		}
		res := &kithv1.WatchResponse{Current: changed != nil && !current}
		for _, w := range writes {
			event := &kithv1.ObjectEvent{Name: nameOf(w), Deleted: true}
			if !w.Deleted {
				event = &kithv1.ObjectEvent{Name: nameOf(w), Version: w.Version, Value: w.Value, Size: w.Size}
			}
			res.Events = append(res.Events, event)
		}
		if err := send(res); err != nil {
			return err
		}
		if changed != nil {
			current = true
			select {
			case <-changed:
			case <-alive.C:
			case <-ctx.Done():
			}
		}
	}
	return api.Errorf(api.ErrUnavailable, "the watch has ended: the peer is shutting down, or the call's time is up")
}
