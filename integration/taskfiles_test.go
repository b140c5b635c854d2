package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/kith/api/client"
)

func (w workshop) expectFiles(dir string, names ...string) {
	w.t.Helper()
	if got := namesIn(filepath.Join(w.dir, dir)); !slices.Equal(got, names) {
		w.t.Errorf("%s holds %q, want %q", dir, got, names)
	}
}

func (w workshop) expectText(path, want string) {
	w.t.Helper()
	if got := fileText(filepath.Join(w.dir, path)); got != want {
		w.t.Errorf("%s holds the %d bytes %.40q, want %.40q", path, len(got), got, want)
	}
}

func TestTaskFilesAndRetries(t *testing.T) {
	t.Parallel()
	w := startWorkshop(t, 2)
	for _, check := range []func(workshop){checkTaskFiles, checkBadTaskFiles, checkRetries, checkRetryOfABatch, checkTaskFilesInABackup} {
		check(w)
	}
}

func (w workshop) path(name string) string { return filepath.Join(w.dir, name) }

func (p *node) shell(script string, flags ...string) result {
	return p.cli(slices.Concat([]string{"task", "run", "sh"}, flags, []string{"--", script})...)
}

func checkTaskFiles(w workshop) {
	p, q := w.peers[0], w.peers[1]
	tool := w.write("tool", "#!/bin/sh\necho it runs")
	noErrors(w.t, os.Chmod(tool, 0o700))
	// What one run does to its inputs, the next does not see.
	for range 2 {
		p.shell(`cd "$PEER_INPUT" && ./tool && cp tool "$PEER_OUTPUT" && : > tool && chmod 500 . "$PEER_OUTPUT"`,
			"--input", tool, "--output", w.path("new/out"), "--where", `peer_name == "p2"`).prints("it runs\n")
	}
	if info, err := os.Stat(w.path("new/out/tool")); err != nil || info.Mode()&0o100 == 0 {
		w.t.Errorf("the program came back as %v, %v", info, err)
	}

	id := p.detach("sh", "--", `echo later > "$PEER_OUTPUT/note"`)
	q.cli("task", "fetch", id, "--output", w.path("new/out")).prints("")
	w.expectFiles("new/out", "note", "tool")
	w.expectText("new/out/note", "later\n")

	p.shell(`[ $PEER_NAME = p1 ] || : > "$PEER_OUTPUT/second"`, "--all", "--output", w.path("all")).ok()
	w.expectFiles("all", "p1", "p2")
	w.expectFiles("all/p1")
	w.expectFiles("all/p2", "second")

	w.write("all/p1/notes", "mine")
	again := p.shell(`: > "$PEER_OUTPUT/second"`, "--all", "--output", w.path("all"))
	again.ok()
	w.expectFiles("all/p1", "second")
	kept, _ := filepath.Glob(w.path("all/.replaced/*/*"))
	if len(kept) != 1 || fileText(kept[0]) != "mine" || !strings.Contains(again.stderr, ".replaced") {
		w.t.Errorf("%q are kept, and the command said %q", kept, again.stderr)
	}
}

func checkBadTaskFiles(w workshop) {
	p, out := w.peers[0], "--output="+w.path("none")
	noErrors(w.t, os.Mkdir(w.path("linked"), 0o700))
	noErrors(w.t, os.Symlink("../tool", w.path("linked/tool")))
	p.shell("true", "--input", w.path("linked")).fails(2, `"tool"`, "outside")
	p.shell("true", "--input", w.path("tool"), "--input", w.path("linked/tool")).fails(2, "same name")
	p.shell("true", "--input", w.path("absent")).fails(2, "absent")
	p.cli("task", "run", "typo", "--input", w.write("unsent", "")).fails(3, "no live peer lists")
	p.shell("true", "--input", "").fails(2, "empty")
	p.shell("true", "--output", w.path("tool/x")).fails(2, "--output")
	p.shell("true", "--retries", "101").fails(2, "100")
	p.shell("true", "--retries", "-1").fails(2, "100")
	p.cli("task", "run", "counter.add", "--object", "n", "--retries", "1").fails(2, "--object")

	p.shell(`: > "$PEER_OUTPUT/half"; exit 4`, out).fails(4)
	p.shell(`rmdir "$PEER_OUTPUT"; ln -s "$PEER_INPUT" "$PEER_OUTPUT"`, out).fails(1, "no longer a directory")
	r := p.shell(`echo dear > "$PEER_OUTPUT/model"; ln -s ../input "$PEER_OUTPUT/up"`, out)
	r.fails(1, "outside", "stays for a day")
	if kept, _ := filepath.Glob(w.path("p?/task-files/undelivered/*/output/model")); len(kept) != 1 || !strings.Contains(r.stderr, filepath.Dir(kept[0])) {
		w.t.Errorf("the result that could not be sent is in %v: %v", kept, r)
	}
	if _, err := os.Lstat(w.path("none")); err == nil {
		w.t.Error("a task that failed has left a result")
	}
}

