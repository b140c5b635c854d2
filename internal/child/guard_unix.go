//go:build unix

package child

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
)

// A guard is a process that kills a run when this process dies, however that
// happens: the kernel then closes the guard's standard input. It leads a process
// group, whose number cannot pass to another process while the guard is unreaped.
type guard struct {
	cmd      *exec.Cmd
	lifeline io.WriteCloser
	ready    io.Reader // ends when signals can no longer end the guard
}

const (
	shellPath = "/bin/sh"
	// guardName is the name under which this program is a guard.
	guardName = "kith-guard"
)

// This comes before main, and so works in any program that embeds a peer.
func init() {
	if len(os.Args) == 2 && os.Args[0] == guardName {
		runGuard(os.Args[1])
	}
}

func runGuard(mark string) {
	signal.Ignore()
	os.Stdout.Close()
	run := census{group: os.Getpid(), mark: mark}
	var command int
	if _, err := fmt.Fscanln(os.Stdin, &command); err == nil {
		run.adopt(command)
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	run.killAll()
	if command > 0 && runtime.GOOS != "linux" { // the census may have no list of processes
		_ = syscall.Kill(command, syscall.SIGKILL)
	}
	_ = syscall.Kill(-run.group, syscall.SIGKILL)
	os.Exit(1)
}

// startGuard runs this program as a guard, which also finds the processes that
// are not in its group.
func startGuard(mark string) (*guard, error) {
	self, err := executable()
	if err != nil {
		return nil, err
	}
	return launchGuard(&exec.Cmd{Path: self, Args: []string{guardName, mark}})
}

// startLightGuard prefers a shell, which costs each check and task far less.
func startLightGuard(mark string) (*guard, error) {
	if _, err := exec.LookPath(shellPath); err != nil {
		return startGuard(mark)
	}
	return launchGuard(exec.Command(shellPath, "-c", `trap '' HUP INT QUIT TERM; exec >&- 2>&-; read -r _; kill -s KILL 0`))
}

func launchGuard(cmd *exec.Cmd) (g *guard, err error) {
	cmd.Env, cmd.SysProcAttr = []string{}, &syscall.SysProcAttr{Setpgid: true}
	g = &guard{cmd: cmd}
	if g.lifeline, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	cmd.Stderr = cmd.Stdin.(*os.File) // it has nothing to say, and a bare root has no /dev/null
	if g.ready, err = cmd.StdoutPipe(); err != nil {
		cmd.Err = err // Start then closes the other pipe
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return g, nil
}

func (g *guard) group() int { return g.cmd.Process.Pid }

// signalGroup fails only for processes that are gone, or that this user may not touch.
func (g *guard) signalGroup(s syscall.Signal) {
	if s != syscall.SIGKILL {
		_, _ = io.Copy(io.Discard, g.ready)
	}
	_ = syscall.Kill(-g.group(), s)
}

// stop ends the guard, and nothing else.
func (g *guard) stop() {
	_ = g.cmd.Process.Kill()
	_ = g.cmd.Wait() // it was killed
}

// executable returns a path of this program. On Linux it holds even if an upgrade
// has replaced the file.
func executable() (string, error) {
	const link = "/proc/self/exe"
	if _, err := os.Stat(link); err == nil {
		return link, nil
	}
	if path, err := os.Executable(); err == nil {
		return path, nil
	}
	return exec.LookPath(os.Args[0])
}
