package kith

import (
	"context"
	"errors"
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
