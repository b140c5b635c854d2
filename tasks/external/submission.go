package external

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/child"
	"example.com/kith/internal/run"
)

const (
	// A scheduler is asked about a job after a tenth of its age, within these bounds.
	shortestPoll, longestPoll = 250 * time.Millisecond, 10 * time.Second
	// commandTime bounds one call of a scheduler's program, and outputTime the reading of an ended job's output.
	commandTime, outputTime = time.Minute, 2 * time.Minute
	maxAnswerBytes          = 4 << 20
)

// system is another scheduler. It knows a job by its name, which holds even if the answer to submit is lost.
type system interface {
	submit(ctx context.Context, s *submission) error
	status(ctx context.Context, name string) (status, error)
	output(s *submission) outputReader
	// remove succeeds if there is no such job.
	remove(ctx context.Context, name string) error
}

type outputReader interface {
	// read passes on what is new, and may wait for more until the job ends. If
	// the job has ended, it succeeds only when all of the output has been passed on.
	read(ctx context.Context, ended bool) error
}

type status struct {
	// text names the job and its state, for people.
	text string
	// absent says that the scheduler knows no such job, which then has ended.
	absent, started, ended bool
	// failure is what Run returns for one that has ended.
	failure error
}

var errUnread = errors.New("it succeeded, but its output cannot be fetched")

func lost(format string, args ...any) error { return api.Errorf(api.ErrUnavailable, format, args...) }

func errLimit(why string) error { return fmt.Errorf("%w: %s", child.ErrLimit, why) }

// submission is one job, from its submission to its end.
type submission struct {
	Job
	name   string
	system system
	// dir is the job's in the shared directory, if there is one.
	dir       string
	outputs   *outputs
	submitted bool // perhaps
	keepDir   bool
}

func newSubmission(cfg Config, name string, job Job) *submission {
	s := &submission{Job: job, name: name, system: cfg.system(), outputs: &outputs{to: [2]io.Writer{job.Stdout, job.Stderr}, limit: job.MaxOutput}}
	if cfg.SharedDir != "" {
		s.dir = filepath.Join(cfg.SharedDir, name)
	}
	return s
}

func (s *submission) run(ctx context.Context) error {
	if err := s.stage(); err != nil {
		return err
	}
	if err := s.submit(ctx); err != nil {
		return err
	}
	err := s.follow(ctx)
	if err == nil {
		err = s.collect()
	}
	if errors.Is(err, errUnread) && s.dir != "" && ctx.Err() == nil {
		return fmt.Errorf("its results are kept in %s: %w", s.setAside(), err)
	}
	return err
}

// setAside saves the only copy of the results from the job's removal, and returns where it is.
func (s *submission) setAside() string {
	s.keepDir = true
	_ = os.RemoveAll(filepath.Join(s.dir, "input")) // it only takes room
	dir := s.dir + "-results"                       // which no later start removes
	if os.Rename(s.dir, dir) != nil {
		dir = s.dir
	}
	return filepath.Join(dir, "output")
}

// stage makes the job's directory, with its inputs.
func (s *submission) stage() error {
	inputs, _ := os.ReadDir(s.Input) // a job need have none
	if s.dir == "" {
		if len(inputs) > 0 {
			return errors.New("it has input files, but its listing has no shared_dir and claim to bring them to the pod")
		}
		return nil
	}
	err := os.Mkdir(s.dir, 0o700)
	if err == nil {
		err = errors.Join(os.Mkdir(filepath.Join(s.dir, "input"), 0o700), os.Mkdir(filepath.Join(s.dir, "output"), 0o700))
	}
	if err == nil && len(inputs) > 0 {
		err = os.CopyFS(filepath.Join(s.dir, "input"), os.DirFS(s.Input))
	}
	if err != nil {
		return fmt.Errorf("shared_dir: %w", err)
	}
	return nil
}

// collect copies the results. No link that the job has made is followed out of its directory.
func (s *submission) collect() error {
	if s.dir == "" || s.Output == "" {
		return nil
	}
	dir, err := os.OpenRoot(s.dir)
	if err != nil {
		return fmt.Errorf("%w: %w", errUnread, err)
	}
	defer dir.Close()
	results, err := fs.Sub(dir.FS(), "output")
	if err == nil {
		err = os.CopyFS(s.Output, results)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errUnread, err)
	}
	return nil
}

