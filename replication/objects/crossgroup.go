package objects

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	pb "example.com/kith/replication/objects/objectpb"
)

// Commit applies a run's effects if what it read is current, and returns
// ErrConflict if not. The request's receipt, if any, is kept in the primary group.
func (c *Client) Commit(ctx context.Context, r *Request, primary string, effects *pb.Effects) (*pb.Reply, error) {
	last := &pb.Commit{Part: partOf(effects, primary), Reply: effects.GetReply(), Blanks: effects.GetBlanks()}
	others := slices.DeleteFunc(slices.Clone(effects.GetParts()), func(part *pb.Part) bool { return part.GetGroup() == primary })
	switch {
	case len(others) == 0:
		result, err := c.commitAtPrimary(ctx, r, primary, last)
		return result.GetReply(), err
	case r.identity == nil && !slices.ContainsFunc(effects.Parts, needsMarks):
		return effects.Reply, c.validate(ctx, effects.Parts)
	}
	return c.commitAcross(ctx, r, primary, last, others)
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
		_, errs[i] = c.commitAtPrimary(ctx, c.NewRequest(), parts[i].Group, &pb.Commit{Part: parts[i]})
	})
	return cmp.Or(errs...)
}

func (c *Client) commitAtPrimary(ctx context.Context, r *Request, primary string, last *pb.Commit) (*pb.Result, error) {
	result, err := c.Do(ctx, r, primary, &pb.Command{Action: &pb.Command_Commit{Commit: last}})
	if result.GetConflict() {
		return nil, ErrConflict
	}
	return result, err
}

// commitAcross creates a pending record in the primary group, marks the objects in the other
// groups, and then commits the record together with the primary group's part. It
// returns when the changes have replaced their marks.
func (c *Client) commitAcross(ctx context.Context, r *Request, primary string, last *pb.Commit, others []*pb.Part) (*pb.Reply, error) {
	attempt := &pb.Attempt{Id: c.unique(), Primary: primary, Started: r.started.UnixMicro(), Begun: c.Cluster.Now().Unix()}
	var changed, onlyRead []string
	for _, part := range others {
		if len(part.GetChanges()) > 0 {
			changed = append(changed, part.Group)
		} else {
			onlyRead = append(onlyRead, part.GetGroup())
		}
	}
	groups := slices.Concat(changed, onlyRead)
	var installedIn incarnations
	defer c.Cluster.Background(func(ctx context.Context) {
		if installedIn != nil {
			_ = c.finishAs(ctx, attempt, committed, onlyRead, installedIn)
		} else { // whatever has happened, the record says how it ended
			_ = c.Finish(ctx, attempt, groups)
		}
	})

	begun, err := c.Once(ctx, primary, &pb.Command{Action: &pb.Command_Begin{Begin: &pb.Begin{Attempt: attempt.Id, Groups: groups}}})
	if err == nil {
		last.Attempt, attempt.Incarnation = attempt.Id, begun.Incarnation
		err = c.holdAll(ctx, attempt, others, last)
	}
	switch {
	case errors.Is(err, ErrConflict):
		return nil, err
	case err != nil:
		return nil, r.Failed(notApplied(err))
	}
	result, err := c.commitAtPrimary(ctx, r, primary, last)
	// Do has installed whichever attempt a replayed reply is of. One that is a
	// failure of the commit itself was rolled back, and left the record pending.
	if err != nil || result.Replayed || result.Reply.GetError() != "" {
		return result.GetReply(), err
	}
	if installedIn, err = c.install(ctx, attempt.Id, changed); err != nil {
		return nil, err
	}
	return result.Reply, nil
}

// incarnations says, by group, which one has answered. It is 0 from a replica of the first release.
type incarnations = map[string]uint32

// install has the marks of a committed attempt give way to their changes. No
// success is reported before that: a mark depends on the record in the primary
// group, which a restore, a recovery or a deletion can lose.
func (c *Client) install(ctx context.Context, attempt []byte, groups []string) (incarnations, error) {
	const tries = 3
	for try := 1; ; try++ {
		resolvedIn, err := c.resolveAll(ctx, &pb.Attempt{Id: attempt}, committed, groups)
		if err == nil {
			return resolvedIn, nil
		}
		if try == tries || c.Cluster.Sleep(ctx, time.Millisecond) != nil {
			return nil, api.Errorf(api.ErrUnknown, "the outcome is unknown: the transaction has committed, but has not reached all its groups: %s",
				strings.TrimPrefix(err.Error(), "the outcome is unknown: "))
		}
	}
}

