//go:build unix

package external

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/child"
)

// cluster lets a test play the scheduler, behind testdata/mock.
type cluster struct {
	t           *testing.T
	dir, shared string
	cfg         Config
	runner      *Runner

	mu      sync.Mutex
	streams [2]bytes.Buffer
	reports []string
}

func newCluster(t *testing.T, kind string) *cluster {
	c := &cluster{t: t, dir: t.TempDir(), shared: filepath.Join(t.TempDir(), "it's shared")}
	program, _ := filepath.Abs("testdata/mock")
	for _, name := range []string{"sbatch", "squeue", "scancel", "kubectl"} {
		c.must(os.Symlink(program, filepath.Join(c.dir, name)))
	}
	c.must(os.Mkdir(c.shared, 0o700))
	c.cfg = Config{Kind: kind, SharedDir: c.shared, BinDir: c.dir, Options: []string{"--partition=gpu"}}
	if kind == "kubernetes" {
		c.cfg = Config{Kind: kind, SharedDir: c.shared, Claim: "lab", Image: "busybox", Kubectl: []string{filepath.Join(c.dir, "kubectl")}}
	}
	c.must(c.cfg.Validate())
	c.start()
	return c
}

func (c *cluster) start() {
	runner := Start(filepath.Join(c.dir, "jobs"), slog.New(slog.DiscardHandler))
	c.runner = runner
	c.t.Cleanup(func() { _ = runner.Close() })
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) on(verb, script string) {
	path := filepath.Join(c.dir, verb+".do")
	c.must(errors.Join(os.WriteFile(path+".new", []byte(script), 0o600), os.Rename(path+".new", path)))
}

func (c *cluster) answer(verb, text string) { c.on(verb, "printf %s"+quote(text)) }

func (c *cluster) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(c.dir, name))
	return string(text)
}

func (c *cluster) await(what string, holds func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatal("waited in vain for", what)
		}
	}
}

func (c *cluster) awaitReport(part string) {
	c.t.Helper()
	c.await(part, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return slices.ContainsFunc(c.reports, func(r string) bool { return strings.Contains(r, part) })
	})
}

func (c *cluster) output(stream int) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.streams[stream].String()
}

func (c *cluster) run(ctx context.Context, job Job) (wait func() error) {
	writer := func(stream int) writerFunc {
		return func(data []byte) (int, error) {
			c.mu.Lock()
			defer c.mu.Unlock()
			return c.streams[stream].Write(data)
		}
	}
	job.Stdout, job.Stderr = writer(stdout), writer(stderr)
	job.Report = func(state string) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.reports = append(c.reports, state)
	}
	done := make(chan error, 1)
	go func() { done <- c.runner.Run(ctx, c.cfg, job) }()
	return func() error { return <-done }
}

// jobDir is that of the only job.
func (c *cluster) jobDir() string {
	entries, err := os.ReadDir(c.shared)
	c.must(err)
	return filepath.Join(c.shared, entries[0].Name())
}

func (c *cluster) isClean() bool {
	shared, _ := os.ReadDir(c.shared)
	noted, _ := os.ReadDir(filepath.Join(c.dir, "jobs"))
	return len(shared)+len(noted) == 0
}

// outcome names the kind of Run's error.
func outcome(err error) string {
	exit, exited := errors.AsType[*child.ExitError](err)
	switch {
	case err == nil:
		return "success"
	case exited:
		return fmt.Sprint("exit ", exit.Code)
	case errors.Is(err, child.ErrLimit):
		return "limit"
	case errors.Is(err, api.ErrUnavailable):
		return "lost"
	}
	return "failure"
}

func (s status) outcome() string {
	switch {
	case s.ended:
		return outcome(s.failure)
	case s.started:
		return "running"
	}
	return "pending"
}

