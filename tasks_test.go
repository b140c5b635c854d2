package kith

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/replication/types"
)

func TestBadTasksAreRefused(t *testing.T) {
	echo := []string{"/bin/echo"}
	for _, cfg := range []Config{
		{TaskSlots: -1},
		{TaskSlots: maxTaskSlots + 1},
		{Tasks: map[string]TaskConfig{"": {Command: echo}}},
		{Tasks: map[string]TaskConfig{"a": {}}},
		{Tasks: map[string]TaskConfig{"a": {Command: echo, Timeout: -1}}},
		{Tasks: map[string]TaskConfig{"a": {Command: echo, Env: map[string]string{"A=B": ""}}}},
	} {
		if err := cfg.Validate(); !errors.Is(err, api.ErrInvalid) {
			t.Errorf("%d slots and %v gave %v", cfg.TaskSlots, cfg.Tasks, err)
		}
	}
}

func TestAnOperationThatItsWorkerAbandonsRunsAgain(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cfg, runs := testConfig(t), 0
	cfg.Operations = map[string]types.Op{"fickle.op": func(types.Object, []byte) ([]byte, error) {
		if runs++; runs == 1 {
			return nil, types.ErrAbandoned
		}
		return []byte("done"), nil
	}}
	if _, err := Init(cfg.DataDir); err != nil {
		t.Fatal(err)
	}
	node, err := Start(ctx, cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer node.Close()
	submitted, err := node.Client().SubmitTask(ctx, client.TaskSpec{Name: "fickle.op", Object: "o"})
	if err != nil {
		t.Fatal(err)
	}
	var last client.Task
	for news, err := range node.Client().WatchTasks(ctx, submitted.ID) {
		if err != nil {
			t.Fatal(err)
		}
		for _, last = range news.Tasks {
			t.Log(last.State)
		}
	}
	var output []byte
	for piece, err := range node.Client().TaskOutput(ctx, submitted.ID) {
		if err != nil {
			t.Fatal(err)
		}
		output = append(output, piece.Stdout...)
	}
	if last.State != client.TaskSucceeded || last.Runs != 2 || string(output) != "done\n" {
		t.Errorf("it printed %q, and ended as %+v", output, last)
	}
}

// The test's own call stands for a run on a worker that has not heard of the cancellation.
func TestAnOperationIsCancelledOrTakesEffectButNotBoth(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cfg, held := testConfig(t), make(chan struct{}, 1)
	var holdNext atomic.Bool
	cfg.Operations = map[string]types.Op{"slow.set": func(o types.Object, _ []byte) ([]byte, error) {
		if hold := holdNext.Swap(false); hold {
			held <- struct{}{}
			<-o.Context().Done()
			return nil, types.ErrAbandoned
		}
		o.SetState([]byte("set"))
		return []byte("done"), nil
	}}
	if _, err := Init(cfg.DataDir); err != nil {
		t.Fatal(err)
	}
	node, err := Start(ctx, cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer node.Close()
	peer := node.Client()
	for name, want := range map[string]client.TaskState{"commits first": client.TaskSucceeded, "commits late": client.TaskCancelled} {
		holdNext.Store(true)
		task, err := peer.SubmitTask(ctx, client.TaskSpec{Name: "slow.set", Object: name})
		if err != nil {
			t.Fatal(err)
		}
		<-held
		commit := func() { _, _ = peer.Call(ctx, name, "slow.set", nil, client.RequestID("task/"+task.ID)) }
		if want == client.TaskSucceeded {
			commit()
		}
		count, err := peer.CancelTasks(ctx, task.ID)
		if err != nil {
			t.Fatal(err)
		}
		commit()
		var last client.Task
		for news, err := range peer.WatchTasks(ctx, task.ID) {
			if err != nil {
				t.Fatal(err)
			}
			for _, last = range news.Tasks {
				t.Log(name, last.State)
			}
		}
		var output []byte
		for piece := range peer.TaskOutput(ctx, task.ID) {
			output = append(output, piece.Stdout...)
		}
		if (string(output) == "done\n") != (want == client.TaskSucceeded) {
			t.Errorf("%s: it printed %q", name, output)
		}
		_, err = peer.Get(ctx, name)
		if cancelled := want == client.TaskCancelled; last.State != want || (count == 1) != cancelled || errors.Is(err, api.ErrNotFound) != cancelled {
			t.Errorf("%s: %d were cancelled, the task is %s, and reading its object gives %v", name, count, last.State, err)
		}
	}
}

// The test's own call stands for a run that was struck off, and does not know it yet.
func TestAnOperationThatLostItsRunsFailsOrTakesEffectButNotBoth(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var works atomic.Bool
	cfg := testConfig(t)
	cfg.Operations = map[string]types.Op{"fickle.set": func(o types.Object, _ []byte) ([]byte, error) {
		if !works.Load() {
			return nil, types.ErrAbandoned
		}
		o.SetState([]byte("set"))
		return nil, nil
	}}
	if _, err := Init(cfg.DataDir); err != nil {
		t.Fatal(err)
	}
	node, err := Start(ctx, cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer node.Close()
	peer := node.Client()
	task, err := peer.SubmitTask(ctx, client.TaskSpec{Name: "fickle.set", Object: "o"})
	if err != nil {
		t.Fatal(err)
	}
	var last client.Task
	for news, err := range peer.WatchTasks(ctx, task.ID) {
		if err != nil {
			t.Fatal(err)
		}
		for _, last = range news.Tasks {
			t.Log(last.State)
		}
	}
	works.Store(true)
	_, _ = peer.Call(ctx, "o", "fickle.set", nil, client.RequestID("task/"+last.ID))
	if _, err = peer.Get(ctx, "o"); last.State != client.TaskFailed || !errors.Is(err, api.ErrNotFound) {
		t.Errorf("the task ended as %+v, and reading its object gives %v", last, err)
	}
}
