//go:build !unix

package child

import (
	"os"
	"os/exec"
)

func attach(cmd *exec.Cmd, mark string) (*family, error) { return start(cmd, mark) }

// pass has nothing to do: the console tells all its processes of Ctrl-C.
func (f *family) pass(os.Signal) {}
func (f *family) disown()        {}
