package tasks

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/child"
	"example.com/kith/internal/errno"
	"example.com/kith/internal/run"
	"example.com/kith/replication"
	"example.com/kith/tasks/allot"
	"example.com/kith/tasks/external"
	pb "example.com/kith/tasks/taskpb"
)

const (
	// recheckEvery is how often a run makes sure that it is still wanted.
	recheckEvery = 2 * time.Second
	// stopGrace is the time between SIGTERM and SIGKILL.
	stopGrace = 2 * time.Second
	// commitTime lets the largest output cross a slow link.
	commitTime     = 2 * time.Minute
	maxReasonBytes = 2 << 10
)

// runEnv is what every run on a peer uses.
type runEnv struct {
	ctx        context.Context
	store      store
	peers      *peers
	operations *operations
	log        *slog.Logger
	dataDir    string
	external   *external.Runner
	taskFiles  *taskFiles
	draining   atomic.Bool
	retries    atomic.Uint64 // see Totals
}

// activeRun is one copy of a task on this peer, from the reservation of its slot.
type activeRun struct {
	*runEnv
	token, id   string
	commandName string // empty for an operation
	command     Command
	booking     *booking
	listedItems allot.Items

	recheck chan struct{}
	over    chan struct{}
	output  output
	last    lastLines
	files   runFiles
	// checkpoints counts on from the one that the run resumed from.
	checkpoints atomic.Uint64
	// drained says that a drain has stopped it.
	drained atomic.Bool
}

// do claims the task, runs it, and commits the result. If it gives up at any
// point, the scheduler finds the run gone.
func (r *activeRun) do() {
	log := r.log.With("task", r.id)
	claimed, err := r.claim()
	if err != nil {
		log.Debug("cannot claim a task", "error", err)
		return
	}
	if !r.booking.take(r.ctx) {
		r.stepDown(func(rec record) { rec.unclaim(r.token) })
		return
	}
	log.Debug("running a task", "name", claimed.Task.Spec.Name)
	r.files = runFiles{taskFiles: r.taskFiles, id: r.id}
	defer r.files.close()
	began := time.Now()
	failure := r.execute(claimed)
	r.booking.release()
	if r.drained.Load() {
		r.stepDown(func(rec record) { rec.handOn(r.token, time.Now()) })
		return
	}
	code, reason := exitStatus(failure, claimed.Task.Spec)
	if r.ctx.Err() != nil {
		return
	}
	end := runReport{code, reason, r.last.String(), began, time.Now()}
	var before record
	err = retryTransient(r.ctx, func() (err error) {
		if err := r.files.refresh(r.ctx); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(r.ctx, commitTime)
		defer cancel()
		if transient(failure) { // this peer's trouble, such as a module that it cannot load
			before, _, err = r.operations.giveUp(ctx, r.id, func(rec record) {
				rec.rejoin(r.token)
				rec.resign(r.token, reason, time.Now())
			})
			if err != nil || before.wants(r.token) {
				return err
			}
		}
		before, err = r.commit(ctx, end, errors.Is(failure, errCancelled))
		return err
	})
	if err != nil && !errors.Is(err, api.ErrCondition) && r.ctx.Err() == nil {
		log.Warn("cannot commit the result of a task", "error", err)
	}
	r.peers.alert(r.ctx, slices.DeleteFunc(slices.Clone(before.GetRuns()), func(other *pb.Run) bool { return other.Token == r.token }))
	if transient(failure) && before.wants(r.token) {
		log.Warn("gave up a run of a task", "error", failure)
		run.Sleep(r.ctx, recheckEvery) // the scheduler waits for this, and so does not use up its tries at once
	}
}

// commit enters the end of the run in the record, with its output and result if they count.
func (r *activeRun) commit(ctx context.Context, end runReport, cancelled bool) (before record, err error) {
	before, after, err := r.store.update(ctx, r.id, func(rec record, tx *replication.Tx) error {
		rec.rejoin(r.token)
		if cancelled {
			rec.cancel()
		}
		succeeds := end.code == 0 && !rec.ended() // and this is no repeat
		counts, err := rec.report(r.token, end)
		if counts {
			r.output.commit(tx, rec)
		}
		if counts && succeeds {
			r.files.attach(tx, rec)
		}
		return err
	})
	if err == nil && !after.ended() {
		r.retries.Add(1)
		before.Runs = nil // the other copies go on, and need no alert
	}
	return before, err
}

// claim enters the run in the task's record.
func (r *activeRun) claim() (claimed record, err error) {
	self, _ := r.peers.monitor.Member(r.peers.self)
	err = retryTransient(r.ctx, func() (err error) {
		_, claimed, err = r.store.update(r.ctx, r.id, func(rec record, tx *replication.Tx) error {
			if commandOf(rec.Task.Spec) != r.commandName {
				return errUnwanted
			}
			if inBatch(r.id) && !rec.wants(r.token) {
				if bar, err := tx.Get(barKey(r.id)); err != nil || bar.Version != 0 {
					return cmp.Or(err, errUnwanted)
				}
			}
			return rec.claim(&pb.Run{
				Token: r.token, Worker: []byte(r.peers.self), WorkerName: self.Name,
				Started: timestamppb.Now(), LostAfterMs: r.command.LostAfter.Milliseconds(),
			})
		})
		return err
	})
	r.checkpoints.Store(claimed.GetTask().GetCheckpoints())
	return claimed, err
}

