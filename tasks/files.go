package tasks

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/semaphore"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/access"
	"example.com/kith/internal/archive"
	"example.com/kith/internal/run"
	"example.com/kith/replication"
	"example.com/kith/tasks/files"
)

const (
	// collectEvery is how often inputs that are no longer needed are looked for.
	collectEvery = 30 * time.Minute
	// maxUploads bounds the results that a worker sends at once.
	maxUploads = 4
)

// taskFiles is the inputs and results of tasks, as one peer handles them.
type taskFiles struct {
	store  store
	inputs files.Inputs
	disk   *files.Disk
	log    *slog.Logger

	uploads     *semaphore.Weighted
	resultBytes atomic.Uint64
}

func newTaskFiles(cfg Config) *taskFiles {
	f := &taskFiles{store: store{cfg.Groups}, inputs: files.Inputs{Groups: cfg.Groups}, log: cfg.Logger, uploads: semaphore.NewWeighted(maxUploads)}
	f.disk = files.NewDisk(filepath.Join(cfg.DataDir, "task-files"), f.inputs.Read, cfg.Shortage)
	if err := f.disk.Clear(); err != nil {
		f.log.Warn("cannot remove the files of earlier runs", "error", err)
	}
	return f
}

func resultKey(id string) replication.Key { return key(resultPrefix + id) }

// hold makes sure that the inputs of some tasks of one owner are stored, and stay until the tasks are.
func (f *taskFiles) hold(ctx context.Context, records []record) error {
	var sums [][]byte
	names := map[string]string{}
	for _, r := range records {
		for _, input := range r.Task.Spec.Inputs {
			sums, names[string(input.Sha256)] = append(sums, input.Sha256), input.Name
		}
	}
	slices.SortFunc(sums, bytes.Compare)
	missing, err := f.inputs.Hold(ctx, records[0].Owner, slices.CompactFunc(sums, bytes.Equal))
	if len(missing) > 0 {
		return api.Errorf(api.ErrCondition, "the input %q is not stored; upload it first", names[string(missing[0])])
	}
	return err
}

// collect runs until ctx ends. One replica looks after the stored inputs, and each peer after its own disk.
func (f *taskFiles) collect(ctx context.Context, self peer.ID) {
	for run.Sleep(ctx, collectEvery) {
		if err := f.disk.Trim(); err != nil {
			f.log.Warn("cannot remove old files of tasks", "error", err)
		}
		collector, err := f.store.groups.Preferred(ctx, api.MainGroup, space)
		if err == nil && collector == self {
			err = f.inputs.Collect(ctx, f.namedInputs)
		}
		if err != nil {
			f.log.Debug("cannot collect the inputs of tasks", "error", err)
		}
	}
}

// namedInputs returns the inputs of all stored tasks.
func (f *taskFiles) namedInputs(ctx context.Context) (map[files.ID]bool, error) {
	named := map[files.ID]bool{}
	for from := recordPrefix; from != ""; {
		records, next, err := f.store.page(ctx, "", from)
		if err != nil {
			return nil, err
		}
		for _, r := range records {
			for _, input := range r.Task.Spec.Inputs {
				named[files.IDOf(r.Owner, input.Sha256)] = true
			}
		}
		from = next
	}
	return named, nil
}

// CheckInputs keeps the caller's archives for another day, and returns those that it should upload.
// It spares the caller an upload for a command that no peer would run.
func (s *Service) CheckInputs(ctx context.Context, command string, sums [][]byte) (missing [][]byte, err error) {
	missing, err = s.files.inputs.Check(ctx, access.CallerOf(ctx).Owner(), sums)
	if len(missing) > 0 {
		_, err = s.peers.matching(ctx, poolKey{command: command, submitter: callerOf(s.peers.submitter(ctx)), upgraded: true})
	}
	return missing, err
}

// UploadInput stores an archive for the caller's tasks.
func (s *Service) UploadInput(ctx context.Context, sum []byte, size int64, from io.Reader) error {
	return s.files.inputs.Upload(ctx, access.CallerOf(ctx).Owner(), sum, size, from)
}

