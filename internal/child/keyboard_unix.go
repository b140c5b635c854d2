//go:build unix

package child

import (
	"io"
	"os"
	"os/exec"
	"syscall"
)

// keyboard tells a signal that the terminal sent to this whole process group, and
// so to the command too, from one that was sent to this process alone. Go does not
// say who sent a signal, so it keeps a shell in the group, and asks if that got it.
type keyboard struct {
	orphans *orphans
	shell   *exec.Cmd // nil if it could not start
	input   io.Closer
}

func watchKeyboard(orphans *orphans) *keyboard {
	k := &keyboard{orphans: orphans}
	k.start()
	return k
}

func (k *keyboard) start() {
	shell := exec.Command(shellPath, "-c", `trap 'exit 1' INT QUIT; read -r _; exit 0`)
	shell.Env, k.shell = []string{}, nil
	if input, err := shell.StdinPipe(); err == nil && k.orphans.startOwn(shell) == nil {
		k.shell, k.input = shell, input
	}
}

// sent reports whether the terminal sent s. In doubt it did, since a second Ctrl-C does harm.
func (k *keyboard) sent(s os.Signal) bool {
	if s != syscall.SIGINT && s != syscall.SIGQUIT {
		return s == syscall.SIGWINCH
	}
	if k.shell == nil {
		return true
	}
	asked := *k
	k.start()
	return asked.stop()
}

// stop reports whether the shell got a signal.
func (k *keyboard) stop() bool {
	if k.shell == nil {
		return false
	}
	_ = k.shell.Process.Signal(syscall.SIGCONT) // after Ctrl-Z, this process alone may have been continued
	k.input.Close()
	return k.shell.Wait() != nil
}
