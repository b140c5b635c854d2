//go:build unix

package child

import (
	"os"
	"os/exec"
	"syscall"
)

// family is the processes of one run, which are in their guard's process group.
type family struct {
	processTree
	command *os.Process
	guard   *guard
}

func start(cmd *exec.Cmd, mark string) (*family, error) {
	guard, err := startLightGuard(mark)
	if err != nil {
		return nil, err
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: guard.group()}
	if err := cmd.Start(); err != nil {
		guard.stop()
		return nil, err
	}
	return &family{processTree{group: guard.group(), mark: mark}, cmd.Process, guard}, nil
}

func (f *family) terminate() { f.guard.signalGroup(syscall.SIGTERM) }

func (f *family) kill() {
	f.guard.signalGroup(syscall.SIGKILL)
	_ = f.command.Kill() // it may have left the group
}

// end kills what is left, and releases the guard.
func (f *family) end() {
	f.kill()
	f.killAll()
	f.guard.stop()
}

func exitError(state *os.ProcessState) *ExitError { return exitOf(state.Sys().(syscall.WaitStatus)) }

func exitOf(status syscall.WaitStatus) *ExitError {
	if status.Signaled() {
		return &ExitError{Code: 128 + int(status.Signal()), signal: status.Signal().String()}
	}
	return &ExitError{Code: status.ExitStatus()}
}
