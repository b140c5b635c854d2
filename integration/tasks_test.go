package integration

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

// The task "job" counts to three with checkpoints, and leaves its process id in
// a file NAME.PEER. It then waits, for two minutes at most, until the file NAME exists.
const taskSettings = `
task_slots: 2
tasks:
  greet: {command: [/bin/echo, hello]}
  sh: {command: [/bin/sh, -c], env: {COLOUR: red}}
  slow: {command: [/bin/sleep, 60], timeout: 200ms}
  absent: {command: [/no/such/program]}
  job:
    dir: %q
    command:
      - /bin/sh
      - -c
      - |
        n=$(cat "$PEER_CHECKPOINT" 2>/dev/null || echo 0)
        echo "$PEER_NAME begins at $n"
        while [ $n -lt 3 ]; do n=$((n + 1)); %q task checkpoint $n --timeout 1m || exit 9; done
        echo $$ > "$0.new.$PEER_NAME" && mv "$0.new.$PEER_NAME" "$0.$PEER_NAME"
        for _ in $(seq 600); do [ -e "$0" ] && exit 0; sleep 0.2; done
        exit 8
`

// workshop is a network whose peers all list the tasks above.
type workshop struct {
	*network
	config string
}

func startWorkshop(t testing.TB, size int) workshop {
	n := newNetwork(t)
	w := workshop{n, filepath.Join(n.dir, "peer.yaml")}
	w.write("peer.yaml", fmt.Sprintf(taskSettings, n.dir, binary(t)))
	founder := n.add()
	founder.cli("init").ok()
	founder.start("--config", w.config)
	for token := founder.invite("--uses", fmt.Sprint(size)); len(n.peers) < size; {
		if n.add().start("--token", token, "--config", w.config); len(n.peers) == 3 {
			n.awaitReplicas(3)
		}
	}
	eventually(t, n.whole)
	return w
}

func (w workshop) write(name, text string) (path string) {
	path = filepath.Join(w.dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		w.t.Fatal(err)
	}
	return path
}

func (w workshop) named(name string) *node {
	return w.peers[slices.IndexFunc(w.peers, func(p *node) bool { return p.Name == name })]
}

// awaitProcess waits until a job has saved its checkpoints on a worker.
func (w workshop) awaitProcess(job, worker string) (pid int) {
	w.t.Helper()
	eventually(w.t, func(context.Context) (err error) {
		pid, err = strconv.Atoi(strings.TrimSpace(fileText(filepath.Join(w.dir, job+"."+worker))))
		return err
	})
	return pid
}

func (w workshop) awaitExit(pid int) {
	w.t.Helper()
	eventually(w.t, func(context.Context) error {
		if syscall.Kill(pid, 0) == nil && !strings.Contains(fileText(fmt.Sprintf("/proc/%d/stat", pid)), ") Z ") {
			return fmt.Errorf("the process %d still runs", pid)
		}
		return nil
	})
}

func (p *node) detach(args ...string) (id string) {
	p.t.Helper()
	return strings.TrimSpace(p.cli(append([]string{"task", "run", "--detach", "--timeout", "1m"}, args...)...).ok())
}

func (p *node) awaitTask(id string, wanted func(client.Task) bool) (task client.Task) {
	p.t.Helper()
	eventually(p.t, func(ctx context.Context) error {
		tasks, err := p.Client.Tasks(ctx, id)
		if err != nil {
			return err
		}
		if task = tasks[0]; !wanted(task) {
			return fmt.Errorf("the task is %+v", task)
		}
		return nil
	})
	return task
}

func runningOn(count int) func(client.Task) bool {
	return func(t client.Task) bool { return t.State == client.TaskRunning && len(t.Workers) == count }
}

func movedFrom(worker string) func(client.Task) bool {
	return func(t client.Task) bool { return runningOn(1)(t) && t.Workers[0] != worker }
}

type taskReport struct {
	client.Task
	Stdout string `json:"stdout"`
}

