package child

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"os/exec"
	"slices"
	"time"
)

// Attached describes a command that takes this process's place, with its
// environment, standard streams and terminal.
type Attached struct {
	Command []string
	// Env is added to this process's environment.
	Env []string
	// Signals are passed on.
	Signals <-chan os.Signal
	// Grace is asked, when the run is stopped, for the time between SIGTERM and SIGKILL.
	Grace func() time.Duration
}

// Run runs the command to its end. It returns nil for exit code 0, an *ExitError,
// the cause of ctx, or why the command could not start. What the command leaves
// running is killed only if ctx ends, or this process dies.
func (a Attached) Run(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	mark := "KITH_ATTACHED=" + rand.Text()
	cmd := exec.Command(a.Command[0], a.Command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = slices.Concat(os.Environ(), a.Env, []string{mark})
	family, err := attach(cmd, mark)
	if err != nil {
		return err
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	var overdue <-chan time.Time
	for stopped := ctx.Done(); ; {
		select {
		case signal := <-a.Signals:
			family.pass(signal)
		case <-stopped:
			stopped, overdue = nil, time.After(a.Grace())
			family.terminate()
		case <-overdue:
			family.kill()
		case err := <-exited:
			if ctx.Err() != nil {
				family.end()
				return context.Cause(ctx)
			}
			family.disown()
			if exit, ok := errors.AsType[*exec.ExitError](err); ok {
				return exitError(exit.ProcessState)
			}
			return err
		}
	}
}
