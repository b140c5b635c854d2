package tasks

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/replication"
	"example.com/kith/tasks/standing"
	pb "example.com/kith/tasks/taskpb"
)

// standingPrefix and a name lead to a Standing.
const standingPrefix = "standing/"

func errNoStanding(name string) error {
	return api.Errorf(api.ErrNotFound, "there is no schedule or kept task %.64q; `peer task standing` lists them", name)
}

// decodeStanding returns nil for one that does not exist.
func decodeStanding(object replication.Object) (*pb.Standing, error) {
	if len(object.Value) == 0 {
		return nil, nil
	}
	s := &pb.Standing{}
	if proto.Unmarshal(object.Value, s) != nil || s.GetState().GetSpec().GetTask() == nil {
		return nil, fmt.Errorf("the record %.100q is damaged", object.Name)
	}
	return s, nil
}

func (s store) readStanding(ctx context.Context, name string) (*pb.Standing, error) {
	object, err := s.groups.Read(ctx, key(standingPrefix+name))
	if err != nil {
		return nil, err
	}
	return decodeStanding(object)
}

// allStanding leaves out those that are damaged, so that the others go on.
func (s store) allStanding(ctx context.Context) (all []*pb.Standing, err error) {
	for from := standingPrefix; from != ""; {
		var page []replication.Object
		if page, from, err = s.groups.Scan(ctx, key(standingPrefix), from, 0); err != nil {
			return nil, err
		}
		for _, object := range page {
			if one, _ := decodeStanding(object); one != nil {
				all = append(all, one)
			}
		}
	}
	return all, nil
}

// standingTx is one run of a transaction on a standing task and its tasks. After is nil
// if there is none; changes to it are stored.
type standingTx struct {
	*pb.StandingChange
	tx  *replication.Tx
	now time.Time
}

func (s store) updateStanding(ctx context.Context, name string, now func() time.Time, change func(standingTx) error) (*pb.StandingChange, error) {
	outcome, err := s.groups.Transact(ctx, replication.Update{Run: func(tx *replication.Tx) ([]byte, error) {
		object, err := tx.Get(key(standingPrefix + name))
		if err != nil {
			return nil, err
		}
		before, err := decodeStanding(object)
		if err != nil {
			return nil, err
		}
		t := standingTx{&pb.StandingChange{After: proto.CloneOf(before)}, tx, now()}
		switch err := change(t); {
		case err != nil:
			return nil, err
		case proto.Equal(before, t.After):
		case t.After == nil:
			tx.Delete(key(standingPrefix + name))
		default:
			tx.Put(key(standingPrefix+name), encode(t.After), 0)
		}
		return encode(t.StandingChange), nil
	}})
	if err != nil {
		return nil, err
	}
	result := &pb.StandingChange{}
	return result, proto.Unmarshal(outcome.Result, result)
}

// tasks returns the records of those that have not expired.
func (t standingTx) tasks(ids []string) (map[string]record, error) {
	var keys []replication.Key
	for _, id := range ids {
		keys = append(keys, key(recordPrefix+id))
	}
	t.tx.Prefetch(keys...)
	records := map[string]record{}
	for i, id := range ids {
		object, err := t.tx.Get(keys[i])
		if err != nil {
			return nil, err
		}
		if r, err := decodeRecord(id, object.Value); err == nil {
			records[id] = r
		}
	}
	return records, nil
}

// advance stores the tasks that are due, with the driver as their scheduler.
func (t standingTx) advance() error {
	open, err := t.tasks(t.After.State.OpenTasks)
	if err != nil {
		return err
	}
	start, err := advanceStanding(t.After.State, open, t.now)
	for _, id := range start {
		r := newStandingRecord(t.After, id, t.now)
		putRecord(t.tx, r)
		t.tx.Put(key(openPrefix+id), t.After.Driver, 0)
		t.Made, open[id] = append(t.Made, r.Record), r
	}
	for _, id := range t.After.State.OpenTasks {
		t.Open = append(t.Open, open[id].brief())
	}
	return err
}

func (r record) brief() *kithv1.Task {
	return &kithv1.Task{Id: r.Task.Id, State: r.Task.State, Workers: r.Task.Workers, Standing: r.Task.Standing, Submitted: r.Task.Submitted}
}

// advanceStanding brings a state up to date with its open tasks and the time.
func advanceStanding(state *kithv1.StandingTask, open map[string]record, now time.Time) (start []string, err error) {
	for _, id := range append([]string{}, state.OpenTasks...) {
		if r, found := open[id]; !found {
			standing.Ended(state, id, "", now)
		} else if r.ended() {
			standing.Ended(state, id, failureOf(r.Task), now)
		}
	}
	return standing.Advance(state, now, func() string { return shortHash(rand.Text()) })
}

func failureOf(t *kithv1.Task) string {
	if t.State == kithv1.TaskState_TASK_STATE_SUCCEEDED {
		return ""
	}
	return cmp.Or(t.Error, fmt.Sprint("it exited with code ", t.ExitCode))
}

func newStandingRecord(s *pb.Standing, id string, now time.Time) record {
	spec := s.State.Spec
	task := &kithv1.Task{
		Id: id, Spec: spec.Task, State: kithv1.TaskState_TASK_STATE_WAITING, Submitted: timestamppb.New(now),
		Standing: spec.Name, Kept: spec.Schedule == nil,
	}
	return record{&pb.Record{Task: task, BatchSize: 1, Owner: s.Owner, Submitter: s.Submitter, Publish: task.Kept && !s.State.Unpublished}}
}

// cancel ends tasks, except for ticks that have begun.
func (t standingTx) cancel(ids []string) error {
	records, err := t.tasks(ids)
	for _, id := range ids {
		switch r, found := records[id]; {
		case !found || r.ended():
		case !r.Task.Kept && len(r.Runs) > 0:
			t.Running = append(t.Running, id)
		default:
			t.Cancelled = append(t.Cancelled, proto.CloneOf(r.Record))
			r.cancel()
			putRecord(t.tx, r)
		}
	}
	return err
}

func (t standingTx) remove() error {
	open := t.After.State.OpenTasks
	t.After = nil
	return t.cancel(open)
}

func (t standingTx) drivenBy(id peer.ID) bool { return t.After != nil && peer.ID(t.After.Driver) == id }

// ReseedStanding has the standing tasks of a restored group go on from now: a tick since
// the backup may have run. Those of a recovered group go on as they are.
func ReseedStanding(seeds *replication.Seeds) error {
	if !seeds.FromBackup() {
		return nil
	}
	names, err := seeds.Names(key(standingPrefix))
	for _, name := range names {
		object, err := seeds.Get(key(name))
		if s, _ := decodeStanding(object); s != nil { // a damaged one must not stop a restore
			s.Driver, s.State.Since = nil, timestamppb.Now()
			s.State.OpenTasks, s.State.Copies, s.State.NextTick = nil, nil, nil // Reseed ends them
			err = errors.Join(err, seeds.Put(key(name), encode(s), 0))
		}
		if err != nil {
			return err
		}
	}
	return err
}
