//go:build unix

package external

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const (
	// printMark begins a script for `kubectl logs` with what the container's shell prints, if the Job has one.
	printMark = `grep -o 'The output of [^ ]* begins here.' create.in || :; `
	// countCalls sets $n.
	countCalls = `echo >>calls; n=$(($(wc -l <calls))); `
)

func (c *cluster) podRuns() { c.answer("get", withPod(`"status": {`+inState(`"running": {}`)+`}`)) }

func (c *cluster) podExits(code int) {
	c.answer("get", withPod(`"status": {`+inState(fmt.Sprintf(`"terminated": {"exitCode": %d}`, code))+`}`))
}

func TestAPodsOutputIsWholeOrSaidNotToBe(t *testing.T) {
	t.Parallel()
	const missing = "some of its output may be missing"
	for name, want := range map[string]struct {
		// live is served until "one" has been passed on, and last after that.
		live, last      string
		code            int
		outcome, output string
	}{
		"rotated before the first reading": {last: "echo nine", outcome: "failure", output: "nine\n"},
		"rotated after the last line":      {last: "true", outcome: "failure"},
		"rotated between two readings":     {live: printMark + "echo one", last: "echo eight; echo nine", outcome: "failure", output: "one\n"},
		"rotated to the same lines":        {live: printMark + "echo one", last: "echo one; echo one", outcome: "failure", output: "one\n"},
		"rotated, and the job fails":       {last: "echo nine", code: 3, outcome: "exit 3", output: "nine\n"},
		"another pod's":                    {live: printMark + "echo one", last: printMark + "echo uno; echo dos", outcome: "failure", output: "one\n"},
		"shorter":                          {live: printMark + "echo one", last: printMark, outcome: "failure", output: "one\n"},
		"the container is gone":            {last: "printf 'unable to retrieve container logs for containerd://1'", outcome: "failure"},
		"the kubelet cannot follow": {
			live: printMark + "echo one; printf 'failed to create fsnotify watcher: too many open files'",
			last: printMark + "echo one; printf two", outcome: "success", output: "one\ntwo",
		},
		"broken off with no error": {last: countCalls + printMark + "seq 3 | head -n $n", outcome: "success", output: "1\n2\n3\n"},
		"the shell warns":          {last: "echo no locale; " + printMark + "echo one", outcome: "success", output: "no locale\none\n"},
		"one long line":            {last: printMark + "printf %0100000d 0", outcome: "success", output: strings.Repeat("0", 100000)},
		"silent":                   {last: printMark, outcome: "success"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, "kubernetes")
			end := func() { c.on("logs", want.last); c.podExits(want.code) }
			c.on("logs", want.live)
			if c.podRuns(); want.live == "" {
				end()
			}
			wait := c.run(t.Context(), Job{})
			if want.live != "" {
				c.await("output while it runs", func() bool { return strings.HasPrefix(c.output(stdout), "one\n") })
				end()
			}
			err := wait()
			told := strings.Contains(fmt.Sprint(err, c.output(stderr)), missing)
			// What is served after a rotation may be passed on too.
			if got := c.output(stdout); outcome(err) != want.outcome || told != (err != nil) || !strings.HasPrefix(got, want.output) || err == nil && got != want.output {
				t.Errorf("got %s (%v) with %.100q and %q", outcome(err), err, got, c.output(stderr))
			}
			if kept, _ := filepath.Glob(filepath.Join(c.shared, "*", "output")); (len(kept) == 1) != (want.outcome == "failure") {
				t.Errorf("the results are in %q", kept)
			}
		})
	}
}

func TestOutputGoesOnAfterARotation(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "kubernetes")
	c.podRuns()
	c.on("logs", countCalls+`case $n$* in 1*) `+printMark+`echo a long first line;; 2*) echo eight;; 3*--tail=0) echo nine;; esac`)
	wait := c.run(t.Context(), Job{})
	c.await("a fourth reading", func() bool { return len(c.read("calls")) >= 4 })
	c.podExits(0)
	if err := wait(); outcome(err) != "failure" || c.output(stdout) != "a long first line\nnine\n" || !strings.Contains(c.output(stderr), "rotated") {
		t.Errorf("got %v with %q and %q", err, c.output(stdout), c.output(stderr))
	}
}

func TestAContainersCommandRunsAsListed(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "kubernetes")
	c.answer("get", `{"kind": "List", "items": [{"kind": "Job"}]}`)
	const argument = "it's $HOME $(id) $$"
	wait := c.run(t.Context(), Job{Command: []string{"/bin/sh", "-c", `echo oh >&2; printf %s "$0"`, argument}})
	c.awaitReport("pending")
	var job struct {
		Spec struct {
			Template struct {
				Spec struct{ Containers []struct{ Command []string } }
			}
		}
	}
	c.must(json.Unmarshal([]byte(c.read("create.in")), &job))
	command := job.Spec.Template.Spec.Containers[0].Command
	for i, word := range command {
		command[i] = strings.ReplaceAll(word, "$$", "$") // as the kubelet does
	}
	log, err := exec.Command(command[0], command[1:]...).Output()
	c.must(err)
	c.answer("logs", string(log))
	c.podExits(0)
	if err := wait(); err != nil || c.output(stdout) != "oh\n"+argument {
		t.Errorf("got %v with %q", err, c.output(stdout))
	}

	c.answer("get", `{"kind": "List", "items": []}`)
	if err := c.run(t.Context(), Job{Env: []string{"log.level=1"}})(); outcome(err) != "failure" || !strings.Contains(err.Error(), "log.level") {
		t.Errorf("with a variable that a shell drops: %v", err)
	}
}

func TestACompleteJobWhosePodIsGoneDoesNotRunAgain(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "kubernetes")
	c.answer("get", `{"kind": "List", "items": [{"kind": "Job", "status": {"conditions": [{"type": "Complete", "status": "True"}]}}]}`)
	if err := c.run(t.Context(), Job{})(); outcome(err) != "failure" || !strings.Contains(err.Error(), "results are kept") {
		t.Errorf("got %s: %v", outcome(err), err)
	}
}

func TestAJobOfSlurmThatEmptiesItsOutput(t *testing.T) {
	t.Parallel()
	for stream, want := range map[int]string{stdout: "failure", stderr: "success"} {
		for _, seen := range []bool{false, true} {
			c, name := newCluster(t, "slurm"), []string{"stdout", "stderr"}[stream]
			c.answer("squeue", "7 PENDING 0 None")
			wait := c.run(t.Context(), Job{})
			c.awaitReport("pending")
			path := filepath.Join(c.jobDir(), name)
			c.must(exec.Command("/bin/sh", "-c", `echo one >>"$0"`, path).Run())
			if seen {
				c.answer("squeue", "7 RUNNING 0 None")
				c.await("output while it runs", func() bool { return c.output(stream) == "one\n" })
			}
			c.must(os.WriteFile(path, []byte("two\n"), 0o600)) // as echo two >/dev/stdout
			c.answer("squeue", "7 COMPLETED 0 None")
			if err := wait(); outcome(err) != want || !strings.Contains(c.output(stderr), "emptied its "+name) || !strings.HasSuffix(c.output(stream), "two\n") {
				t.Errorf("%s: got %v with %q and %q", name, err, c.output(stdout), c.output(stderr))
			}
		}
	}
}
