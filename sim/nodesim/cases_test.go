package nodesim

import (
	"context"
	"testing"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/durable/durabletest"
)

// These are faults that seeds have found, each brought about directly.

// place gives a group just these machines, and has it wait for one that is down.
func (w *world) place(group string, on ...*machine) {
	settings := client.GroupSettings{ReplaceAfter: new(time.Hour)}
	for _, m := range on {
		settings.Members = append(settings.Members, m.id)
	}
	w.insist("place "+group, func(ctx context.Context, c *client.Client) error {
		_, err := c.SetGroup(ctx, group, settings)
		return err
	})
}

func TestATaskOutwaitsAFullDiskInItsGroup(t *testing.T) {
	simulate(t, 1, func(w *world) {
		all := w.all()
		w.place(api.MainGroup, all[1], all[2])
		w.place("red", all[0], all[1])
		all[0].free.Store(lowSpace)
		time.Sleep(2 * time.Second)
		w.insist("submit", func(ctx context.Context, c *client.Client) error {
			_, err := c.SubmitTask(ctx, client.TaskSpec{Name: "queue.push", Args: []string{"item"}, Object: "done", Group: "red"})
			return err
		})
		time.Sleep(30 * time.Second)
		all[0].free.Store(ampleSpace)
		w.insist("see it end", func(ctx context.Context, c *client.Client) error {
			_, err := endedTasks(ctx, c)
			return err
		})
		if done := w.readQueue("red", "done"); len(done) != 1 {
			w.failf("the task left %v", done)
		}
	})
}

func TestAPeerThatLeftJustBeforeAPowerCutIsNotMissed(t *testing.T) {
	simulate(t, 1, func(w *world) {
		for len(w.all()) <= fewestMachines {
			join(w)
		}
		time.Sleep(5 * time.Second) // for each peer to store the list of members
		leave(w)
		for _, m := range w.all() {
			m.cutPower(durabletest.LoseAll)
		}
		for _, m := range w.all() {
			m.restart()
		}
		w.checkRest()
	})
}

func TestAHistoryGivesWayOnlyToALastingShortageThatItCanEnd(t *testing.T) {
	for _, c := range []struct {
		name     string
		free     uint64
		cutOff   bool
		lasts    time.Duration
		givesWay bool
	}{
		{"a low disk while another replica restarts", lowSpace, false, 30 * time.Second, false},
		{"a disk that takes no deletions", noSpace, false, 90 * time.Second, false},
		{"a low disk behind a cut", lowSpace, true, 90 * time.Second, false},
		{"a low disk that the quorum needs", lowSpace, false, 90 * time.Second, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			simulate(t, 2, func(w *world) {
				all := w.all()
				w.place(orderedGroup, all[:3]...)
				w.settle()
				const writes = 3
				for range writes {
					w.insist("put", func(ctx context.Context, c *client.Client) error {
						_, err := c.Put(ctx, "large", make([]byte, 1<<20), inOrdered)
						return err
					})
				}
				all[0].free.Store(c.free)
				undo := all[1].restart
				if c.cutOff {
					undo = w.links.cutOff(all[0])
				} else {
					all[1].stop()
				}
				time.Sleep(c.lasts)
				undo()
				time.Sleep(10 * time.Second)
				all[0].freeSpace()
				w.settle()
				if kept := len(w.readHistory("large")); (kept < writes) != c.givesWay {
					w.failf("%d of %d changes are kept", kept, writes)
				}
			})
		})
	}
}

func TestOneWrongClockDoesNotStopASchedule(t *testing.T) {
	for _, offset := range []time.Duration{-50 * time.Hour, 10 * time.Minute, 50 * time.Hour} {
		simulate(t, 1, func(w *world) {
			driver := w.all()[0]
			restartWith := func(offset time.Duration) {
				driver.stop()
				driver.clock.Offset = offset
				driver.restart()
				w.settle()
			}
			for _, other := range without(w.all(), driver) {
				other.unused.Store(true)
			}
			check := runSchedule(w)
			restartWith(offset)
			w.awaitTick()
			restartWith(0)
			check()
		})
	}
}
