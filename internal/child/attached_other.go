//go:build !unix

package child

import (
	"os"
	"os/exec"
	"syscall"
)

// PassedSignals returns those that a process passes on to one that stands in its place.
func PassedSignals() []os.Signal { return []os.Signal{os.Interrupt, syscall.SIGTERM} }

// attachment is the command's own process.
type attachment struct{ *family }

func attach(cmd *exec.Cmd, mark string) (*attachment, error) {
	f, err := start(cmd, mark)
	return &attachment{f}, err
}

// pass has nothing to do: the console tells all its processes of Ctrl-C.
func (*attachment) pass(os.Signal)   {}
func (*attachment) toldToStop() bool { return false }
func (*attachment) running() bool    { return false }
func (*attachment) release()         {}
