package nodesim

import (
	"context"
	"errors"
	"slices"
	"time"

	"example.com/kith"
	"example.com/kith/api"
	"example.com/kith/api/client"
)

var _ = addWorkload("a schedule", runSchedule)

const (
	scheduleName = "regular"
	tickEvery    = 3 * time.Second
)

// listedTasks has one that fails before it starts a process, which would be outside virtual time.
var listedTasks = map[string]kith.TaskConfig{
	"tick": {Command: []string{"true"}, Via: kith.SchedulerConfig{Kind: "slurm", SharedDir: "/dev/null/none"}},
}

// runSchedule requires that no tick starts twice, early, or beside its predecessor,
// and that ticks go on after the faults.
func runSchedule(w *world) (check func()) {
	began := time.Now()
	w.schedule()
	return func() {
		if w.clocksWereSet {
			w.outwaitWrongClock()
		}
		w.awaitTick()
		var ticks []client.Task
		w.insist("stop the schedule", func(ctx context.Context, c *client.Client) error {
			if _, err := c.StopTask(ctx, scheduleName); err != nil && !errors.Is(err, api.ErrNotFound) {
				return err
			}
			ended, err := endedTasks(ctx, c)
			ticks = nil
			for _, task := range ended {
				if task.Standing == scheduleName {
					ticks = append(ticks, task)
				}
			}
			return err
		})
		slices.SortFunc(ticks, func(a, b client.Task) int { return a.Submitted.Compare(b.Submitted) })
		for i, tick := range ticks {
			switch before := ticks[max(i-1, 0)]; {
			case w.clocksWereSet: // beside a peer that was down, the right clocks may have had no majority
			case tick.Submitted.Before(began) || tick.Submitted.After(time.Now()):
				w.failf("a tick went by a wrong clock: %+v", tick)
			case i == 0:
			case before.Submitted.Truncate(tickEvery).Equal(tick.Submitted.Truncate(tickEvery)):
				w.failf("one tick made both %+v and %+v", before, tick)
			case before.Ended.After(tick.Submitted):
				w.failf("%+v overlaps %+v", tick, before)
			}
		}
	}
}

func (w *world) schedule() {
	w.insist("schedule", func(ctx context.Context, c *client.Client) error {
		_, err := c.ScheduleTask(ctx, scheduleName, client.TaskSpec{Name: "tick"}, client.Schedule{Cron: "@every " + tickEvery.String()})
		if errors.Is(err, api.ErrNotFound) { // no worker has been heard of
			return notYet("%v", err)
		}
		return err
	})
}

// outwaitWrongClock lets the time come of a tick that has started some minutes early.
func (w *world) outwaitWrongClock() {
	var early time.Duration
	w.insist("see the next tick", func(ctx context.Context, c *client.Client) error {
		found, err := c.StandingTasks(ctx, scheduleName)
		if err == nil {
			early = time.Until(found[0].Next)
		}
		return err
	})
	if early < time.Hour {
		time.Sleep(early)
	}
}

// awaitTick waits for the schedule to start another task.
func (w *world) awaitTick() {
	var first *client.StandingTask
	w.insist("see the schedule go on", func(ctx context.Context, c *client.Client) error {
		found, err := c.StandingTasks(ctx, scheduleName)
		if err != nil {
			return err
		}
		if first == nil {
			first = &found[0]
		}
		if found[0].Started == first.Started {
			return notYet("it stands at %+v", found[0])
		}
		return nil
	})
}
