package nodesim

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

var _ = addWorkload("tasks", runTasks)

// runTasks submits operations, since a command would be a process, outside
// virtual time. Each task has to end, and to take effect exactly once.
func runTasks(w *world) (check func()) {
	var submitted attempts
	group, taskIDs := pick(w.rand, groups...), map[*attempt]string{}
	w.note("tasks write to %s", group)
	w.client(1500*time.Millisecond, func(r *rand.Rand) {
		a := submitted.begin("task-", group)
		spec := client.TaskSpec{Name: "queue.push", Args: []string{a.id}, Object: "done", Group: group, Threads: 1 + r.IntN(2)}
		a.try(w, r, func(ctx context.Context, c *client.Client) error {
			submission, err := c.SubmitTask(ctx, spec, client.RequestID(a.id))
			taskIDs[a] = submission.ID
			return err
		})
	})
	return func() {
		var ended map[string]client.Task
		w.insist("see every task end", func(ctx context.Context, c *client.Client) (err error) {
			ended, err = endedTasks(ctx, c)
			return err
		})
		counts := tally(w.readQueue(group, "done"))
		for _, a := range submitted.list {
			task, listed := ended[taskIDs[a]]
			mainReset := w.resetDuring(api.MainGroup, since(a.began), anyReset)
			if a.acknowledged && task.State != client.TaskSucceeded {
				if !mainReset && !w.resetDuring(group, since(a.began), losesWrites) {
					w.failf("%s did not succeed; listed: %v; %+v", a.id, listed, task)
				}
				a.acknowledged, a.uncertain = false, true
			}
			a.ended = time.Now() // its write came at some time after the submission
			a.checkCount(w, group, counts[a.id])
		}
	}
}

func endedTasks(ctx context.Context, c *client.Client) (map[string]client.Task, error) {
	tasks, err := c.Tasks(ctx, "")
	if err != nil && !errors.Is(err, api.ErrNotFound) {
		return nil, err
	}
	ended := map[string]client.Task{}
	for _, task := range tasks {
		if task.Ended.IsZero() {
			return nil, notYet("this one has not ended: %+v", task)
		}
		ended[task.ID] = task
	}
	return ended, nil
}