// submit is not cut short by ctx: the job could then appear after its removal.
func (s *submission) submit(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	refusal := s.system.submit(context.WithoutCancel(ctx), s)
	s.submitted = !errors.Is(refusal, exec.ErrNotFound) && !errors.Is(refusal, fs.ErrNotExist)
	if refusal == nil {
		return nil
	}
	if s.submitted {
		if now, err := s.system.status(ctx, s.name); err != nil {
			return lost("the job cannot be submitted: %s", refusal.Error())
		} else if !now.absent {
			return nil // only the answer was lost
		}
	}
	return fmt.Errorf("the job cannot be submitted: %s", refusal.Error())
}

// follow passes on the job's output, and returns how it ended.
func (s *submission) follow(ctx context.Context) error {
	ctx, stop := context.WithCancelCause(ctx)
	started, ended, copied := make(chan struct{}), make(chan struct{}), make(chan struct{})
	var copyErr error
	go func() {
		defer close(copied)
		if copyErr = s.copyOutput(ctx, started, ended); errors.Is(copyErr, child.ErrLimit) {
			stop(copyErr)
		}
	}()
	defer func() { stop(nil); <-copied }()

	last, err := s.await(ctx, started)
	if err != nil || !last.started {
		return errors.Join(err, last.failure)
	}
	close(ended)
	patience := outputTime
	if last.failure != nil {
		patience = removeTime // its node may be gone
	}
	defer time.AfterFunc(patience, func() { stop(nil) }).Stop()
	<-copied
	switch {
	case errors.Is(copyErr, child.ErrLimit):
		return copyErr
	case copyErr != nil && last.failure == nil:
		return fmt.Errorf("%w: %s", errUnread, copyErr.Error())
	}
	if _, exited := errors.AsType[*child.ExitError](last.failure); exited && copyErr != nil { // an exit code comes with no reason
		if !errors.Is(copyErr, errCut) {
			copyErr = fmt.Errorf("%w: %w", errCut, copyErr)
		}
		if err := s.outputs.warn(copyErr); err != nil {
			return err
		}
	}
	return last.failure
}

// await asks until the job has ended. A scheduler that does not answer is waited for: its jobs run on.
func (s *submission) await(ctx context.Context, started chan<- struct{}) (status, error) {
	submitted, reported := time.Now(), ""
	var began time.Time
	for {
		now, err := s.system.status(ctx, s.name)
		if ctx.Err() != nil {
			return status{}, context.Cause(ctx)
		}
		if err != nil {
			now.text = fmt.Sprintf("%s: its state is unknown: %.200s", s.name, err.Error())
		}
		if now.started && began.IsZero() {
			began = time.Now()
			close(started)
		}
		if now.text != reported {
			reported = now.text
			s.Report(reported)
		}
		if now.ended {
			return now, nil
		}
		pause := min(max(time.Since(submitted)/10, shortestPoll), longestPoll)
		if s.Timeout > 0 && !began.IsZero() {
			if pause = min(pause, s.Timeout-time.Since(began)); pause <= 0 {
				return status{}, errLimit("it ran for longer than its limit of " + s.Timeout.String())
			}
		}
		run.Sleep(ctx, pause)
	}
}

// copyOutput succeeds once it has read the output to its end after the job's.
func (s *submission) copyOutput(ctx context.Context, started, ended <-chan struct{}) (err error) {
	select {
	case <-started:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	reader := s.system.output(s)
	for pause := shortestPoll; ; {
		err = reader.read(ctx, ended == nil)
		if errors.Is(err, child.ErrLimit) || ended == nil && (err == nil || errors.Is(err, errCut)) {
			return err
		}
		if pause = min(2*pause, longestPoll); err == nil {
			pause = shortestPoll
		}
		select {
		case <-ended:
			ended, pause = nil, shortestPoll/2
		case <-time.After(pause):
		case <-ctx.Done():
			return errors.Join(err, context.Cause(ctx))
		}
	}
}

// ask runs one of a scheduler's programs, and returns what it prints.
func ask(ctx context.Context, spec child.Spec) ([]byte, error) {
	spec.Timeout, spec.MaxOutput = commandTime, maxAnswerBytes
	answer, err := child.Output(ctx, spec)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Base(spec.Command[0]), err)
	}
	return answer, nil
}
