package client

import (
	"context"
	"errors"
	"iter"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
)

// Update is a batch of news from Watch.
type Update struct {
	Changes []Change
	// Current is set once: with these changes, the objects that existed when the
	// watch began have all been yielded.
	Current bool
	// Revision, in an ordered group, is the one after which to resume. It is 0 until Current.
	Revision int64
}

// Change is an object's new state.
type Change struct {
	Name string `json:"name"`
	// A deleted object has no version and no value.
	Deleted bool   `json:"deleted"`
	Version uint64 `json:"version,string"`
	// Value is left out if Size is more than api.MaxValueBytes.
	Value []byte `json:"value"`
	Size  int64  `json:"size"`
	// These are set in an ordered group. The objects with which a watch begins have only a Revision.
	Revision int64     `json:"revision,string,omitempty"`
	Time     time.Time `json:"time,omitzero"`
	Author   string    `json:"author,omitempty"`
}

// maxSilence is longer than a peer takes to say that it is cut off.
const maxSilence = 12 * time.Second

var errSilent = api.Errorf(api.ErrUnavailable, "the watch is cut off: the peer has gone silent; check that its process is not stopped or overloaded")

// Watch yields the objects whose names begin with prefix, and then their
// changes, until ctx ends or the loop does. No object goes back to an earlier
// state, and each reaches its latest, but states in between may be skipped. In an ordered
// group none is, and an Update has whole transactions.
//
// Within 15 seconds of losing its peer, or that peer the group's quorum, it
// ends with an api.ErrUnavailable. It takes InGroup and AfterRevision.
func (c *Client) Watch(ctx context.Context, prefix string, opts ...Option) iter.Seq2[Update, error] {
	return func(yield func(Update, error) bool) {
		o, err := gather("Watch", opts, optInGroup, optAfterRevision)
		if err == nil {
			err = c.watch(ctx, &kithv1.WatchRequest{Prefix: prefix, Group: o.group, AfterRevision: o.revision}, yield)
		}
		if err != nil && ctx.Err() == nil {
			yield(Update{}, err)
		}
	}
}

func (c *Client) watch(caller context.Context, req *kithv1.WatchRequest, yield func(Update, error) bool) error {
	// The peer must not learn of a deadline, or it would end the stream with an error.
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(caller))
	defer cancel(nil)
	defer context.AfterFunc(caller, func() { cancel(nil) })()
	silence := time.AfterFunc(maxSilence, func() { cancel(errSilent) })
	defer silence.Stop()
	_, err := read(ctx, func(ctx context.Context, req *kithv1.WatchRequest) (none struct{}, err error) {
		stream, err := c.objects().Watch(ctx, req)
		if err != nil {
			return none, err
		}
		defer stream.Close()
		for update := (Update{}); ; {
			res, err := stream.Receive()
			if err != nil {
				return none, err
			}
			silence.Stop() // the caller may take its time
			update = Update{append(update.Changes, convertAll(res.GetEvents(), toChange)...), res.GetCurrent(), res.GetRevision()}
			if !res.GetMore() {
				if (len(update.Changes) > 0 || update.Current) && !yield(update, nil) {
					return none, nil
				}
				update = Update{}
			}
			silence.Reset(maxSilence)
		}
	}, req)
	if err != nil && errors.Is(context.Cause(ctx), errSilent) {
		return errSilent
	}
	return err
}

func toChange(e *kithv1.ObjectEvent) Change {
	return Change{
		Name: e.GetName(), Deleted: e.GetDeleted(), Version: e.GetVersion(), Value: nonNilBytes(e.GetValue()), Size: int64(e.GetSize()),
		Revision: e.GetRevision(), Time: timeOrZero(e.GetTime()), Author: e.GetAuthor(),
	}
}
