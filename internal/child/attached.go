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

const (
	// cleanupTime is how long the processes of an interrupted command may take to end after it.
	cleanupTime = 10 * time.Second
	cleanupPoll = 50 * time.Millisecond
)

// Attached describes a command that takes this process's place, with its
// environment, standard streams and terminal. This process must start no other
// while it runs.
type Attached struct {
	Command []string
	// Env is added to this process's environment.
	Env []string
	// Signals are passed on. They must be among PassedSignals.
	Signals <-chan os.Signal
	// Grace is asked, when the run is stopped, for the time between SIGTERM and SIGKILL.
	Grace func() time.Duration
}

// Run runs the command to its end. It returns nil for exit code 0, an *ExitError,
// the cause of ctx, or why the command could not start.
//
// What the command leaves running is left alone only if nothing interrupted it. If
// it was told to stop, or a signal ended it, Run returns when all its processes have
// ended. They are killed if ctx ends, or this process dies.
func (a Attached) Run(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	mark := "KITH_ATTACHED=" + rand.Text()
	cmd := exec.Command(a.Command[0], a.Command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = slices.Concat(os.Environ(), a.Env, []string{mark})
	processes, err := attach(cmd, mark)
	if err != nil {
		return err
	}
	defer processes.release()
	err = a.await(ctx, cmd, processes)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = exitError(exit.ProcessState)
	}
	a.awaitRest(ctx, processes, err)
	if ctx.Err() != nil {
		processes.kill()
		return context.Cause(ctx)
	}
	return err
}

// await waits for the command's own process.
func (a Attached) await(ctx context.Context, cmd *exec.Cmd, processes *attachment) error {
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	var overdue <-chan time.Time
	for stopped := ctx.Done(); ; {
		select {
		case signal := <-a.Signals:
			processes.pass(signal)
		case <-stopped:
			stopped, overdue = nil, time.After(a.Grace())
			processes.terminate()
		case <-overdue:
			processes.kill()
		case err := <-exited:
			return err
		}
	}
}

// awaitRest ends the other processes of a command that was interrupted, and waits
// for them until ctx ends.
func (a Attached) awaitRest(ctx context.Context, processes *attachment, outcome error) {
	exit, failed := errors.AsType[*ExitError](outcome)
	if signalled := failed && exit.signal != ""; !signalled && !processes.toldToStop() {
		return
	}
	processes.terminate()
	for overdue := time.After(cleanupTime); ctx.Err() == nil && processes.running(); {
		select {
		case signal := <-a.Signals:
			processes.pass(signal)
		case <-overdue:
			processes.kill()
		case <-time.After(cleanupPoll):
		case <-ctx.Done():
		}
	}
}