// holdAll marks the parts, and fills in their versions and incarnations in the last step.
func (c *Client) holdAll(ctx context.Context, attempt *pb.Attempt, parts []*pb.Part, last *pb.Commit) error {
	results, errs := make([]*pb.Result, len(parts)), make([]error, len(parts))
	c.Cluster.Parallel(len(parts), func(i int) {
		step := &Request{started: time.UnixMicro(attempt.Started)}
		hold := &pb.Command{Action: &pb.Command_Hold{Hold: &pb.Hold{Attempt: attempt, Part: parts[i]}}}
		results[i], errs[i] = c.Do(ctx, step, parts[i].Group, hold)
	})
	last.HeldIn = incarnations{}
	for i, part := range parts {
		if err := cmp.Or(errs[i], ReplyError(results[i].GetReply())); err != nil {
			return err
		}
		if results[i].Conflict || len(results[i].Reply.GetResults()) != len(part.Changes) {
			return ErrConflict
		}
		if len(part.Changes) > 0 {
			last.HeldIn[part.Group] = results[i].Incarnation
		}
		written := make([]*pb.Entry, len(part.Changes))
		for j, change := range part.Changes {
			written[j] = (&pb.Entry{Key: change.GetKey()})
			if !change.GetDelete() {
				written[j].Version = results[i].Reply.Results[j].GetVersion()
			}
		}
		last.Reply = fillBlanks(last.Reply, last.Blanks, part.Group, written)
	}
	return nil
}

// verdict is how an attempt stands.
type verdict struct {
	state pb.AttemptState
	// orphaned says that it counts as aborted, but that its primary group may have lost a commit.
	orphaned bool
}

var (
	committed = verdict{state: pb.AttemptState_ATTEMPT_STATE_COMMITTED}
	pending   = verdict{state: pb.AttemptState_ATTEMPT_STATE_PENDING}
)

// Finish aborts an attempt unless it has committed, and resolves its marks.
func (c *Client) Finish(ctx context.Context, attempt *pb.Attempt, groups []string) error {
	v, err := c.decide(ctx, attempt, true)
	if err != nil || v == pending { // the cleaners come to it
		return err
	}
	return c.finishAs(ctx, attempt, v, groups, nil)
}

// finishAs resolves the marks that are left. Only when all are gone may a
// committed record go, since a mark without a record counts as aborted.
func (c *Client) finishAs(ctx context.Context, attempt *pb.Attempt, v verdict, groups []string, before incarnations) error {
	resolvedIn, err := c.resolveAll(ctx, attempt, v, groups)
	if err != nil && !errors.Is(err, errOrphaned) || v != committed {
		return err
	}
	maps.Copy(resolvedIn, before)
	_, err = c.Once(ctx, attempt.Primary, &pb.Command{Action: &pb.Command_Forget{Forget: &pb.Forget{Attempt: attempt.Id, ResolvedIn: resolvedIn}}})
	return err
}

// FinishAll finishes every attempt whose record is in a group. It comes before
// deleting the group, which would leave half of a committed attempt undone.
func (c *Client) FinishAll(ctx context.Context, primary string) error {
	err := c.eachPageOfRecords(ctx, primary, func(entries []*pb.Entry) error {
		errs := make([]error, len(entries))
		c.Cluster.Parallel(len(errs), func(i int) {
			entry, record := entries[i], &pb.Record{}
			errs[i] = proto.Unmarshal(entry.GetValue(), record)
			if errs[i] == nil {
				errs[i] = c.Finish(ctx, &pb.Attempt{Id: bytes.TrimPrefix(entry.GetKey(), []byte(recordPrefix)), Primary: primary}, record.Groups)
			}
		})
		return cmp.Or(errs...)
	})
	if err != nil {
		return notApplied(err)
	}
	return nil
}

