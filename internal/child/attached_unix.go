//go:build unix

package child

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"
)

// stopSignals ask a command to end, and go to all its processes.
var stopSignals = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM}

// PassedSignals returns those that a process passes on to one that stands in its
// place. One that is ignored, as SIGHUP is under nohup, stays so for both.
func PassedSignals() []os.Signal {
	others := []os.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGWINCH}
	return slices.DeleteFunc(slices.Concat(stopSignals, others), signal.Ignored)
}

// attachment is the processes of an Attached run.
type attachment struct {
	processTree
	command *os.Process
	guard   *guard
	orphans *orphans
	// keyboard is nil unless there is a terminal.
	keyboard *keyboard

	interrupted, terminated bool
}

// attach puts the command in its guard's process group, unless there is a terminal:
// only the group in its foreground may read that, and job control needs one group.
func attach(cmd *exec.Cmd, mark string) (*attachment, error) {
	guard, err := startGuard(mark)
	if err != nil {
		return nil, err
	}
	a := &attachment{guard: guard, orphans: adoptOrphans()}
	a.processTree = processTree{group: guard.group(), mark: mark, inherited: a.orphans.holds}
	if terminal, err := os.Open("/dev/tty"); err == nil {
		terminal.Close()
		a.keyboard = watchKeyboard(a.orphans)
	} else {
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: guard.group()}
	}
	if err := a.orphans.startOwn(cmd); err != nil {
		a.release()
		return nil, err
	}
	fmt.Fprintln(guard.lifeline, cmd.Process.Pid)
	a.command = cmd.Process
	a.adopt(cmd.Process.Pid)
	return a, nil
}

func (a *attachment) pass(s os.Signal) {
	stops := slices.Contains(stopSignals, s)
	a.interrupted = a.interrupted || stops
	switch {
	case a.keyboard != nil && a.keyboard.sent(s):
	case stops:
		a.signalAll(s.(syscall.Signal))
	default: // it means what the command says, and would end its children
		_ = a.command.Signal(s)
	}
}

// toldToStop also asks the keyboard, whose signal may have ended the command before it came here.
func (a *attachment) toldToStop() bool {
	return a.interrupted || a.keyboard != nil && a.keyboard.sent(syscall.SIGINT)
}

// signalAll gives each process the signal once.
func (a *attachment) signalAll(s syscall.Signal) {
	a.terminated = a.terminated || s == syscall.SIGTERM
	members := a.live() // first, while each still has its parent
	a.guard.signalGroup(s)
	for _, p := range members {
		if p.group != a.group {
			p.signal(s)
		}
	}
	if len(members) == 0 && a.keyboard != nil { // there may be no list of processes
		_ = a.command.Signal(s)
	}
}

// terminate sends no second SIGTERM, which many programs take for an order to skip their cleaning up.
func (a *attachment) terminate() {
	if !a.terminated {
		a.signalAll(syscall.SIGTERM)
	}
}

func (a *attachment) kill() {
	a.signalAll(syscall.SIGKILL)
	a.killAll()
}

func (a *attachment) running() bool { return len(a.live()) > 0 }

// release leaves running whatever still runs.
func (a *attachment) release() {
	if a.keyboard != nil {
		a.keyboard.stop()
	}
	a.orphans.stop()
	a.guard.stop()
}
