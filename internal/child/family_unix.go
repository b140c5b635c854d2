//go:build unix

package child

import (
	"io"
	"os"
	"os/exec"
	"syscall"
)

// family is the processes of one run.
type family struct {
	census
	command  *os.Process
	guard    *exec.Cmd
	lifeline io.Closer
}

// guardScript leads the process group, and kills it when its standard input
// closes, which the kernel sees to however this process dies. While it is
// unreaped, the group's number cannot pass to another process.
const guardScript = `trap '' HUP INT TERM; read -r _; kill -s KILL 0`

func start(cmd *exec.Cmd, mark string) (f *family, err error) {
	f = &family{guard: exec.Command("/bin/sh", "-c", guardScript)}
	f.guard.Env, f.guard.SysProcAttr = []string{}, &syscall.SysProcAttr{Setpgid: true}
	if f.lifeline, err = f.guard.StdinPipe(); err != nil {
		return nil, err
	}
	if err := f.guard.Start(); err != nil {
		return nil, err
	}
	f.census = census{group: f.guard.Process.Pid, mark: mark}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: f.group}
	if err := cmd.Start(); err != nil {
		f.end()
		return nil, err
	}
	f.command = cmd.Process
	return f, nil
}

// Signalling fails only for processes that are gone, or that this user may not touch.

func (f *family) terminate() { _ = syscall.Kill(-f.group, syscall.SIGTERM) }

func (f *family) kill() {
	_ = syscall.Kill(-f.group, syscall.SIGKILL)
	if f.command != nil {
		_ = f.command.Kill() // it may have left the group
	}
}

// end kills what is left, and releases the guard.
func (f *family) end() {
	f.kill()
	f.killStrays()
	f.lifeline.Close()
	_ = f.guard.Wait() // it was killed
}

func exitError(state *os.ProcessState) error {
	if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
		return &ExitError{Code: 128 + int(status.Signal()), signal: status.Signal().String()}
	}
	return &ExitError{Code: state.ExitCode()}
}