// eachPageOfRecords visits the records of a group's attempts, a page at a time.
func (c *Client) eachPageOfRecords(ctx context.Context, primary string, visit func([]*pb.Entry) error) error {
	for from := []byte(recordPrefix); len(from) > 0; {
		list := &pb.List{Start: from, End: []byte(commit.PrefixEnd(recordPrefix)), Limit: maxLeft, Values: true}
		page, err := c.Once(ctx, primary, &pb.Command{Action: &pb.Command_List{List: list}})
		if err == nil {
			err = visit(page.Entries)
		}
		if err != nil {
			return err
		}
		from = page.Next
	}
	return nil
}

// decide returns how an attempt stands. With abort set it is left pending only if it is young,
// and a later incarnation knows nothing of it: the one in which it began may be running too.
func (c *Client) decide(ctx context.Context, attempt *pb.Attempt, abort bool) (verdict, error) {
	result, err := c.Once(ctx, attempt.GetPrimary(), &pb.Command{Action: &pb.Command_Decide{Decide: &pb.Decide{Attempt: attempt.GetId(), Abort: abort}}})
	if errors.Is(err, api.ErrNotFound) { // the group was deleted, and the record with it
		return verdict{pb.AttemptState_ATTEMPT_STATE_ABORTED, true}, nil
	}
	then, now := attempt.GetIncarnation(), result.GetIncarnation()
	orphaned := then != 0 && now != 0 && then != now && result.GetState() == pb.AttemptState_ATTEMPT_STATE_ABORTED
	if orphaned && c.Cluster.Now().Sub(time.Unix(attempt.Begun, 0)).Abs() <= abandonedAfter {
		return pending, err
	}
	return verdict{result.GetState(), orphaned}, err
}

var errOrphaned = errors.New("the group in which it began was deleted, restored or recovered meanwhile")

func (c *Client) resolveAll(ctx context.Context, attempt *pb.Attempt, v verdict, groups []string) (incarnations, error) {
	answered, errs := make([]uint32, len(groups)), make([]error, len(groups))
	c.Cluster.Parallel(len(groups), func(i int) { answered[i], errs[i] = c.resolve(ctx, groups[i], attempt, v) })
	resolvedIn := incarnations{}
	for i, group := range groups {
		resolvedIn[group] = answered[i]
	}
	// A failure that may pass comes first, so that the record stays for another try.
	return resolvedIn, cmp.Or(append(slices.DeleteFunc(slices.Clone(errs), func(err error) bool { return errors.Is(err, errOrphaned) }), errs...)...)
}

func (c *Client) resolve(ctx context.Context, group string, attempt *pb.Attempt, v verdict) (incarnation uint32, _ error) {
	resolve := &pb.Resolve{Attempt: attempt.GetId(), Committed: v == committed, Orphaned: v.orphaned}
	result, err := c.Once(ctx, group, &pb.Command{Action: &pb.Command_Resolve{Resolve: resolve}})
	switch {
	case errors.Is(err, api.ErrNotFound):
		return 0, nil
	case result.GetConflict():
		return 0, errOrphaned
	case err == nil && v.orphaned && c.Orphaned != nil:
		c.Orphaned(group, attempt.GetPrimary())
	}
	return result.GetIncarnation(), err
}

// A pending attempt is given this many looks at its record before it is aborted.
const (
	patientLooks   = 7
	impatientLooks = 3
)

// unblock removes the marks of an attempt that is in the way of a request. An
// older request soon aborts a pending attempt, and a younger one waits longer,
// so that two that block each other do not both lose. One that has been pending
// for as long as the cleaner allows is not waited for: its requester has stopped.
func (c *Client) unblock(ctx context.Context, group string, attempt *pb.Attempt, started time.Time) error {
	looks := patientLooks
	if started.UnixMicro() < attempt.GetStarted() {
		looks = impatientLooks
	}
	if begun := attempt.GetBegun(); begun != 0 && c.Cluster.Now().Sub(time.Unix(begun, 0)) > abandonedAfter {
		looks = 1
	}
	for look := 1; ; look++ {
		began := c.Cluster.Now()
		v, err := c.decide(ctx, attempt, look >= looks)
		if err != nil {
			return err
		}
		if v != pending {
			_, err := c.resolve(ctx, group, attempt, v)
			return err
		}
		if err := c.Cluster.Sleep(ctx, max(c.Cluster.Now().Sub(began), time.Millisecond<<min(look, patientLooks))); err != nil {
			return err
		}
	}
}