// execute runs the task for as long as it is wanted.
func (r *activeRun) execute(claimed record) error {
	defer r.peers.monitor.BeginTask()()
	ctx, stop := context.WithCancel(r.ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer stop()
	watching.Go(func() {
		defer stop()
		r.awaitUnwanted(ctx, claimed.Task.Kept)
	})
	if r.commandName != "" {
		return r.runCommand(ctx, claimed)
	}
	return r.runOperation(ctx, claimed)
}

func (r *activeRun) runCommand(ctx context.Context, claimed record) error {
	checkpoint := filepath.Join(scratchDir(r.dataDir), rand.Text())
	defer os.Remove(checkpoint)
	if r.checkpoints.Load() > 0 {
		if err := r.restore(ctx, checkpoint); err != nil {
			return fmt.Errorf("its checkpoint cannot be restored: %w", err)
		}
	}
	filesEnv, err := r.files.prepare(ctx, claimed)
	if err != nil {
		return err
	}
	self, _ := r.peers.monitor.Member(r.peers.self)
	err = r.launch(ctx, claimed, child.Spec{
		Command: slices.Concat(r.command.Argv, claimed.Task.Spec.Args), Dir: r.command.Dir,
		Env: slices.Concat(r.command.Env, itemEnv(r.listedItems, r.booking.items, r.command.Env), filesEnv, []string{
			"PEER_TASK_ID=" + r.id, "PEER_TASK_RUN=" + r.token, "PEER_CHECKPOINT=" + checkpoint,
			"PEER_NAME=" + self.Name, "PEER_DATA_DIR=" + r.dataDir,
		}),
		Stdout: io.MultiWriter(r.output.writer(stdout), &r.last), Stderr: io.MultiWriter(r.output.writer(stderr), &r.last), Grace: stopGrace,
		Timeout: r.command.Timeout, MaxMemory: r.command.MaxMemory, MaxOutput: api.MaxTaskOutputBytes,
	})
	if errno.IsOutOfDescriptors(err) { // it has not started, and may elsewhere or later
		return api.Errorf(api.ErrUnavailable, "%w", err)
	}
	if err != nil || claimed.Task.Kept {
		return err
	}
	return r.files.stageResult(ctx, r.booking.release)
}

// restore writes the latest checkpoint to a file. If another copy has saved one
// since the claim, this run's numbers are too low, which is the safe side.
func (r *activeRun) restore(ctx context.Context, path string) error {
	var saved replication.Object
	err := retryTransient(ctx, func() (err error) {
		saved, err = r.store.groups.Read(ctx, key(checkpointPrefix+r.id))
		return err
	})
	if err == nil && saved.Version == 0 {
		err = errUnwanted
	}
	if err != nil {
		return err
	}
	if err = os.MkdirAll(filepath.Dir(path), 0o700); err == nil {
		err = os.WriteFile(path, saved.Value, 0o600)
	}
	if err != nil { // another peer's disk may do
		return api.Errorf(api.ErrUnavailable, "%w", err)
	}
	return nil
}

// SaveCheckpoint stores what a later run of the task resumes from.
func (s *Service) SaveCheckpoint(ctx context.Context, token string, data []byte) error {
	r := s.worker.find(token)
	if r == nil {
		return api.Errorf(api.ErrNotFound, "this peer has no run %.64q; only a running task can save a checkpoint, through the peer that runs it", token)
	}
	number := r.checkpoints.Add(1)
	_, _, err := s.store.update(ctx, r.id, func(rec record, tx *replication.Tx) error {
		rec.rejoin(r.token)
		keep, err := rec.checkpoint(r.token, number)
		if keep {
			tx.Put(key(checkpointPrefix+r.id), data, 0)
		}
		return err
	})
	return err
}

// exitStatus turns the end of a run into an exit code, and a reason if that needs one.
func exitStatus(err error, spec *kithv1.TaskSpec) (code int, reason string) {
	if err == nil {
		return 0, ""
	}
	code, reason = 1, err.Error()
	if exit, ok := errors.AsType[*child.ExitError](err); ok {
		code = exit.Code
		if code <= 128 {
			reason = ""
		}
	} else if commandOf(spec) == "" { // as `peer call` would exit
		for kind, kindCode := range map[error]int{api.ErrInvalid: 2, api.ErrNotFound: 3, api.ErrCondition: 4} {
			if api.Code(err) == api.Code(kind) {
				code = kindCode
			}
		}
	}
	return code, strings.ToValidUTF8(reason[:min(len(reason), maxReasonBytes)], "\uFFFD")
}