func checkRetries(w workshop) {
	p, count := w.peers[0], w.path("count")
	flaky := fmt.Sprintf(`echo >> %q; n=$(($(wc -l < %[1]q))); : > "$PEER_OUTPUT/$n"; seq 20; printf 'try %%d\033[2J\n' $n; [ $n = 3 ]`, count)
	task := decode[taskReport](p.shell(flaky, "--retries", "5", "--output", w.path("third"), "--json"))
	w.expectFiles("third", "3")
	tries := task.Attempts
	if len(tries) != 3 || strings.Count(task.Stdout, "try") != 1 || tries[2].Outcome != "succeeded" {
		w.t.Fatalf("the task is %+v", task)
	}
	for i, try := range tries[:2] {
		if try.Outcome != "failed" || try.ExitCode != 1 || strings.Count(try.LastLines, "\n") != 10 || !strings.Contains(try.LastLines, fmt.Sprint("20\ntry ", i+1)) {
			w.t.Errorf("attempt %d is %+v", i+1, try)
		}
		if pause := tries[i+1].Started.Sub(try.Ended); pause < time.Second<<i {
			w.t.Errorf("the pause after attempt %d was %v", i+1, pause)
		}
	}
	if tries[0].Worker == tries[1].Worker {
		w.t.Errorf("the retry stayed on %s", tries[0].Worker)
	}
	status := p.cli("task", "status", task.ID).ok()
	if !strings.Contains(status, "Attempt 2 on "+tries[1].Worker) || !strings.Contains(status, "failed with exit code 1") || !strings.Contains(status, `try 2\x1b[2J`) {
		w.t.Errorf("the status is\n%s", status)
	}
}

func checkRetryOfABatch(w workshop) {
	p, q := w.peers[0], w.peers[1]
	for _, line := range []string{"good", "bad one"} {
		w.write(line, line)
	}
	script := fmt.Sprintf(`echo "$0" >> %q; cp "$PEER_INPUT/$0" "$PEER_OUTPUT"; [ "$0" = good ] || [ -e %q ] || exit 7; echo "$0"`, w.path("ran"), w.path("mended"))
	r := p.shell(script, "--each", w.write("lines", "good\n\nbad one\n"), "--input", w.path("{}"), "--retries", "1", "--output", w.path("batch"))
	_, summary, _ := strings.Cut(r.stderr, "1 of 2 tasks did not succeed:\n  2: 'bad one' (exit code 7)\n")
	_, id, _ := strings.Cut(summary, "peer task retry ")
	if r.code != 1 || len(id) < 16 {
		w.t.Fatalf("the batch ended with %v", r)
	}
	id = id[:16]
	w.expectFiles("batch", "1")

	noErrors(w.t, os.Remove(w.path("bad one")))
	w.write("mended", "")
	w.write("ran", "")
	q.cli("task", "retry", id, "--output", w.path("batch")).prints("bad one\n")
	w.expectText("ran", "bad one\n")
	w.expectText("batch/2/bad one", "bad one")
	if tasks := decode[[]client.Task](p.cli("task", "status", id, "--json")); len(tasks[0].Attempts) != 1 || len(tasks[1].Attempts) != 3 {
		w.t.Errorf("the tasks are %+v", tasks)
	}
	q.cli("task", "retry", id, "--json").prints("[]\n")
	q.cli("task", "retry", "aaaaaaaaaaaaaaaa").fails(3, "no task")

	id = p.detach("job", "--each", w.write("lines", "again\n"))
	p.cli("task", "cancel", id).ok()
	w.write("again", "")
	q.cli("task", "retry", id).prints("")
	if out := q.cli("task", "retry", id, "--cancelled").ok(); !strings.Contains(out, "begins at 0") {
		w.t.Errorf("the cancelled task printed %q", out)
	}
}

// checkTaskFilesInABackup restores onto peers that have lost their fragments.
func checkTaskFilesInABackup(w workshop) {
	p, large := w.peers[0], randomText(1<<20+1)
	script := fmt.Sprintf(`cp "$PEER_INPUT/large" "$PEER_OUTPUT"; [ $0 = now ] || [ -e %q ]`, w.path("restored"))
	id := p.detach("sh", "--each", w.write("lines", "now\nlater\n"), "--input", w.write("large", large), "--", script)
	p.cli("task", "fetch", id, "--output", w.path("before")).fails(1, "2: later")
	p.cli("backup", w.path("main.kith")).ok()

	w.write("restored", "")
	for _, peer := range w.peers {
		peer.stop()
		noErrors(w.t, os.RemoveAll(filepath.Join(peer.Dir, "fragments")))
	}
	for _, peer := range w.peers {
		peer.start("--config", w.config)
	}
	eventually(w.t, w.whole)
	p.cli("restore", w.path("main.kith"), "--force", "--timeout=50s").ok()
	p.cli("task", "retry", id, "--detach").prints(id + "\n")
	p.cli("task", "fetch", id, "--output", w.path("after")).ok()
	w.expectText("after/1/large", large)
	w.expectText("after/2/large", large)
}