func TestAJobOfSlurm(t *testing.T) {
	t.Parallel()
	c, input, output := newCluster(t, "slurm"), t.TempDir(), t.TempDir()
	c.must(os.WriteFile(filepath.Join(input, "data"), []byte("in"), 0o700))
	const argument = "it's $HOME `id`\r\n#PBS -q other\n"
	c.answer("squeue", "7 PENDING 0 Resources\n")
	wait := c.run(t.Context(), Job{
		Command: []string{"/bin/sh", "-c", `printf %s "$0"; echo "$COLOUR" >&2; [ -x "$PEER_INPUT/data" ] && cp "$PEER_INPUT/data" "$PEER_OUTPUT/copy"`, argument},
		Env:     []string{"COLOUR=r e d"}, Input: input, Output: output, Timeout: 59*time.Minute + time.Second, MaxMemory: 5 << 20,
	})
	c.awaitReport("Slurm job 7: pending (Resources)")
	if args := c.read("sbatch.args"); !strings.Contains(args, "--open-mode=append") || !strings.HasPrefix(args, "--time=60 --mem=5M --partition=gpu --job-name=kith-") || strings.Contains(args+c.read("sbatch.in"), "PBS") {
		t.Errorf("sbatch got %s and %s", args, c.read("sbatch.in"))
	}
	node := exec.Command("/bin/sh", "-c", `exec /bin/sh "$0" >>stdout 2>>stderr`, filepath.Join(c.dir, "sbatch.in"))
	node.Dir = c.jobDir()
	c.must(node.Run())

	c.answer("squeue", "7 RUNNING 0 None\n")
	c.await("output while it runs", func() bool { return c.output(stderr) == "r e d\n" })
	c.on("squeue", "echo Unable to contact slurm controller >&2; exit 1")
	c.awaitReport("Unable to contact")
	c.answer("squeue", "7 COMPLETED 0 None\n")
	c.must(wait())
	if result, _ := os.ReadFile(filepath.Join(output, "copy")); string(result) != "in" || c.output(stdout) != argument || !c.isClean() {
		t.Errorf("it left %q and printed %q; clean: %v", result, c.output(stdout), c.isClean())
	}
}

func TestAProgramsPathMayHaveAnEqualsSign(t *testing.T) {
	t.Parallel()
	c, program := newCluster(t, "slurm"), filepath.Join(t.TempDir(), "lr=0.1")
	c.must(os.Symlink("/bin/sh", program))
	c.on("sbatch", "cd"+quote(c.shared)+"/kith-* && /bin/sh run >>stdout")
	c.answer("squeue", "7 COMPLETED 0 None")
	c.must(c.run(t.Context(), Job{Command: []string{program, "-c", "printf listed"}})())
	if c.output(stdout) != "listed" {
		t.Errorf("it printed %q", c.output(stdout))
	}
}

func TestResultsThatCannotBeCollectedAreKept(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "slurm")
	c.on("sbatch", "cd"+quote(c.shared)+"/kith-* && printf weights >output/model && mkfifo output/pipe")
	c.answer("squeue", "7 COMPLETED 0 None")
	err := c.run(t.Context(), Job{Output: t.TempDir()})()
	kept, _ := filepath.Glob(filepath.Join(c.shared, "*", "output", "model"))
	if outcome(err) != "failure" || len(kept) != 1 || !strings.Contains(err.Error(), filepath.Dir(kept[0])) {
		t.Errorf("got %v, and %q is left", err, kept)
	}
}

func TestEndsOfAJob(t *testing.T) {
	t.Parallel()
	const running = "echo 7 RUNNING 0 None"
	for name, want := range map[string]struct {
		sbatch, squeue string
		job            Job
		outcome, text  string
	}{
		"refused":     {sbatch: "echo invalid partition >&2; exit 1", outcome: "failure", text: "invalid partition"},
		"down":        {sbatch: "echo Unable to contact >&2; exit 1", squeue: "exit 1", outcome: "lost", text: "Unable to contact"},
		"answer lost": {sbatch: "exit 1", squeue: "echo 7 FAILED 768 NonZeroExitCode", outcome: "exit 3"},
		"slow":        {squeue: running, job: Job{Timeout: time.Millisecond}, outcome: "limit", text: "longer than"},
		"talkative":   {sbatch: `for a; do case $a in --output=*) seq 1000 >> "${a#*=}";; esac; done`, squeue: running, job: Job{MaxOutput: 10}, outcome: "limit", text: "of output"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, "slurm")
			c.on("sbatch", want.sbatch)
			c.on("squeue", want.squeue)
			err := c.run(t.Context(), want.job)()
			if outcome(err) != want.outcome || !strings.Contains(err.Error(), want.text) || c.read("scancel.args") == "" || !c.isClean() || len(c.output(stdout)) > 10 {
				t.Errorf("got %s: %v; clean: %v", outcome(err), err, c.isClean())
			}
		})
	}
	c := newCluster(t, "slurm")
	c.cfg.BinDir = t.TempDir()
	if err := c.run(t.Context(), Job{})(); outcome(err) != "failure" || !strings.Contains(err.Error(), "sbatch") || !c.isClean() {
		t.Errorf("without sbatch: %v", err)
	}
}

