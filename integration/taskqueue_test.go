package integration

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/kith/api/client"
)

// "hold NAME" adds a line to the file NAME.starts, with its peer and its GPUs, and waits until the
// file NAME exists. It fails if another run on its peer has one of those GPUs.
const holdScript = `
for gpu in $(echo "$PEER_GPU" | tr , ' '); do mkdir "$PEER_NAME.gpu$gpu" || exit 9; done
echo "$PEER_NAME:$PEER_GPU:$CUDA_VISIBLE_DEVICES" >> "$1.starts"
for _ in $(seq 2400); do [ -e "$1" ] && break; sleep 0.05; done
for gpu in $(echo "$PEER_GPU" | tr , ' '); do rmdir "$PEER_NAME.gpu$gpu"; done
`

const holdSettings = `
task_slots: 4
tasks:
  plain: {dir: %[1]q, command: [/bin/sh, hold]}
  patient: {dir: %[1]q, command: [/bin/sh, hold], lost_after: 10m}
  one: {dir: %[1]q, command: [/bin/sh, hold], needs: {gpu: 1}}
  two: {dir: %[1]q, command: [/bin/sh, hold], needs: {gpu: 2}}
  nine: {dir: %[1]q, command: [/bin/sh, hold], needs: {gpu: 9}}
`

// offerHolds has a peer list the tasks above in place of the workshop's.
func (w workshop) offerHolds(p *node, more string) {
	w.t.Helper()
	w.write("hold", holdScript)
	w.write("peer.yaml", fmt.Sprintf(holdSettings, w.dir)+more)
	p.cli("reload").ok()
}

// awaitStarts waits until a job has been started, and returns a line for each start.
func (w workshop) awaitStarts(job string) (starts []string) {
	w.t.Helper()
	eventually(w.t, func(context.Context) error {
		if starts = strings.Fields(fileText(filepath.Join(w.dir, job+".starts"))); len(starts) == 0 {
			return fmt.Errorf("%s has not started", job)
		}
		return nil
	})
	return starts
}

func waitingFor(text string) func(client.Task) bool {
	return func(t client.Task) bool { return t.State == client.TaskWaiting && strings.Contains(t.WaitingFor, text) }
}

func hasSucceeded(t client.Task) bool { return t.State == client.TaskSucceeded }

func TestTasksShareAWorkersGPUs(t *testing.T) {
	t.Parallel()
	w := startWorkshop(t, 2)
	worker, other := w.peers[0], w.peers[1]
	w.offerHolds(worker, "task_resources: {gpu: [0, 1]}")
	other.cli("task", "run", "nine", "--", "x").fails(3, "p1 needs 9 gpu and has 2")

	// An item stays held when it is unlisted, and when it is listed again.
	first := other.detach("two", "--", "first")
	if starts := w.awaitStarts("first"); !slices.Equal(starts, []string{"p1:0,1:0,1"}) {
		t.Errorf("a run with two GPUs began as %q", starts)
	}
	w.offerHolds(worker, "task_resources: {gpu: [2]}")
	w.offerHolds(worker, "task_resources: {gpu: [1, 2]}")
	second := other.detach("one", "--", "second")
	if starts := w.awaitStarts("second"); !slices.Equal(starts, []string{"p1:2:2"}) {
		t.Errorf("after a reload a run began as %q", starts)
	}

	// A large batch holds up neither another submitter's larger need, nor its own submitter's next task.
	batch := other.detach("one", "--each", w.write("lines", strings.Repeat("small\n", 500)))
	large, next := worker.detach("two", "--", "large"), other.detach("one", "--", "next")
	other.awaitTask(large, waitingFor("2 free gpu on p1"))
	if status := worker.cli("task", "status", next).ok(); !strings.Contains(status, "1 free gpu on p1") {
		t.Errorf("the status of a waiting task is:\n%s", status)
	}
	w.write("free", "")
	other.cli("task", "run", "plain", "--timeout", "1m", "--", "free").ok()
	if starts := w.awaitStarts("free"); !slices.Equal(starts, []string{"p1::"}) {
		t.Errorf("a run that needs no GPU began as %q", starts)
	}
	for _, job := range []string{"small", "next", "first", "second"} {
		w.write(job, "")
	}
	w.awaitStarts("large")
	if overtaken := strings.Count(fileText(filepath.Join(w.dir, "small.starts")), "\n"); overtaken > 100 {
		t.Errorf("%d small runs began before the large one", overtaken)
	}
	w.write("large", "")
	for _, id := range []string{first, second, large, next, batch + "-010"} {
		other.awaitTask(id, hasSucceeded)
	}
	other.cli("task", "cancel", batch, "--timeout", "1m").ok()
	tasks := decode[[]client.Task](other.cli("task", "status", batch, "--json", "--timeout", "1m"))
	if slices.ContainsFunc(tasks, func(t client.Task) bool { return t.State == client.TaskFailed }) || hasSucceeded(tasks[len(tasks)-1]) {
		t.Error("a run of the batch found its GPU taken, or the others had to wait for the whole batch")
	}
}

func TestAShortOutageOfAWorkerStartsNothingTwice(t *testing.T) {
	t.Parallel()
	w := startWorkshop(t, 2)
	submitter, worker := w.peers[0], w.peers[1] // the first holds the only replica
	w.offerHolds(worker, "task_resources: {gpu: []}")
	ids := map[string]string{
		"goes-on": submitter.detach("plain", "--", "goes-on"),
		"ends":    submitter.detach("plain", "--", "ends"),
		"patient": submitter.detach("patient", "--", "patient"),
		"pinned":  submitter.detach("plain", "--all", "--", "pinned"),
	}
	for job := range ids {
		w.awaitStarts(job)
	}
	frozen := time.Now()
	worker.freeze()
	w.write("ends", "")
	submitter.awaitTask(ids["goes-on"], waitingFor("the return of p2"))
	submitter.awaitTask(ids["patient"], runningOn(1))
	worker.thaw()
	submitter.awaitTask(ids["goes-on"], runningOn(1))
	outage := time.Since(frozen)
	for job, id := range ids {
		w.write(job, "")
		task := submitter.awaitTask(id, func(t client.Task) bool { return !t.Ended.IsZero() })
		if job == "pinned" && !hasSucceeded(task) && outage > 14*time.Second {
			continue // the machine was too slow for this to be a short outage
		}
		if starts := w.awaitStarts(job); !hasSucceeded(task) || task.Runs != 1 || len(starts) != 1 {
			t.Errorf("%s began as %q, and is %+v", job, starts, task)
		}
	}
}
