// Package child runs a command under limits, and leaves no process of it behind.
//
// On Unix the command has a process group of its own, which is killed when the
// command ends, and also when this process dies. On Linux and macOS, descendants
// that left the group are found too. On Linux, memory is limited.
// This keeps accidents in bounds; it is no sandbox.
package child

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Spec describes one run. A limit of 0 means none.
type Spec struct {
	// Command is the program and its arguments. No shell reads them.
	Command []string
	// Env is added to this process's environment, less its secrets.
	Env []string
	// Without, if set, chooses more variables of that environment to leave out, by name.
	Without *regexp.Regexp
	Dir     string
	Stdin   []byte
	// Stdout and Stderr are written from a goroutine each, and never after Run
	// has returned. A Write that fails ends the run. Nil discards.
	Stdout, Stderr io.Writer

	Timeout time.Duration
	// MaxOutput bounds the bytes of both streams together.
	MaxOutput int64
	// MaxMemory bounds the resident bytes of all its processes together.
	MaxMemory int64
	// Grace is the time between SIGTERM and SIGKILL when the run is stopped.
	Grace time.Duration
	// Unmarked is for a command that hands its environment to another's process, as sbatch
	// does to a job. That process would be taken for one that the run has left behind.
	Unmarked bool
}

// ExitError says that the command ended by itself, and not with code 0.
type ExitError struct {
	// Code is its exit code, or 128 plus the signal that ended it.
	Code   int
	signal string
}

func (e *ExitError) Error() string {
	if e.signal != "" {
		return "it was ended by a signal: " + e.signal
	}
	return fmt.Sprint("it exited with code ", e.Code)
}

// ErrLimit is wrapped by the error of a run that was stopped at a limit.
var ErrLimit = errors.New("it was stopped")

const (
	markVariable = "KITH_RUN"
	memoryEvery  = 100 * time.Millisecond
	// drainTime and drainBytes bound the wait for output once every process that
	// could be found is dead.
	drainTime, drainBytes = time.Second, 1 << 20
)

// Run runs the command to its end. It returns nil for exit code 0, an
// *ExitError, an ErrLimit, the cause of ctx, or why the command could not start.
func Run(ctx context.Context, spec Spec) error {
	if len(spec.Command) == 0 {
		return errors.New("the command is empty")
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	r := &run{Spec: spec, stop: stop}
	err := r.execute(ctx)
	if cause := context.Cause(ctx); cause != nil {
		return cause
	}
	return err
}

type run struct {
	Spec
	stop   context.CancelCauseFunc
	output atomic.Int64
	ended  atomic.Bool
}

func (r *run) execute(ctx context.Context) error {
	mark := markVariable + "=" + rand.Text()
	cmd := exec.Command(r.Command[0], r.Command[1:]...)
	cmd.Dir, cmd.Stdin = r.Dir, bytes.NewReader(r.Stdin)
	cmd.WaitDelay = memoryEvery // a descendant may hold standard input without reading it
	cmd.Env = slices.Concat(publicEnviron(r.Without), r.Env)
	if !r.Unmarked {
		cmd.Env = append(cmd.Env, mark)
	}

	var copying sync.WaitGroup
	var pipes [][2]*os.File
	defer func() {
		r.ended.Store(true)
		for _, pipe := range pipes {
			pipe[1].Close()
			_ = pipe[0].SetReadDeadline(time.Now().Add(drainTime)) // it fails if the copy has ended
		}
		copying.Wait()
	}()
	for _, to := range []io.Writer{r.Stdout, r.Stderr} {
		from, into, err := os.Pipe()
		if err != nil {
			return err
		}
		pipes = append(pipes, [2]*os.File{from, into})
		copying.Go(func() { r.copy(to, from) })
	}
	cmd.Stdout, cmd.Stderr = pipes[0][1], pipes[1][1]

	family, err := start(cmd, mark)
	if err != nil {
		return fmt.Errorf("it cannot be started: %w", err)
	}
	defer family.end()
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	err = r.watch(ctx, family, exited)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exitError(exit.ProcessState)
	}
	if errors.Is(err, exec.ErrWaitDelay) {
		return nil
	}
	return err
}

// watch applies the limits until the command has exited.
func (r *run) watch(ctx context.Context, family *family, exited <-chan error) error {
	var timeout, measure, overdue <-chan time.Time
	if r.Timeout > 0 {
		timeout = time.After(r.Timeout)
	}
	if r.MaxMemory > 0 {
		measure = time.Tick(memoryEvery)
	}
	for stopped := ctx.Done(); ; {
		select {
		case err := <-exited:
			return err
		case <-timeout:
			r.stop(fmt.Errorf("%w: it ran for longer than its limit of %v", ErrLimit, r.Timeout))
		case <-measure:
			if family.memory() > r.MaxMemory {
				r.stop(fmt.Errorf("%w: it used more than its limit of %s of memory", ErrLimit, size(r.MaxMemory)))
				family.kill()
			}
		case <-stopped:
			stopped, overdue = nil, time.After(r.Grace)
			if r.Grace > 0 {
				family.terminate()
			}
		case <-overdue:
			family.kill()
		}
	}
}

func (r *run) copy(to io.Writer, from *os.File) {
	defer from.Close()
	buffer := make([]byte, 32<<10)
	for drained := 0; drained < drainBytes; {
		if r.ended.Load() {
			_ = from.SetReadDeadline(time.Now().Add(drainTime)) // afresh, so that a slow writer loses nothing
		}
		n, err := from.Read(buffer)
		if r.ended.Load() {
			drained += n
		}
		if excess := r.output.Add(int64(n)) - r.MaxOutput; r.MaxOutput > 0 && excess > 0 {
			n -= int(min(excess, int64(n)))
			err = fmt.Errorf("%w: it wrote more than its limit of %s of output", ErrLimit, size(r.MaxOutput))
			r.stop(err)
		}
		if n > 0 && to != nil {
			if _, err := to.Write(buffer[:n]); err != nil {
				r.stop(err)
				return
			}
		}
		if err != nil {
			return
		}
	}
}

func size(n int64) string {
	switch {
	case n%(1<<20) == 0:
		return fmt.Sprint(n>>20, " MiB")
	case n%(1<<10) == 0:
		return fmt.Sprint(n>>10, " KiB")
	}
	return fmt.Sprint(n, " bytes")
}