func TestTaskCommands(t *testing.T) {
	t.Parallel()
	w := startWorkshop(t, 2)
	p, q := w.peers[0], w.peers[1]
	run := func(args ...string) result { return p.cli(append([]string{"task", "run"}, args...)...) }

	run("greet", "--where", `peer_name == "p2"`, "--", "$HOME; `id`", "-n", "é").prints("hello $HOME; `id` -n é\n")
	if r := run("sh", "--", `printf '\0\377'$COLOUR; echo oh >&2; exit 7`); r.code != 7 || r.stdout != "\x00\xffred" || r.stderr != "oh\n" {
		t.Errorf("output and exit code did not come back as they were: %v", r)
	}
	if out := run("sh", "--", "seq 500000").ok(); len(out) != 3388895 || !strings.HasSuffix(out, "\n500000\n") {
		t.Errorf("an output of several pages came back with %d bytes", len(out))
	}
	if r := run("sh", "--", "yes"); r.code != 1 || len(r.stdout) != api.MaxTaskOutputBytes || !strings.Contains(r.stderr, "8 MiB") {
		t.Errorf("a flood ended with %d bytes and %v", len(r.stdout), r)
	}
	run("slow").fails(1, "limit of 200ms")
	run("absent").fails(1, "cannot be started")

	run("/bin/echo").fails(3, "no live peer lists")
	run("greet", "--where", `labels.gpu == "yes"`).fails(3, "matches")
	run("greet", "--where", "labels.").fails(2)
	run("greet", "--threads", "65").fails(2, "64")
	run("greet", "--all", "--threads", "2").fails(2, "--all")
	run("greet", "--", strings.Repeat("x", api.MaxTaskArgsBytes+1)).fails(2, "64 KiB")
	run("greet", "--each", w.write("empty", "\r\n")).fails(2, "empty")
	run("greet", "--each", w.write("latin1", "caf\xe9\n")).fails(2, "line 1", "UTF-8")
	run("no.op", "--object", "x").fails(2, "no.op")
	for _, verb := range []string{"status", "logs", "cancel"} {
		p.cli("task", verb, "aaaaaaaaaaaaaaaa").fails(3, "no task")
		p.cli("task", verb, "").fails(2, "empty")
	}
	p.cli("task", "checkpoint", "1").fails(2, "PEER_TASK_RUN")

	first := run("sh", "--id", "once", "--", "echo $$ $PEER_NAME").ok()
	q.cli("task", "run", "sh", "--id", "once", "--", "echo $$ $PEER_NAME").prints(first)
	run("greet", "--id", "once").fails(2, "different task")

	run("counter.add", "--object", "hits", "--threads", "2", "--", "5").prints("5\n")
	run("counter.add", "--object", "hits", "--", "x").fails(2)
	q.cli("get", "hits").prints("5")

	lines := slices.Sorted(strings.Lines(run("sh", "--all", "--", "printf $PEER_NAME").ok()))
	if !slices.Equal(lines, []string{"p1: p1\n", "p2: p2\n"}) {
		t.Errorf("--all printed %q", lines)
	}
	r := p.pipe([]byte("\uFEFFecho 1\r\n\r\nexit 3\r\necho 'a  b'"), "task", "run", "sh", "--each", "-")
	if r.code != 1 || r.stdout != "1\na  b\n" || !strings.Contains(r.stderr, "code 3") || !strings.Contains(r.stderr, "3 of 3 tasks have ended") {
		t.Errorf("--each gave %v", r)
	}
	if objects := decode[[]any](p.cli("list", "--json")); len(objects) != 1 {
		t.Errorf("tasks show among the users' objects: %v", objects)
	}

	w.write("peer.yaml", "tasks: {new: {command: [/bin/echo, reloaded]}}")
	q.must(func(context.Context) error { return q.Signal(syscall.SIGHUP) })
	eventually(t, func(context.Context) error { return run("new").err() })
	run("greet", "--where", `peer_name == "p2"`).fails(3)
}