// ReadResult sends the archive of a task that has succeeded.
func (s *Service) ReadResult(ctx context.Context, id string, send func(*kithv1.DownloadTaskResultResponse) error) error {
	return s.whileVisible(ctx, id, func(ctx context.Context) error {
		r, err := s.store.read(ctx, id)
		switch {
		case err != nil:
			return err
		case r.Task.State != kithv1.TaskState_TASK_STATE_SUCCEEDED:
			return api.Errorf(api.ErrCondition, "the task %s has not succeeded, so it has no result", id)
		case r.Task.ResultBytes == 0:
			return send(&kithv1.DownloadTaskResultResponse{})
		}
		size := r.Task.ResultBytes
		emit := func(chunk []byte) error {
			res := &kithv1.DownloadTaskResultResponse{Chunk: chunk, Size: size}
			size = 0
			return send(res)
		}
		if err := s.store.groups.Stream(ctx, resultKey(id), files.Patience, emit); err != nil {
			return fmt.Errorf("the result of the task %s cannot be had: %w", id, err)
		}
		return nil
	})
}

// Totals counts what this peer's runs have done since it started.
type Totals struct {
	// InputBytes were fetched, and ResultBytes stored.
	InputBytes, ResultBytes uint64
	// Retries counts the runs that failed, and left their task to be tried again.
	Retries uint64
}

// Totals returns the present counts.
func (s *Service) Totals() Totals {
	return Totals{s.files.disk.FetchedBytes(), s.files.resultBytes.Load(), s.worker.retries.Load()}
}

// runFiles is the files of one run. Without a workspace it has no result, and does nothing.
type runFiles struct {
	*taskFiles
	id        string
	workspace *files.Workspace
	result    *replication.Staged
}

// prepare fetches the inputs, and returns the variables that lead to the files.
func (f *runFiles) prepare(ctx context.Context, claimed record) (env []string, err error) {
	if f.workspace, err = f.disk.Prepare(ctx, claimed.Owner, claimed.Task.Spec.Inputs); err != nil {
		return nil, err
	}
	return []string{"PEER_INPUT=" + f.workspace.Input, "PEER_OUTPUT=" + f.workspace.Output}, nil
}

// stageResult sends the result to the group, for attach. It waits for a quorum as long
// as ctx lasts. A result that cannot be sent fails the run, and stays on this peer's disk.
// It calls sending when its turn has come, so that a slow link holds up further runs.
func (f *runFiles) stageResult(ctx context.Context, sending func()) error {
	found, err := f.workspace.HasResult()
	if found {
		if err := f.uploads.Acquire(ctx, 1); err != nil {
			return err
		}
		defer f.uploads.Release(1)
		sending()
		var warned time.Time
		err = retryTransient(ctx, func() error {
			err := f.stage(ctx)
			if transient(err) && ctx.Err() == nil && time.Since(warned) > time.Minute {
				f.log.Warn("cannot store the result of a task yet", "task", f.id, "error", err)
				warned = time.Now()
			}
			return err
		})
	}
	if err == nil || ctx.Err() != nil {
		return err
	}
	if path, failed := f.workspace.SetAside(f.id); failed == nil {
		return fmt.Errorf("its result cannot be sent, and stays for a day in %s on the worker: %w", path, err)
	}
	return fmt.Errorf("its result cannot be sent: %w", err)
}

func (f *runFiles) stage(ctx context.Context) error {
	packed := archive.Reader(f.workspace.Output)
	defer packed.Close()
	staged, err := f.store.groups.Stage(ctx, resultKey(f.id), packed, files.Patience)
	if err == nil {
		f.dropResult()
		f.result = staged
		f.resultBytes.Add(staged.Size())
	}
	return err
}

// refresh sends the result again if the group has given up on it.
func (f *runFiles) refresh(ctx context.Context) error {
	if f.result == nil || !f.result.Expired() {
		return nil
	}
	return f.stage(ctx)
}

// attach stores the result in the transaction in which its task succeeds. It outlasts the record a little.
func (f *runFiles) attach(tx *replication.Tx, r record) {
	if f.result != nil {
		r.Task.ResultBytes = f.result.Size()
		tx.PutStaged(f.result, retention+time.Minute)
	}
}

func (f *runFiles) dropResult() {
	if f.result != nil {
		f.result.Close()
	}
}

func (f *runFiles) close() {
	f.dropResult()
	if f.workspace == nil {
		return
	}
	if err := f.workspace.Close(); err != nil {
		f.log.Warn("cannot remove the files of a run", "task", f.id, "error", err)
	}
}
