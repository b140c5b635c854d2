// Package standing is the pure logic of schedules and kept tasks: given the stored
// state of one, which of its tasks have ended, and the time, it says which to start
// and to cancel. The caller commits those together with the new state.
package standing

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
)

const (
	// maxOpenTicks bounds the ticks that overlap.
	maxOpenTicks = 16
	// The pause before a copy's restart doubles, until the copy lasts for steadyAfter.
	firstPause, longestPause = time.Second, 5 * time.Minute
	steadyAfter              = time.Minute
	// A last tick that is so far ahead was taken by a wrong clock, and is not waited for.
	wrongBy = 3 * time.Hour
)

// Check reports the first mistake in a spec, as api.ErrInvalid.
func Check(spec *kithv1.StandingSpec) error {
	if err := cmp.Or(api.CheckName("schedule or kept task", spec.GetName()), api.CheckName("task", spec.GetTask().GetName())); err != nil {
		return err
	}
	var problem string
	switch delay := spec.Schedule.GetMaxDelay(); {
	case proto.Size(spec) > api.MaxStandingBytes:
		problem = "the name, schedule and arguments exceed the limit of 8 KiB"
	case len(spec.Task.Inputs) > 0:
		problem = "a schedule or kept task takes no input files, which are kept for a day only; put them in an object"
	case spec.Task.Object != "":
		problem = "only a listed command can be scheduled or kept, not an operation"
	case spec.Schedule == nil && (spec.Copies == 0 || spec.Copies > api.MaxKeptCopies):
		problem = fmt.Sprintf("a kept task may have 1 to %d copies, not %d", api.MaxKeptCopies, spec.Copies)
	case spec.Schedule == nil && (spec.Task.Threads > 1 || spec.Task.Retries > 0):
		problem = "a kept task has copies and is always restarted, so it takes no threads or retries"
	case spec.Schedule == nil:
		return nil
	case spec.Copies > 0:
		problem = "a schedule has no copies"
	case delay != nil && (!delay.IsValid() || delay.AsDuration() < time.Second):
		problem = "a tick's longest delay must be 1s or more"
	default:
		_, err := ParseCalendar(spec.Schedule)
		return err
	}
	return api.Errorf(api.ErrInvalid, "%s", problem)
}

// Kind names what a spec describes, for messages.
func Kind(spec *kithv1.StandingSpec) string {
	if spec.GetSchedule() != nil {
		return "schedule"
	}
	return "kept task"
}

// Replace gives s, which may be empty, a spec that has been checked. It returns the copies to cancel,
// or the ticks of another task: one that no peer can run would hold up the new ones for ever.
func Replace(s *kithv1.StandingTask, spec *kithv1.StandingSpec, now time.Time) (cancel []string, err error) {
	switch {
	case proto.Equal(s.Spec, spec):
		return nil, nil
	case s.Spec != nil && Kind(s.Spec) != Kind(spec):
		return nil, api.Errorf(api.ErrCondition, "%.64q is a %s; end it first with `peer task stop`, or choose another name", spec.Name, Kind(s.Spec))
	}
	remain := 0
	if proto.Equal(s.Spec.GetTask(), spec.Task) {
		remain = int(spec.Copies)
	} else if spec.Schedule != nil {
		cancel = slices.Clone(s.OpenTasks)
	}
	s.Spec, s.Since = spec, timestamppb.New(now)
	return append(cancel, DropCopies(s, remain)...), nil
}

// DropCopies leaves the steadiest copies, and returns the tasks of the others, to cancel.
func DropCopies(s *kithv1.StandingTask, remain int) (cancel []string) {
	slices.SortStableFunc(s.Copies, func(a, b *kithv1.KeptCopy) int { return a.Start.AsTime().Compare(b.Start.AsTime()) })
	remain = min(remain, len(s.Copies))
	for _, surplus := range s.Copies[remain:] {
		if surplus.Task != "" {
			cancel = append(cancel, surplus.Task)
		}
	}
	s.Copies = s.Copies[:remain]
	s.OpenTasks = slices.DeleteFunc(s.OpenTasks, func(id string) bool { return slices.Contains(cancel, id) })
	return cancel
}

