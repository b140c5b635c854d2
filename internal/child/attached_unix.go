//go:build unix

package child

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

// attachment is the processes of an Attached run.
type attachment interface {
	pass(os.Signal)
	terminate()
	kill()
	// end kills what is left, and disown leaves it running.
	end()
	disown()
}

// attach gives the command a process group of its own, unless there is a terminal:
// only the group in its foreground may read that, and job control needs one group.
func attach(cmd *exec.Cmd, mark string) (attachment, error) {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return start(cmd, mark)
	}
	terminal.Close()
	// The guard kills the command when its standard input closes, as guardScript does a group.
	s := &sibling{guard: exec.Command("/bin/sh", "-c", `trap '' HUP INT TERM; read -r pid || exit; read -r _; kill -s KILL "$pid"`)}
	s.guard.Env, s.guard.SysProcAttr = []string{}, &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := s.guard.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := s.guard.Start(); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		s.disown()
		return nil, err
	}
	fmt.Fprintln(lifeline, cmd.Process.Pid)
	s.command, s.census = cmd.Process, census{group: s.guard.Process.Pid, mark: mark}
	return s, nil
}

func (f *family) pass(signal os.Signal) { _ = syscall.Kill(-f.group, signal.(syscall.Signal)) }

func (f *family) disown() { dismiss(f.guard) }

func dismiss(guard *exec.Cmd) {
	_ = guard.Process.Kill()
	_ = guard.Wait() // it was killed
}

// sibling is a command in this process's own group.
type sibling struct {
	census
	command *os.Process
	guard   *exec.Cmd
}

func (s *sibling) pass(signal os.Signal) {
	if signal != os.Interrupt { // the terminal has sent that to both
		_ = s.command.Signal(signal)
	}
}

func (s *sibling) terminate() { s.pass(syscall.SIGTERM) }
func (s *sibling) kill()      { s.pass(syscall.SIGKILL) }
func (s *sibling) disown()    { dismiss(s.guard) }

func (s *sibling) end() {
	s.killStrays()
	s.disown()
}