func TestAJobThatCannotBeCancelledIsAtTheNextStart(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "slurm")
	c.answer("squeue", "7 RUNNING 0 None")
	c.on("scancel", "exit 1")
	ctx, cancel := context.WithCancel(t.Context())
	wait := c.run(ctx, Job{})
	c.awaitReport("running")
	name := filepath.Base(c.jobDir())
	cancel()
	if err := errors.Join(wait(), c.runner.Close()); !errors.Is(err, context.Canceled) || c.isClean() {
		t.Fatalf("got %v; clean: %v", err, c.isClean())
	}
	c.on("scancel", `echo "$@" > cancelled`)
	c.start()
	c.await("the job's removal", c.isClean)
	if !strings.Contains(c.read("cancelled"), "--name="+name) {
		t.Errorf("scancel got %q", c.read("cancelled"))
	}
}

func TestStatesOfSlurm(t *testing.T) {
	for line, want := range map[string]string{
		"": "lost", "1 PENDING 0 Priority": "pending", "1 COMPLETING 0 None": "running", "1 SUSPENDED 0 None": "running", "1 COMPLETED 0:0 None": "success",
		"1 FAILED 768 NonZeroExitCode": "exit 3", "1 FAILED 3:0 NonZeroExitCode": "exit 3", "1 FAILED 9 JobLaunchFailure": "exit 137", "1 FAILED 0:9 RaisedSignal": "exit 137",
		"1 FAILED 0 BadConstraints": "failure", "1 CANCELLED 15 None": "failure", "1 TIMEOUT 15 TimeLimit": "limit", "1 OUT_OF_MEMORY 253 OutOfMemory": "limit",
		"1 NODE_FAIL 0 NodeDown": "lost", "1 PREEMPTED 0 None": "lost",
	} {
		if got, err := parseSqueue("n", line); err != nil || got.outcome() != want {
			t.Errorf("%q: got %s, %v; want %s", line, got.outcome(), err, want)
		}
	}
	if _, err := parseSqueue("n", "Welcome to the cluster"); err == nil {
		t.Error("a greeting passed for a job")
	}
}

func withPod(pod string) string {
	return `{"kind": "List", "items": [{"kind": "Job"}, {"kind": "Pod", ` + pod + `}]}`
}

func inState(state string) string {
	return `"containerStatuses": [{"name": "task", "state": {` + state + `}}]`
}

func TestAJobOfKubernetes(t *testing.T) {
	t.Parallel()
	c, output := newCluster(t, "kubernetes"), t.TempDir()
	c.answer("get", withPod(`"status": {`+inState(`"running": {}`)+`}`))
	c.on("logs", printMark+"echo one; exit 1") // the connection breaks
	wait := c.run(t.Context(), Job{Command: []string{"echo", "$(SECRET)"}, Output: output, MaxMemory: 5 << 20})
	c.await("output while it runs", func() bool { return c.output(stdout) == "one\n" })
	manifest := c.read("create.in")
	for _, want := range []string{`"sh","echo","$$(SECRET)"]`, `"backoffLimit":0`, `"memory":"5Mi"`, `"claimName":"lab"`, `"automountServiceAccountToken":false`} {
		if !strings.Contains(manifest, want) {
			t.Errorf("the Job lacks %s: %s", want, manifest)
		}
	}
	name := filepath.Base(c.jobDir())
	c.must(os.WriteFile(filepath.Join(c.jobDir(), "output", "result"), []byte("out"), 0o600))
	c.on("logs", printMark+"echo one; printf two")
	c.answer("get", withPod(`"status": {`+inState(`"terminated": {"exitCode": 0}`)+`}`))
	c.must(wait())
	result, _ := os.ReadFile(filepath.Join(output, "result"))
	if string(result) != "out" || c.output(stdout) != "one\ntwo" || !strings.HasPrefix(c.read("delete.args"), "delete job "+name) || !c.isClean() {
		t.Errorf("it left %q and printed %q; kubectl %s", result, c.output(stdout), c.read("delete.args"))
	}
}

