package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"example.com/kith/api/client"
)

func startAlone(t *testing.T, config string) (p *node, path string) {
	p, path = newNetwork(t).add(), writeConfig(t, config)
	p.cli("init").ok()
	p.start("--config", path)
	return p, path
}

func reports(state string) func(client.Task) bool {
	return func(t client.Task) bool { return strings.Contains(t.External, state) }
}

func ended(t client.Task) bool { return !t.Ended.IsZero() }

// Its mock of Slurm runs a job within sbatch, and holds it in the queue while the file "full" exists.
func TestATaskThroughAMockOfSlurm(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	mock, err := filepath.Abs("../tasks/external/testdata/mock")
	noErrors(t, err)
	for program, script := range map[string]string{
		"sbatch":  `[ -e full ] && exit; for a; do case $a in --chdir=*) d=${a#*=};; esac; done; sh sbatch.in >>"$d/stdout" 2>>"$d/stderr"; echo $? >code`,
		"squeue":  `[ -e full ] && echo 7 PENDING 0 Resources || echo 7 FAILED "$(cat code):0" None`,
		"scancel": `echo "$@" >>cancelled`,
	} {
		noErrors(t, os.Symlink(mock, filepath.Join(dir, program)), os.WriteFile(filepath.Join(dir, program+".do"), []byte(script), 0o600))
	}
	p, config := startAlone(t, fmt.Sprintf("tasks:\n  sh: {command: [/bin/sh, -c], via: {kind: slurm, shared_dir: %q, bin_dir: %[1]q}}\n", dir))
	if r := p.cli("task", "run", "sh", "--", "echo $PEER_NAME; echo oh >&2; exit 7"); r.code != 7 || r.stdout != "p1\n" || r.stderr != "oh\n" {
		t.Errorf("output and exit code did not come back as they were: %v", r)
	}

	noErrors(t, os.WriteFile(filepath.Join(dir, "full"), nil, 0o600))
	id := p.detach("sh", "--", "true")
	p.awaitTask(id, reports("Slurm job 7: pending (Resources)"))
	job := func() string {
		return strings.Split(strings.SplitAfter(fileText(filepath.Join(dir, "sbatch.args")), "--job-name=")[1], " ")[0]
	}
	first := job()
	p.Kill()
	p.start("--config", config)
	awaitText(t, filepath.Join(dir, "cancelled"), first)
	eventually(t, func(context.Context) error {
		if args := fileText(filepath.Join(dir, "sbatch.args")); !strings.Contains(args, "--job-name=") || strings.Contains(args, first) {
			return fmt.Errorf("no second job follows: %s", args)
		}
		return nil
	})
	p.cli("task", "cancel", id).ok()
	awaitText(t, filepath.Join(dir, "cancelled"), job())
}

// inLab runs a program against the systems of scripts/connector-lab.
func inLab(t *testing.T, stdin string, command ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	var complaint strings.Builder
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &complaint
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v: %s", command, err, &complaint)
	}
	return strings.TrimSpace(string(out))
}

func awaitInLab(t *testing.T, want string, command ...string) {
	t.Helper()
	eventually(t, func(context.Context) error {
		if got := inLab(t, "", command...); got != want {
			return fmt.Errorf("%v prints %q, want %q", command, got, want)
		}
		return nil
	})
}

func needLab(t *testing.T) {
	if os.Getenv("KITH_LAB") == "" {
		t.Skip("run it under scripts/connector-lab")
	}
}

func TestTasksThroughSlurmAgainstRealSystems(t *testing.T) {
	needLab(t)
	p, config := startAlone(t, strings.ReplaceAll(`
tasks:
  sh: {command: [/bin/sh, -c], timeout: 10m, via: {kind: slurm, shared_dir: SHARED}}
  queued: {command: [/bin/true], via: {kind: slurm, shared_dir: SHARED, options: [--partition=closed]}}
  refused: {command: [/bin/true], via: {kind: slurm, shared_dir: SHARED, options: [--partition=none]}}
`, "SHARED", t.TempDir()))
	if r := p.cli("task", "run", "sh", "--", `echo "$SLURM_JOB_PARTITION $0"; echo oh >&2; exit 7`, "it's\r\n$HOME"); r.code != 7 || r.stdout != "batch it's\r\n$HOME\n" || r.stderr != "oh\n" {
		t.Errorf("output and exit code did not come back as they were: %v", r)
	}
	p.cli("task", "run", "sh", "--", "kill -9 $$").fails(137)
	p.cli("task", "run", "refused").fails(1, "nvalid partition")
	results := filepath.Join(t.TempDir(), "results")
	p.cli("task", "run", "sh", "--input", config, "--output", results, "--", `cp "$PEER_INPUT"/* "$PEER_OUTPUT/copy"`).ok()
	if got := fileText(filepath.Join(results, "copy")); got != fileText(config) {
		t.Errorf("the input came back as %q", got)
	}
	queued := p.detach("queued")
	p.awaitTask(queued, reports("pending (PartitionDown)"))
	p.cli("task", "cancel", queued).ok()
	awaitInLab(t, "", "squeue", "--noheader", "--partition=closed")

	jobOf := func(t client.Task) string { return strings.TrimSuffix(strings.Fields(t.External)[2], ":") }
	id := p.detach("sh", "--", "exec sleep 600")
	first := jobOf(p.awaitTask(id, reports("running")))
	p.Kill()
	p.start("--config", config)
	awaitInLab(t, "CANCELLED", "squeue", "--noheader", "--states=all", "--jobs="+first, "--format=%T")
	inLab(t, "", "scancel", jobOf(p.awaitTask(id, func(t client.Task) bool { return reports("running")(t) && jobOf(t) != first })))
	if task := p.awaitTask(id, ended); task.State != client.TaskFailed || !strings.Contains(task.Error, "cancelled there") {
		t.Errorf("after scancel: %+v", task)
	}
}

