package integration

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"example.com/kith/api/client"
)

func TestADrainedPeerTakesNoTasksUntilThatIsUndone(t *testing.T) {
	t.Parallel()
	w := startWorkshop(t, 2)
	submitter, worker := w.peers[0], w.peers[1]
	w.offerHolds(worker, "task_resources: {gpu: []}")
	running := submitter.detach("plain", "--", "running")
	w.awaitStarts("running")
	worker.cli("drain", "--timeout", "2s").fails(1, "goes on draining", running)
	if state := decode[client.Worker](worker.cli("drain", "--detach", "--json")); !state.Draining || state.Drained || len(state.Runs) != 1 {
		t.Errorf("with a task running, the worker is %+v", state)
	}
	waiting := submitter.detach("plain", "--", "waiting")
	submitter.cli("task", "run", "plain", "--all").fails(3, "draining")
	submitter.cli("task", "run", "sh", "--all", "--", "echo ok").prints("p1: ok\n")
	w.write("running", "")
	if r := worker.cli("drain"); r.code != 0 || !strings.Contains(r.stdout, "safe to turn off") {
		t.Errorf("the drain ended with %v", r)
	}
	if task := decode[client.Task](submitter.cli("task", "status", running, "--json")); !hasSucceeded(task) {
		t.Errorf("the peer was called drained while its task was %+v", task)
	}

	// It starts again with GPUs that only nvidia-smi knows of.
	worker.stop()
	w.write("peer.yaml", fmt.Sprintf(holdSettings, w.dir))
	if err := os.Chmod(w.write("nvidia-smi", "#!/bin/sh\nprintf '0, GPU-aa\\n1, GPU-bb\\n2, GPU-cc\\n'\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	worker.Env = append(worker.Env, "PATH="+w.dir+":"+os.Getenv("PATH"), "CUDA_VISIBLE_DEVICES=1,2")
	worker.start("--config", w.config)
	eventually(t, w.whole)
	submitter.awaitTask(waiting, waitingFor("drain"))
	worker.cli("drain", "--undo").prints("This peer takes tasks again.\n")
	w.awaitStarts("waiting")
	submitter.detach("two", "--", "found")
	if starts := w.awaitStarts("found"); !slices.Equal(starts, []string{"p2:1,2:1,2"}) {
		t.Errorf("a run on the GPUs that were found began as %q", starts)
	}

	// A kept task does not end by itself, so it is moved.
	w.write("waiting", "")
	w.write("found", "")
	submitter.cli("task", "keep", "service", "plain", "--", "kept").ok()
	w.awaitStarts("kept")
	w.offerHolds(submitter, "task_resources: {gpu: []}")
	worker.cli("drain").ok()
	eventually(t, func(context.Context) error {
		if starts := w.awaitStarts("kept"); !slices.Equal(starts, []string{"p2::", "p1::"}) {
			return fmt.Errorf("the kept task began as %q", starts)
		}
		return nil
	})
}
