//go:build !unix

package child

import (
	"os"
	"os/exec"
)

// family is the command's own process: there are no process groups here.
type family struct {
	processTree
	command *os.Process
}

func start(cmd *exec.Cmd, _ string) (*family, error) {
	err := cmd.Start()
	return &family{command: cmd.Process}, err
}

func (f *family) terminate() { f.kill() }
func (f *family) kill()      { _ = f.command.Kill() }
func (f *family) end()       {}

func exitError(state *os.ProcessState) *ExitError { return &ExitError{Code: state.ExitCode()} }