// The API server and the controllers are real. The test is the scheduler and the kubelet.
func TestTasksThroughKubernetesAgainstRealSystems(t *testing.T) {
	needLab(t)
	kubelet := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		pod := filepath.Base(filepath.Dir(r.URL.Path)) // of /containerLogs/NAMESPACE/POD/CONTAINER
		fmt.Fprintf(w, "The output of %s begins here.\nthe log\n", pod[:strings.LastIndex(pod, "-")])
	}))
	defer kubelet.Close()
	patch := func(kind, name, status string) {
		inLab(t, "", "kubectl", "patch", kind, name, "--subresource=status", "--type=merge", `--patch={"status": {`+status+`}}`)
	}
	patch("node", "big", fmt.Sprintf(`"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": %d}}`, kubelet.Listener.Addr().(*net.TCPAddr).Port))
	setState := func(pod, phase, state string) {
		patch("pod", pod, fmt.Sprintf(`"phase": %q, "containerStatuses": [{"name": "task", "image": "busybox", "imageID": "", "ready": false, "restartCount": 0, "state": {%s}}]`, phase, state))
	}
	p, _ := startAlone(t, fmt.Sprintf(`
tasks:
  echo:
    command: [echo]
    timeout: 10m
    via: {kind: kubernetes, kubectl: [kubectl, --user=worker], image: busybox, limits: {cpu: 1, nvidia.com/gpu: 1}, shared_dir: %q, claim: lab}
  refused: {command: [echo], via: {kind: kubernetes, kubectl: [kubectl, --user=worker], image: busybox, limits: {cpu: much}}}
`, t.TempDir()))
	start := func(id string) (pod string) {
		var pods struct {
			Items []struct{ Metadata struct{ Name string } }
		}
		eventually(t, func(context.Context) error {
			if err := json.Unmarshal([]byte(inLab(t, "", "kubectl", "get", "pods", "--field-selector=spec.nodeName=", "--output=json")), &pods); len(pods.Items) != 1 {
				return fmt.Errorf("the pods that wait are %v (%w)", pods.Items, err)
			}
			return nil
		})
		pod = pods.Items[0].Metadata.Name
		job := pod[:strings.LastIndex(pod, "-")]
		p.awaitTask(id, reports(job+": pending"))
		inLab(t, fmt.Sprintf(`{"apiVersion": "v1", "kind": "Binding", "metadata": {"name": %q}, "target": {"name": "big"}}`, pod), "kubectl", "create", "--validate=false", "--filename=-")
		setState(pod, "Running", `"running": {}`)
		p.awaitTask(id, reports(job+": running"))
		return pod
	}

	p.cli("task", "run", "refused").fails(1, "quantities must match")
	id := p.detach("echo")
	inLab(t, "", "kubectl", "delete", "pod", start(id), "--wait=false") // as when its node is drained
	setState(start(id), "Failed", `"terminated": {"exitCode": 7}`)
	if task := p.awaitTask(id, ended); task.ExitCode != 7 || task.Runs != 2 {
		t.Errorf("after a lost pod and one that exited with 7: %+v", task)
	}
	p.cli("task", "logs", id).prints("the log\n")
	id = p.detach("echo")
	setState(start(id), "Succeeded", `"terminated": {"exitCode": 0}`)
	p.awaitTask(id, func(t client.Task) bool { return t.State == client.TaskSucceeded })

	id = p.detach("echo")
	pod := start(id)
	p.cli("task", "cancel", id).ok()
	awaitInLab(t, "", "kubectl", "get", "jobs", "--output=name")
	awaitInLab(t, "30", "kubectl", "get", "pod", pod, "--output=jsonpath={.metadata.deletionGracePeriodSeconds}")
}