func TestTasksKeepToSlotsAndCanBeCancelled(t *testing.T) {
	t.Parallel()
	w := startWorkshop(t, 2)
	p, q := w.peers[0], w.peers[1]

	batch := p.detach("job", "--each", w.write("jobs", "a\nb\nc\nd\ne\n"))
	var pids []int
	load := map[string]int{}
	for i, job := range []string{"a", "b", "c", "d"} {
		worker := q.awaitTask(fmt.Sprint(batch, "-", i+1), runningOn(1)).Workers[0]
		pids, load[worker] = append(pids, w.awaitProcess(job, worker)), load[worker]+1
	}
	if last := decode[client.Task](q.cli("task", "status", batch+"-5", "--json")); last.State != client.TaskWaiting || load["p1"] != 2 {
		t.Fatalf("with two slots each, the load is %v and the fifth task %+v", load, last)
	}
	if out := q.cli("task", "logs", batch+"-1").ok(); !strings.HasSuffix(out, " begins at 0\n") {
		t.Errorf("a running task's output is %q", out)
	}
	q.cli("task", "logs", batch).fails(2, "is a batch")
	q.cli("task", "run", "greet", "--timeout", "3s").fails(1, "cancelled")

	q.cli("task", "cancel", batch+"-1").prints("Cancelled 1 task.\n")
	w.awaitExit(pids[0])
	q.awaitTask(batch+"-5", runningOn(1))
	p.cli("task", "cancel", batch).prints("Cancelled 4 tasks.\n")
	for _, pid := range pids {
		w.awaitExit(pid)
	}
	tasks := decode[[]client.Task](q.cli("task", "list", "--json"))
	if len(tasks) != 6 || slices.ContainsFunc(tasks, func(t client.Task) bool { return t.State != client.TaskCancelled }) {
		t.Errorf("the list is %+v", tasks)
	}

	// A large batch is stored and cancelled in parts, here through another peer.
	batch = p.detach("job", "--each", w.write("jobs", strings.Repeat("f\n", 700)))
	q.cli("task", "cancel", batch+"-1").fails(3, "no task") // and not those from 100 to 199
	q.cli("task", "cancel", batch, "--timeout", "1m").ok()
	tasks = decode[[]client.Task](q.cli("task", "status", batch, "--json", "--timeout", "1m"))
	if len(tasks) != 700 || slices.ContainsFunc(tasks, func(t client.Task) bool { return t.State != client.TaskCancelled }) {
		t.Errorf("of 700 tasks %d are listed, or not all are cancelled", len(tasks))
	}

	// Of two copies, the first to end counts, and the other is stopped.
	script := fmt.Sprintf(`cd %q; echo $PEER_NAME; echo $$ > copy.$PEER_NAME
		[ $PEER_NAME = p1 ] && exec sleep 100
		for _ in $(seq 600); do [ -s copy.p1 ] && break; sleep 0.1; done`, w.dir)
	report := decode[taskReport](p.cli("task", "run", "sh", "--threads", "2", "--json", "--", script))
	if report.Stdout != "p2\n" || report.Runs != 2 || !slices.Equal(report.Workers, []string{"p2"}) {
		t.Errorf("two copies gave %+v", report)
	}
	w.awaitExit(w.awaitProcess("copy", "p1"))
}

func TestTaskResumesWhenItsWorkerAndSubmitterDie(t *testing.T) {
	t.Parallel()
	w := startWorkshop(t, 5)
	observer, submitter, worker := w.peers[0], w.peers[3], w.peers[4]

	// The first run can only be on p5, because the others have no slot free.
	busy := observer.detach("job", "--where", `peer_name == "p2"`, "--each", w.write("jobs", "x\nx\n"))
	observer.awaitTask(busy+"-1", runningOn(1))
	observer.awaitTask(busy+"-2", runningOn(1))
	where := `peer_name in ["p2", "p5"]`
	id := submitter.detach("job", "--where", where, "--id", "long", "--", "long")
	pinned := observer.detach("job", "--all", "--where", `peer_name == "p5"`, "--", "pinned")
	pid := w.awaitProcess("long", "p5")
	w.awaitProcess("pinned", "p5")
	observer.cli("task", "cancel", busy).ok()

	submitter.Kill()
	worker.Kill()
	killed := time.Now()
	observer.awaitTask(id, movedFrom("p5"))
	t.Log("the task moved in", time.Since(killed))
	w.awaitExit(pid)
	if task := observer.awaitTask(pinned, func(t client.Task) bool { return t.State == client.TaskFailed }); !strings.Contains(task.Error, "died") {
		t.Errorf("a task for the dead peer alone is %+v", task)
	}
	w.write("long", "")
	observer.cli("task", "run", "job", "--where", where, "--id", "long", "--", "long").prints("p2 begins at 3\n")

	// A worker that was only frozen is stopped when it wakes, and commits nothing.
	id = observer.detach("job", "--where", `peer_name != "p1"`, "--", "frozen")
	sleeper := w.named(observer.awaitTask(id, runningOn(1)).Workers[0])
	pid = w.awaitProcess("frozen", sleeper.Name)
	sleeper.freeze()
	heir := observer.awaitTask(id, movedFrom(sleeper.Name)).Workers[0]
	sleeper.thaw()
	w.awaitExit(pid)
	w.write("frozen", "")
	observer.awaitTask(id, func(t client.Task) bool { return t.State == client.TaskSucceeded })
	sleeper.cli("task", "logs", id, "--follow").prints(heir + " begins at 3\n")
}