// Ended notes that one of the open tasks has ended: with success if failure is empty.
func Ended(s *kithv1.StandingTask, id, failure string, now time.Time) {
	s.OpenTasks = slices.DeleteFunc(s.OpenTasks, func(open string) bool { return open == id })
	if failure != "" {
		s.Failed, s.LastError = s.Failed+1, failure
	}
	if failure == "" {
		s.FailingSince = nil
	} else if s.FailingSince == nil && s.Spec.GetSchedule() != nil {
		s.FailingSince = timestamppb.New(now)
	}
	for _, c := range s.Copies {
		if c.Task != id {
			continue
		}
		if now.Sub(c.Start.AsTime()) >= steadyAfter {
			c.EarlyEnds = 0
		}
		pause := min(firstPause<<min(c.EarlyEnds, 20), longestPause)
		c.Task, c.Start, c.EarlyEnds = "", timestamppb.New(now.Add(pause)), c.EarlyEnds+1
	}
}

// KeepsEnding reports whether a copy has ended early several times in a row, and is not steady yet.
func KeepsEnding(s *kithv1.StandingTask, now time.Time) bool {
	const several = 3
	return slices.ContainsFunc(s.Copies, func(c *kithv1.KeptCopy) bool {
		return c.EarlyEnds >= several && now.Sub(c.Start.AsTime()) < steadyAfter
	})
}

// Advance returns the ids, drawn from newID, of the tasks that are due. s counts them as started.
func Advance(s *kithv1.StandingTask, now time.Time, newID func() string) (start []string, err error) {
	if s.Spec.Schedule == nil {
		start = restartCopies(s, now, newID)
	} else if due, err := takeTick(s, now); err != nil {
		return nil, err
	} else if due {
		start = []string{newID()}
	}
	for _, id := range start {
		s.OpenTasks, s.LastTask, s.Started = append(s.OpenTasks, id), id, s.Started+1
	}
	return start, nil
}

func restartCopies(s *kithv1.StandingTask, now time.Time, newID func() string) (start []string) {
	for len(s.Copies) < int(s.Spec.Copies) {
		s.Copies = append(s.Copies, &kithv1.KeptCopy{Start: timestamppb.New(now)})
	}
	for _, c := range s.Copies {
		// A longer wait was set by a clock that is ahead of this one.
		if wait := c.Start.AsTime().Sub(now); c.Task == "" && (wait <= 0 || wait > 2*longestPause) {
			c.Task, c.Start = newID(), timestamppb.New(now)
			start = append(start, c.Task)
		}
	}
	return start
}

// takeTick passes the ticks up to now, and reports whether the last of them is to start.
func takeTick(s *kithv1.StandingTask, now time.Time) (start bool, err error) {
	schedule := s.Spec.Schedule
	calendar, err := ParseCalendar(schedule)
	if err != nil {
		return false, err
	}
	// A time before the schedule was made is the wrong one itself, as after a start without a battery.
	if s.LastTick.AsTime().Sub(now) > wrongBy && now.After(s.Since.AsTime()) {
		s.LastTick = timestamppb.New(now)
	}
	passed := later(s.Since.AsTime(), s.LastTick.AsTime())
	tick, count := calendar.due(passed, now)
	s.NextTick = nil
	if next := calendar.Next(later(passed, tick)); !next.IsZero() {
		s.NextTick = timestamppb.New(next)
	}
	if count == 0 {
		return false, nil
	}
	s.LastTick, s.Missed = timestamppb.New(tick), s.Missed+count-1
	switch {
	case schedule.MaxDelay != nil && now.Sub(tick) > schedule.MaxDelay.AsDuration():
		s.Missed++
	case len(s.OpenTasks) >= maxOpenTicks || len(s.OpenTasks) > 0 && !schedule.Overlap:
		s.Skipped++
	default:
		return true, nil
	}
	return false, nil
}

// Wait returns how long Advance has nothing to do unless a task ends, up to longest.
func Wait(s *kithv1.StandingTask, now time.Time, longest time.Duration) time.Duration {
	if s.NextTick != nil {
		longest = min(longest, s.NextTick.AsTime().Sub(now))
	}
	for _, c := range s.Copies {
		if c.Task == "" {
			longest = min(longest, c.Start.AsTime().Sub(now))
		}
	}
	return max(longest, 0)
}
