package child

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

func shell(script string) []string { return []string{"/bin/sh", "-c", script} }

func running(pid string) bool {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err == nil && !bytes.Contains(stat, []byte(") Z "))
}

func TestStreamsAndExitCode(t *testing.T) {
	t.Setenv("PEER_TOKEN", "secret")
	var stdout, stderr bytes.Buffer
	err := Run(t.Context(), Spec{
		Command: append(shell(`cat; echo "$1 $EXTRA $PEER_TOKEN" >&2; exit 7`), "sh", "$(id); *"),
		Env:     []string{"EXTRA=x"}, Stdin: []byte("in"), Stdout: &stdout, Stderr: &stderr,
	})
	if exit, ok := errors.AsType[*ExitError](err); !ok || exit.Code != 7 || stdout.String() != "in" || stderr.String() != "$(id); * x \n" {
		t.Fatalf("got %v, %q, %q", err, &stdout, &stderr)
	}
	if err := Run(t.Context(), Spec{Command: []string{"/no/such/program"}}); err == nil || !strings.Contains(err.Error(), "cannot be started") {
		t.Fatalf("got %v", err)
	}
}

// Each script first starts a background process and a daemon, and names them.
func TestNothingIsLeftBehind(t *testing.T) {
	const breed = `echo $$; sleep 600 & echo $!; setsid sh -c 'echo $$; exec sleep 600 >&-' | head -n 1 & ` +
		`while [ "$(cat "$PIDS" | wc -l)" -lt 3 ]; do sleep 0.01; done; exec >&2; `
	for name, c := range map[string]struct {
		script, want string
		spec         Spec
	}{
		"exits":     {"true", "", Spec{}},
		"spins":     {"while :; do :; done", "longer than its limit of 2s", Spec{Timeout: 2 * time.Second}},
		"resists":   {"trap '' TERM; sleep 600", "longer than", Spec{Timeout: 2 * time.Second, Grace: 50 * time.Millisecond}},
		"floods":    {"yes", "limit of 64 KiB of output", Spec{MaxOutput: 64 << 10}},
		"allocates": {"head -c 1000000000 /dev/zero | (tail -n 1 >/dev/null); sleep 600", "limit of 32 MiB of memory", Spec{MaxMemory: 32 << 20}},
		"crashes":   {"ulimit -c 0; kill -SEGV $$", "segmentation fault", Spec{}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pids, err := os.Create(t.TempDir() + "/pids")
			if err != nil {
				t.Fatal(err)
			}
			defer pids.Close()
			c.spec.Command, c.spec.Stdout, c.spec.Env = shell(breed+c.script), pids, []string{"PIDS=" + pids.Name()}
			if err := Run(t.Context(), c.spec); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
			named, _ := os.ReadFile(pids.Name())
			if len(strings.Fields(string(named))) != 3 {
				t.Errorf("the script named %q", named)
			}
			for pid := range strings.FieldsSeq(string(named)) {
				if running(pid) {
					t.Errorf("process %s is still running", pid)
				}
			}
		})
	}
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

func TestCancelGivesGrace(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var stderr bytes.Buffer
	err := Run(ctx, Spec{
		Command: shell(`trap 'echo tidied >&2; exit' TERM; echo ready; while :; do sleep 0.01; done`),
		Stdout:  writerFunc(func([]byte) { cancel() }), Stderr: &stderr, Grace: time.Minute,
	})
	if !errors.Is(err, context.Canceled) || !strings.Contains(stderr.String(), "tidied") {
		t.Fatalf("got %v, %q", err, &stderr)
	}
}

func TestDiesWithItsParent(t *testing.T) {
	if os.Getenv("BE_PARENT") != "" {
		t.Fatal(Run(t.Context(), Spec{Command: shell(`setsid sh -c 'echo $$; exec sleep 600' & wait`), Stdout: os.Stdout}))
	}
	parent := exec.Command(os.Args[0], "-test.run=TestDiesWithItsParent")
	parent.Env = append(os.Environ(), "BE_PARENT=1")
	out, err := parent.StdoutPipe()
	if err = errors.Join(err, parent.Start()); err != nil {
		t.Fatal(err)
	}
	line, err := bufio.NewReader(out).ReadString('\n')
	grandchild := strings.TrimSpace(line)
	if errors.Is(err, io.EOF) || !running(grandchild) {
		t.Errorf("no process started: %q", line)
	}
	_ = parent.Process.Kill()
	_ = parent.Wait()
	for deadline := time.Now().Add(time.Minute); running(grandchild); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("process %s outlived the parent", grandchild)
		}
	}
}

func TestAMarkIsFoundAtTheEndOfALongEnvironment(t *testing.T) {
	cmd := exec.Command("sh", "-c", "echo; read -r _")
	cmd.Env = []string{"LONG=" + strings.Repeat("x", 100<<10), "MARK=last"}
	hold, _ := cmd.StdinPipe()
	ready, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	_, _ = ready.Read(make([]byte, 1))
	if pid := cmd.Process.Pid; !hasMark(pid, "MARK=last") || hasMark(pid, "MARK=other") {
		t.Errorf("of its environment, %d bytes were read", len(readProc(pid, "environ")))
	}
	hold.Close()
	_ = cmd.Wait()
}