func TestResultsComeOnlyFromTheJobsDirectory(t *testing.T) {
	t.Parallel()
	c, elsewhere, output := newCluster(t, "kubernetes"), t.TempDir(), t.TempDir()
	c.must(os.WriteFile(filepath.Join(elsewhere, "private"), nil, 0o600))
	c.on("create", "cd"+quote(c.shared)+"/kith-* && rmdir output && ln -s"+quote(elsewhere)+" output")
	c.on("logs", printMark)
	c.answer("get", withPod(`"status": {`+inState(`"terminated": {"exitCode": 0}`)+`}`))
	err := c.run(t.Context(), Job{Output: output})()
	if copied, _ := os.ReadDir(output); outcome(err) != "failure" || len(copied) > 0 {
		t.Errorf("got %v and %v", err, copied)
	}

	c.cfg.SharedDir, c.cfg.Claim = "", ""
	if err := c.run(t.Context(), Job{Input: elsewhere})(); err == nil || !strings.Contains(err.Error(), "shared_dir and claim") {
		t.Errorf("inputs without a volume: %v", err)
	}
}

func TestStatesOfKubernetes(t *testing.T) {
	const disrupted = `"conditions": [{"type": "DisruptionTarget", "status": "True"}], `
	status := func(fields string) string { return withPod(`"status": {` + fields + `}`) }
	for answer, want := range map[string]string{
		`{"kind": "List", "items": []}`:                "failure",
		`{"kind": "List", "items": [{"kind": "Job"}]}`: "pending",
		`{"kind": "List", "items": [{"kind": "Job", "status": {"conditions": [{"type": "Failed", "status": "True"}]}}]}`: "lost",
		status(inState(`"waiting": {"reason": "ImagePullBackOff"}`)):                                                     "pending",
		status(inState(`"waiting": {"reason": "InvalidImageName"}`)):                                                     "failure",
		status(`"phase": "Failed", ` + inState(`"terminated": {"exitCode": 3}`)):                                         "exit 3",
		status(inState(`"terminated": {"exitCode": 137, "reason": "OOMKilled"}`)):                                        "limit",
		status(inState(`"terminated": {"exitCode": 128, "reason": "StartError"}`)):                                       "failure",
		status(`"phase": "Failed", "reason": "Evicted"`):                                                                 "lost",
		status(disrupted + inState(`"terminated": {"exitCode": 0}`)):                                                     "lost",
		status(disrupted + inState(`"running": {}`)):                                                                     "running",
		withPod(`"metadata": {"deletionTimestamp": "now"}, "status": {"phase": "Running"}`):                              "lost",
	} {
		if got, err := parseJob([]byte(answer)); err != nil || got.outcome() != want {
			t.Errorf("%s: got %s, %v; want %s", answer, got.outcome(), err, want)
		}
	}
}

func TestMistakesInTheListing(t *testing.T) {
	for want, cfg := range map[string]Config{
		"choose slurm":     {Image: "busybox"},
		"needs shared_dir": {Kind: "slurm"},
		"absolute":         {Kind: "slurm", SharedDir: "here"},
		"pattern":          {Kind: "slurm", SharedDir: "/%j"},
		"takes only":       {Kind: "slurm", SharedDir: "/s", Image: "busybox"},
		"--array":          {Kind: "slurm", SharedDir: "/s", Options: []string{"--array=1-9"}},
		"-M":               {Kind: "slurm", SharedDir: "/s", Options: []string{"-Mother"}},
		"--cluster ":       {Kind: "slurm", SharedDir: "/s", Options: []string{"--cluster=other"}},
		"needs the image":  {Kind: "kubernetes"},
		"go together":      {Kind: "kubernetes", Image: "busybox", Claim: "lab"},
	} {
		if err := cfg.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTheOperatorsFiltersHideNoJob(t *testing.T) {
	for _, name := range []string{"SQUEUE_PARTITION", "SCANCEL_STATE", "SBATCH_ARRAY_INX", "SBATCH_ACCOUNT"} {
		t.Setenv(name, "set")
	}
	c := newCluster(t, "slurm")
	c.on("squeue", "env")
	env, err := slurm{c.cfg}.ask(t.Context(), "", "squeue")
	c.must(err)
	passed := slices.DeleteFunc(strings.Fields(string(env)), func(entry string) bool { return !strings.HasSuffix(entry, "=set") })
	if !slices.Equal(passed, []string{"SBATCH_ACCOUNT=set"}) {
		t.Errorf("Slurm's commands got %q", passed)
	}
}
