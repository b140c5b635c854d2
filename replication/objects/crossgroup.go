package objects

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	pb "example.com/kith/internal/pb/objectpb"
)

// Commit applies a run's effects if what it read is current, and returns
// ErrConflict if not. The request's receipt, if any, is kept in the home group.
func (c *Client) Commit(ctx context.Context, r *Request, home string, effects *pb.Effects) (*pb.Reply, error) {
	last := &pb.Commit{Part: partOf(effects, home), Reply: effects.GetReply(), Blanks: effects.GetBlanks()}
	others := slices.DeleteFunc(slices.Clone(effects.GetParts()), func(part *pb.Part) bool { return part.GetGroup() == home })
	switch {
	case len(others) == 0:
		result, err := c.commitAtHome(ctx, r, home, last)
		return result.GetReply(), err
	case r.identity == nil && !slices.ContainsFunc(effects.Parts, needsMarks):
		return effects.Reply, c.validate(ctx, effects.Parts)
	}
	return c.commitAcross(ctx, r, home, last, others)
}

// needsMarks reports whether checking a part's versions once is not enough. An
// object that is absent both times may have existed in between.
func needsMarks(part *pb.Part) bool {
	return len(part.GetChanges()) > 0 || slices.ContainsFunc(part.GetExpects(), func(e *pb.Expectation) bool { return e.GetVersion() == 0 })
}

// validate checks a run that changed nothing. Every version that it read was
// then current from before the first check, so all were at once.
func (c *Client) validate(ctx context.Context, parts []*pb.Part) error {
	errs := make([]error, len(parts))
	c.Cluster.Parallel(len(parts), func(i int) {
		_, errs[i] = c.commitAtHome(ctx, c.NewRequest(), parts[i].Group, &pb.Commit{Part: parts[i]})
	})
	return cmp.Or(errs...)
}

func (c *Client) commitAtHome(ctx context.Context, r *Request, home string, last *pb.Commit) (*pb.Result, error) {
	result, err := c.Do(ctx, r, home, &pb.Command{Action: &pb.Command_Commit{Commit: last}})
	if result.GetConflict() {
		return nil, ErrConflict
	}
	return result, err
}

// commitAcross creates a pending record at home, marks the objects in the other
// groups, and then commits the record together with the home group's part.
func (c *Client) commitAcross(ctx context.Context, r *Request, home string, last *pb.Commit, others []*pb.Part) (*pb.Reply, error) {
	attempt := &pb.Attempt{Id: c.unique(), Home: home, Started: r.started.UnixMicro()}
	groups := make([]string, len(others))
	for i, part := range others {
		groups[i] = part.GetGroup()
	}
	// Whatever happens below, the record says how it ended.
	defer c.Cluster.Background(func(ctx context.Context) { _ = c.Finish(ctx, attempt, groups) })

	_, err := c.Once(ctx, home, &pb.Command{Action: &pb.Command_Begin{Begin: &pb.Begin{Attempt: attempt.Id, Groups: groups}}})
	if err == nil {
		last.Attempt = attempt.Id
		last.Reply, err = c.holdAll(ctx, attempt, others, last)
	}
	switch {
	case errors.Is(err, ErrConflict):
		return nil, err
	case err != nil:
		return nil, r.Failed(notApplied(err))
	}
	result, err := c.commitAtHome(ctx, r, home, last)
	return result.GetReply(), err
}

// holdAll marks the parts, and returns the reply with their versions filled in.
func (c *Client) holdAll(ctx context.Context, attempt *pb.Attempt, parts []*pb.Part, last *pb.Commit) (*pb.Reply, error) {
	results, errs := make([]*pb.Result, len(parts)), make([]error, len(parts))
	c.Cluster.Parallel(len(parts), func(i int) {
		step := &Request{started: time.UnixMicro(attempt.Started)}
		hold := &pb.Command{Action: &pb.Command_Hold{Hold: &pb.Hold{Attempt: attempt, Part: parts[i]}}}
		results[i], errs[i] = c.Do(ctx, step, parts[i].Group, hold)
	})
	reply := last.Reply
	for i, part := range parts {
		if err := cmp.Or(errs[i], ReplyError(results[i].GetReply())); err != nil {
			return nil, err
		}
		if results[i].Conflict || len(results[i].Reply.GetResults()) != len(part.Changes) {
			return nil, ErrConflict
		}
		written := make([]*pb.Entry, len(part.Changes))
		for j, change := range part.Changes {
			if written[j] = (&pb.Entry{Key: change.GetKey()}); !change.GetDelete() {
				written[j].Version = results[i].Reply.Results[j].GetVersion()
			}
		}
		reply = fillBlanks(reply, last.Blanks, part.Group, written)
	}
	return reply, nil
}

