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
	selfLink  = "/proc/self/exe"
	// guardFlag, followed by a run's mark, makes this program a guard. So that
	// nobody does that by typing it, guardVariable must be set too.
	guardFlag     = "--kith-guard"
	guardVariable = "KITH_GUARD"
)

// This comes before main, and so works in any program that embeds a peer.
func init() {
	if len(os.Args) == 3 && os.Args[1] == guardFlag && os.Getenv(guardVariable) != "" {
		runGuard(os.Args[2])
	}
}

func runGuard(mark string) {
	signal.Ignore()
	os.Stdout.Close()
	run := processTree{group: syscall.Getpgrp(), mark: mark}
	var command int
	if _, err := fmt.Fscanln(os.Stdin, &command); err == nil {
		run.adopt(command)
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	run.killAll()
	if command > 0 && runtime.GOOS != "linux" { // the tree may have no list of processes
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
	return launchGuard(&exec.Cmd{Path: self, Args: []string{os.Args[0], guardFlag, mark}})
}

// lightGuard waits as a shell, and runs this program, which is its descriptor 3,
// only when there is something to kill.
const lightGuard = `trap '' HUP INT QUIT TERM; exec >&- 2>&-; read -r _; [ -z "$1" ] || /proc/self/fd/3 "$@"; kill -s KILL 0`

// startLightGuard prefers a shell, which costs each check and task far less.
func startLightGuard(mark string) (*guard, error) {
	if _, err := exec.LookPath(shellPath); err != nil {
		return startGuard(mark)
	}
	cmd := exec.Command(shellPath, "-c", lightGuard, "sh")
	if self, err := os.Open(selfLink); err == nil {
		defer self.Close()
		cmd.Args, cmd.ExtraFiles = append(cmd.Args, guardFlag, mark), []*os.File{self}
	}
	return launchGuard(cmd)
}

func launchGuard(cmd *exec.Cmd) (g *guard, err error) {
	cmd.Env, cmd.SysProcAttr = []string{guardVariable + "=1"}, &syscall.SysProcAttr{Setpgid: true}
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
	if _, err := os.Stat(selfLink); err == nil {
		return selfLink, nil
	}
	if path, err := os.Executable(); err == nil {
		return path, nil
	}
	return exec.LookPath(os.Args[0])
}