func TestTaskOutlivesTheRestartOfEveryPeer(t *testing.T) {
	t.Parallel()
	w := startWorkshop(t, 1)
	p := w.peers[0]
	waited := make(chan result, 1)
	go func() { waited <- p.cli("task", "run", "job", "--id", "solo", "--follow", "--", "solo") }()
	pid := w.awaitProcess("solo", "p1")
	p.stop()
	w.awaitExit(pid)
	if r := <-waited; r.code != 6 || r.stdout != "p1 begins at 0\n" || !strings.Contains(r.stderr, "--id solo") {
		t.Errorf("the command that lost its peer gave %v", r)
	}
	w.write("solo", "")
	p.start("--config", w.config)
	p.cli("task", "run", "job", "--id", "solo", "--", "solo").prints("p1 begins at 3\n")
}

func TestTaskResumesAWebAssemblyJob(t *testing.T) {
	t.Parallel()
	w := startWorkshop(t, 3)
	w.addPlugin(guestModule(t), "--max-time", "5m")
	p := w.peers[0]
	args := []string{"test.steps", "--object", "steps", "--where", `peer_name != "p1"`, "--id", "job", "--", "6"}
	id := p.detach(args...)
	eventually(t, func(ctx context.Context) error {
		for piece, err := range p.Client.TaskOutput(ctx, id, client.Wait()) {
			if err != nil || strings.Contains(string(piece.Stderr), "stalled") {
				return err
			}
		}
		return fmt.Errorf("the job did not stall: %v", p.cli("task", "status", id))
	})
	w.named(p.awaitTask(id, runningOn(1)).Workers[0]).Kill()
	if out := p.cli(append([]string{"task", "run"}, args...)...).ok(); !strings.Contains(out, "began at 3") {
		t.Errorf("the job says %q", out)
	}
}

// The only replica is also the worker, so the submitter loses both at once.
func TestTaskOutlastsASubmitterThatWasAway(t *testing.T) {
	t.Parallel()
	w := startWorkshop(t, 2)
	worker, submitter := w.peers[0], w.peers[1]
	for name, away := range map[string]func(id string){
		"cut-off": func(id string) {
			worker.freeze()
			defer worker.thaw()
			submitter.awaitState(worker, client.Dead)
			submitter.cli("task", "status", id, "--timeout", "6s").fails(5)
		},
		"frozen": func(string) {
			submitter.freeze()
			defer submitter.thaw()
			time.Sleep(11 * time.Second) // longer than a worker may be silent
		},
	} {
		id := submitter.detach("job", "--where", `peer_name == "p1"`, "--", name)
		w.awaitProcess(name, "p1")
		away(id)
		eventually(t, w.whole)
		submitter.cli("task", "run", "greet", "--where", `peer_name == "p1"`, "--timeout", "1m").ok()
		w.write(name, "")
		if task := worker.awaitTask(id, func(t client.Task) bool { return t.State == client.TaskSucceeded }); task.Runs != 1 {
			t.Errorf("%s: a healthy run was struck off: %+v", name, task)
		}
	}
}

func TestTaskMovesOnFromAWorkerThatCannotWriteItsCheckpoint(t *testing.T) {
	t.Parallel()
	w := startWorkshop(t, 3)
	p, sound, broken := w.peers[0], w.peers[1], w.peers[2]
	id := p.detach("job", "--where", `peer_name != "p1"`, "--", "moving")
	if p.awaitTask(id, runningOn(1)).Workers[0] != sound.Name {
		sound, broken = broken, sound
	}
	w.awaitProcess("moving", sound.Name)
	if err := os.WriteFile(filepath.Join(broken.Dir, "checkpoints"), nil, 0o600); err != nil { // in the directory's place
		t.Fatal(err)
	}
	sound.stop()
	eventually(t, func(context.Context) error {
		if !strings.Contains(broken.Log(), "gave up a run") {
			return fmt.Errorf("%s has not given the task up", broken.Name)
		}
		return nil
	})
	w.write("moving", "")
	sound.start("--config", w.config)
	p.awaitTask(id, func(t client.Task) bool { return t.State == client.TaskSucceeded })
	p.cli("task", "logs", id).prints(sound.Name + " begins at 3\n")
}