// Finish aborts an attempt unless it has committed, and resolves its marks.
// Only when all are gone may a committed record go, since a mark without a
// record counts as aborted.
func (c *Client) Finish(ctx context.Context, attempt *pb.Attempt, groups []string) error {
	standing, err := c.Decide(ctx, attempt, true)
	if err != nil {
		return err
	}
	errs := make([]error, len(groups))
	c.Cluster.Parallel(len(groups), func(i int) { errs[i] = c.resolve(ctx, groups[i], attempt, standing) })
	if err := cmp.Or(errs...); err != nil || standing != pb.Standing_STANDING_COMMITTED {
		return err
	}
	_, err = c.Once(ctx, attempt.Home, &pb.Command{Action: &pb.Command_Forget{Forget: &pb.Forget{Attempt: attempt.Id}}})
	return err
}

// FinishAll finishes every attempt whose record is in a group. It comes before
// deleting the group, which would undo what committed attempts have left as marks.
func (c *Client) FinishAll(ctx context.Context, home string) error {
	for from := []byte(recordPrefix); len(from) > 0; {
		list := &pb.List{Start: from, End: []byte(commit.PrefixEnd(recordPrefix)), Limit: maxLeft, Values: true}
		page, err := c.Once(ctx, home, &pb.Command{Action: &pb.Command_List{List: list}})
		if err != nil {
			return err
		}
		errs := make([]error, len(page.Entries))
		c.Cluster.Parallel(len(errs), func(i int) {
			entry, record := page.Entries[i], &pb.Record{}
			if errs[i] = proto.Unmarshal(entry.GetValue(), record); errs[i] == nil {
				errs[i] = c.Finish(ctx, &pb.Attempt{Id: bytes.TrimPrefix(entry.GetKey(), []byte(recordPrefix)), Home: home}, record.Groups)
			}
		})
		if err := cmp.Or(errs...); err != nil {
			return notApplied(err)
		}
		from = page.Next
	}
	return nil
}

// Decide returns how an attempt stands. With abort set it is not left pending.
func (c *Client) Decide(ctx context.Context, attempt *pb.Attempt, abort bool) (pb.Standing, error) {
	result, err := c.Once(ctx, attempt.GetHome(), &pb.Command{Action: &pb.Command_Decide{Decide: &pb.Decide{Attempt: attempt.GetId(), Abort: abort}}})
	if errors.Is(err, api.ErrNotFound) { // the group was deleted, and the record with it
		return pb.Standing_STANDING_ABORTED, nil
	}
	return result.GetStanding(), err
}

func (c *Client) resolve(ctx context.Context, group string, attempt *pb.Attempt, standing pb.Standing) error {
	resolve := &pb.Resolve{Attempt: attempt.GetId(), Committed: standing == pb.Standing_STANDING_COMMITTED}
	_, err := c.Once(ctx, group, &pb.Command{Action: &pb.Command_Resolve{Resolve: resolve}})
	if errors.Is(err, api.ErrNotFound) {
		return nil
	}
	return err
}

// A pending attempt is given this many looks at its record before it is aborted.
const (
	patientLooks   = 7
	impatientLooks = 3
)

// unblock removes the marks of an attempt that is in the way of a request. An
// older request soon aborts a pending attempt, and a younger one waits longer,
// so that two that block each other do not both lose.
func (c *Client) unblock(ctx context.Context, group string, attempt *pb.Attempt, started time.Time) error {
	looks := patientLooks
	if started.UnixMicro() < attempt.GetStarted() {
		looks = impatientLooks
	}
	for look := 1; ; look++ {
		began := c.Cluster.Now()
		standing, err := c.Decide(ctx, attempt, look >= looks)
		if err != nil {
			return err
		}
		if standing != pb.Standing_STANDING_PENDING {
			return c.resolve(ctx, group, attempt, standing)
		}
		if err := c.Cluster.Sleep(ctx, max(c.Cluster.Now().Sub(began), time.Millisecond<<look)); err != nil {
			return err
		}
	}
}
