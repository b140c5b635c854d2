//go:build unix

package kith

import (
	"testing"
	"time"

	"example.com/kith/api/client"
	"example.com/kith/replication"
)

// A batch that lasts for over a day loses its first tasks while the others are stored.
func TestARepeatOfABatchRunsOnlyTheTasksThatAreNotStored(t *testing.T) {
	t.Parallel()
	cfg := testConfig(t)
	cfg.Tasks = map[string]TaskConfig{"echo": {Command: []string{"/bin/echo"}}}
	g, lines := startGranting(t, cfg), []string{"a", "b"}
	submit := func(request string) client.Submission {
		return got(g.admin.SubmitTask(g.ctx, client.TaskSpec{Name: "echo"}, client.ForEach(lines), client.RequestID(request)))(t)
	}
	g.must(nil, g.node.tasks.Drain(true)) // so that the tasks end by being cancelled
	for expired, request := range lines {
		batch := submit(request)
		for _, id := range batch.Tasks {
			g.must(g.admin.CancelTasks(g.ctx, id))
		}
		g.must(g.node.replication.Transact(g.ctx, replication.Update{Run: func(tx *replication.Tx) ([]byte, error) {
			tx.Delete(replication.Key{Space: "task", Name: "t/" + batch.Tasks[expired]})
			return nil, nil
		}}))
	}
	g.must(nil, g.node.tasks.Drain(false))
	for expired, request := range lines {
		batch, states := submit(request), map[string]client.TaskState{}
		for news, err := range g.admin.WatchTasks(g.ctx, batch.ID) {
			g.must(nil, err)
			for _, task := range news.Tasks {
				states[task.ID] = task.State
			}
		}
		if states[batch.Tasks[expired]] != client.TaskSucceeded || states[batch.Tasks[1-expired]] != client.TaskCancelled {
			t.Errorf("with %s gone, the repeat ended as %v", batch.Tasks[expired], states)
		}
	}
}

func TestAReplacedScheduleIsNotHeldUpByATickThatWaits(t *testing.T) {
	t.Parallel()
	cfg := testConfig(t)
	cfg.Tasks = map[string]TaskConfig{"echo": {Command: []string{"/bin/echo"}}}
	g := startGranting(t, cfg)
	g.must(nil, g.node.tasks.Drain(true)) // so no peer can run a tick
	schedule := func(arg, cron string) client.StandingTask {
		return got(g.admin.ScheduleTask(g.ctx, "often", client.TaskSpec{Name: "echo", Args: []string{arg}}, client.Schedule{Cron: cron}))(t)
	}
	first := schedule("old", "@every 1s")
	for len(first.Open) == 0 { // until g.ctx ends
		time.Sleep(10 * time.Millisecond)
		first = got(g.admin.StandingTasks(g.ctx, "often"))(t)[0]
	}
	const never = "0 0 29 2 *"
	if s := schedule("old", never); len(s.Open) != 1 {
		t.Errorf("a change of the times alone left %+v", s)
	}
	s, tick := schedule("new", never), got(g.admin.Tasks(g.ctx, first.LastTask))(t)[0]
	if len(s.Open) != 0 || s.Failed != 0 || tick.State != client.TaskCancelled {
		t.Errorf("the earlier tick is %s, and the schedule %+v", tick.State, s)
	}
}
