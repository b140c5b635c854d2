package integration

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"example.com/kith/internal/peerproc"
)

// lockedScript is `peer lock` with a script that runs in a directory of its own.
type lockedScript struct {
	t         *testing.T
	cmd       *exec.Cmd
	name, dir string
	keyboard  io.Writer // nil without a terminal
}

// lockScript returns when the script has written a process's number to the file pid.
func (p *node) lockScript(t *testing.T, terminal bool, script string) (s *lockedScript, pid int) {
	s = &lockedScript{t: t, name: t.Name(), dir: t.TempDir()}
	// The end of `peer lock` is that of the session here, whose SIGHUP must not do its work.
	s.cmd = peerproc.Command(t.Context(), binary(t), "lock", s.name, "--data-dir", p.Dir, "--ttl=1m", "--", "sh", "-c", "trap '' HUP; ulimit -c 0; "+script)
	output, err := os.Create(s.path("output"))
	noErrors(t, err)
	defer output.Close()
	s.cmd.Dir, s.cmd.Stdout, s.cmd.Stderr = s.dir, output, output
	s.cmd.Env, s.cmd.SysProcAttr.Setsid = append(s.cmd.Env, "GORACE=atexit_sleep_ms=0"), true
	if terminal {
		s.keyboard, s.cmd.Stdin = openTerminal(t)
		s.cmd.SysProcAttr.Setctty = true
	}
	noErrors(t, s.cmd.Start())
	t.Cleanup(func() { _, _ = s.cmd.Process.Kill(), s.cmd.Wait() })
	pid, err = strconv.Atoi(strings.TrimSpace(awaitText(t, s.path("pid"), "\n")))
	noErrors(t, err)
	process, err := os.FindProcess(pid)
	noErrors(t, err)
	t.Cleanup(func() { _ = process.Kill() })
	return s, pid
}

func (s *lockedScript) path(name string) string { return filepath.Join(s.dir, name) }

func (s *lockedScript) exits(code int) {
	s.t.Helper()
	awaitEnd(s.t, s.cmd.Process.Pid)
	if _ = s.cmd.Wait(); s.cmd.ProcessState.ExitCode() != code || strings.Contains(fileText(s.path("output")), "goroutine") {
		s.t.Fatalf("want exit %d, got %v: %.300s", code, s.cmd.ProcessState, fileText(s.path("output")))
	}
}

func TestLockAndSignals(t *testing.T) {
	t.Parallel()
	p := startNetwork(t, 1).peers[0]
	for name, test := range map[string]func(*testing.T, *node, bool){
		"held until the last process ends": testHeldUntilTheLastProcessEnds,
		"each signal arrives once":         testEachSignalArrivesOnce,
		"a killed script takes its own":    testAKilledScriptTakesItsProcesses,
		"a killed holder takes its own":    testAKilledHolderTakesItsProcesses,
		"a finished script leaves its own": testAFinishedScriptLeavesItsProcesses,
	} {
		t.Run(name+" under a terminal", func(t *testing.T) { t.Parallel(); test(t, p, true) })
		t.Run(name, func(t *testing.T) { t.Parallel(); test(t, p, false) })
	}
}

// The child takes its time to clean up, in a session and an environment of its own.
func testHeldUntilTheLastProcessEnds(t *testing.T, p *node, terminal bool) {
	s, child := p.lockScript(t, terminal, `mkfifo gate
		env -i PATH="$PATH" setsid sh -c 'trap "echo stopping > state; read _ < gate; exit" TERM; echo $$ > pid; sleep 600 & wait'; true`)
	noErrors(t, s.cmd.Process.Signal(syscall.SIGTERM))
	awaitText(t, s.path("state"), "stopping")
	// Unless the machine is so slow that the child's time is up.
	if r := p.cli("lock", s.name, "--try", "--", "true"); r.code != 4 && processRuns(child) {
		t.Fatalf("the child still runs: %v", r)
	}
	gate, err := os.OpenFile(s.path("gate"), os.O_RDWR, 0)
	noErrors(t, err)
	defer gate.Close()
	fmt.Fprintln(gate)
	s.exits(128 + int(syscall.SIGTERM))
	if processRuns(child) {
		t.Fatal("the child outlived the lock")
	}
	noErrors(t, p.cli("lock", s.name, "--try", "--", "true").err())
}

func testEachSignalArrivesOnce(t *testing.T, p *node, terminal bool) {
	s, child := p.lockScript(t, terminal, `for s in USR1 USR2 ALRM INT QUIT; do trap "echo $s >> got" $s; done; trap 'exit 9' TERM
		sh -c 'trap "" INT QUIT; echo $$ > pid; exec sleep 600' & while kill -0 $!; do wait; done`)
	want := ""
	expect := func(name string, err error) {
		t.Helper()
		noErrors(t, err)
		want += name + "\n"
		awaitText(t, s.path("got"), want)
	}
	if terminal {
		for key, name := range map[string]string{"\x03": "INT", "\x1c": "QUIT"} {
			_, err := io.WriteString(s.keyboard, key)
			expect(name, err)
			expect("ALRM", s.cmd.Process.Signal(syscall.SIGALRM)) // so `peer lock` has dealt with the key
		}
	}
	expect("INT", s.cmd.Process.Signal(syscall.SIGINT))
	expect("QUIT", s.cmd.Process.Signal(syscall.SIGQUIT))
	expect("USR1", s.cmd.Process.Signal(syscall.SIGUSR1))
	expect("USR2", s.cmd.Process.Signal(syscall.SIGUSR2))
	if !processRuns(child) {
		t.Error("a signal for the script ended its child")
	}
	noErrors(t, s.cmd.Process.Signal(syscall.SIGTERM))
	if s.exits(9); fileText(s.path("got")) != want {
		t.Errorf("the script got %q, want %q", fileText(s.path("got")), want)
	}
}

// The child is an orphan from the start, with no sign of where it came from.
func testAKilledScriptTakesItsProcesses(t *testing.T, p *node, terminal bool) {
	s, child := p.lockScript(t, terminal, `mkfifo gate; (env -i PATH="$PATH" setsid sleep 600 & echo $! > pid); read _ < gate; kill -KILL $$`)
	noErrors(t, os.WriteFile(s.path("gate"), []byte("\n"), 0))
	if s.exits(128 + int(syscall.SIGKILL)); processRuns(child) {
		t.Fatal("the child outlived the lock")
	}
}

func testAKilledHolderTakesItsProcesses(t *testing.T, p *node, terminal bool) {
	s, child := p.lockScript(t, terminal, `setsid sh -c 'echo $$ > pid; exec sleep 600' & wait`)
	noErrors(t, s.cmd.Process.Kill())
	awaitEnd(t, child)
}

func testAFinishedScriptLeavesItsProcesses(t *testing.T, p *node, terminal bool) {
	s, child := p.lockScript(t, terminal, `mkfifo gate; (true & echo $! > brief); sleep 600 & echo $! > pid; read _ < gate; exit 3`)
	eventually(t, func(context.Context) error {
		if stat, err := os.ReadFile("/proc/" + strings.TrimSpace(fileText(s.path("brief"))) + "/stat"); err == nil && strings.Contains(string(stat), fmt.Sprintf(") Z %d ", s.cmd.Process.Pid)) {
			return fmt.Errorf("an orphan was not reaped: %s", stat)
		}
		return nil
	})
	noErrors(t, os.WriteFile(s.path("gate"), []byte("\n"), 0))
	if s.exits(3); !processRuns(child) {
		t.Fatal("what the script left running was ended")
	}
}
