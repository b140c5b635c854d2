package tasks

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/access"
	"example.com/kith/internal/run"
	"example.com/kith/tasks/standing"
	pb "example.com/kith/tasks/taskpb"
)

// What one guest or token may have, counting each schedule as one copy.
const maxStandingPerOwner, maxCopiesPerOwner = 16, 64

// StandingConfig names what Standing needs beside a Service.
type StandingConfig struct {
	// Replicas returns those of the main group, as last heard of.
	Replicas func() []peer.ID
	// Grants returns the present grants of a guest or token: none if it is gone.
	Grants func(ctx context.Context, role access.Role, id string) (access.Grants, error)
	// Now is the time of day by which ticks are due.
	Now    func() time.Time
	Logger *slog.Logger
}

// Standing has the schedules and kept tasks. Each is a record in the main group, from
// which one peer, its driver, makes ordinary tasks.
type Standing struct {
	driver  *standingDriver
	setting run.Mutex // so that calls at once cannot all pass the limits
}

// StartStanding takes up those that this peer drives. Close it before the Service.
func StartStanding(s *Service, cfg StandingConfig) *Standing {
	running, _ := run.NewGroup()
	d := &standingDriver{
		StandingConfig: cfg, self: s.peers.self, store: s.store, peers: s.peers, scheduler: s.scheduler,
		running: running, resync: make(chan struct{}, 1), driven: map[string]*drivenTask{},
	}
	running.Start(d.adopt)
	return &Standing{driver: d}
}

// Close leaves this peer's standing tasks to a replica.
func (s *Standing) Close() error { return s.driver.running.Close() }

// Figures describes those that this peer drives, without asking another.
func (s *Standing) Figures() []StandingFigures { return s.driver.figures() }

// mayManage is the rule of record.visibleTo, for a standing task.
func mayManage(caller *access.Caller, s *pb.Standing) bool {
	return s != nil && (caller == nil || s.Owner == caller.Owner() && caller.Allows(access.Task, "", s.State.Spec.Task.Name))
}

// Set stores a spec that has been checked, and makes this peer its driver.
func (s *Standing) Set(ctx context.Context, spec *kithv1.StandingSpec) (*kithv1.SetStandingTaskResponse, error) {
	d, caller := s.driver, access.CallerOf(ctx)
	submitter, unpublished := d.peers.submitter(ctx), false
	if caller != nil && spec.Schedule == nil {
		grants, _ := caller.Grants()
		unpublished = !mayPublish(grants, spec.Name)
	}
	if _, err := d.peers.matching(ctx, poolKeyOf(record{&pb.Record{Task: &kithv1.Task{Spec: spec.Task}, Submitter: submitter}})); err != nil {
		return nil, err
	}
	if caller != nil {
		s.setting.Lock()
		defer s.setting.Unlock()
	}
	if err := s.checkRoom(ctx, caller.Owner(), spec); err != nil {
		return nil, err
	}
	result, err := d.update(ctx, spec.Name, func(t standingTx) error {
		if t.After == nil {
			t.After = &pb.Standing{State: &kithv1.StandingTask{Unpublished: unpublished}, Owner: caller.Owner()}
		} else if caller != nil && t.After.Owner != caller.Owner() {
			return api.Errorf(api.ErrDenied, "permission denied: another has the name %.64q; choose a new one", spec.Name)
		}
		state := t.After.State
		cancel, err := standing.Replace(state, spec, t.now)
		if err != nil {
			return err
		}
		if t.After.Owner != caller.Owner() || state.Unpublished != unpublished { // its copies run on other terms
			cancel = append(cancel, standing.DropCopies(state, 0)...)
		}
		t.After.Driver, t.After.Owner, t.After.Submitter, state.Unpublished = []byte(d.self), caller.Owner(), submitter, unpublished
		if err := t.cancel(cancel); err != nil {
			return err
		}
		for _, r := range t.Cancelled { // or a tick would count as failed
			state.OpenTasks = slices.DeleteFunc(state.OpenTasks, func(id string) bool { return id == r.Task.Id })
		}
		return t.advance()
	})
	if err != nil {
		return nil, err
	}
	d.drive(spec.Name)
	return &kithv1.SetStandingTaskResponse{Standing: result.After.GetState(), Tasks: result.Open}, nil
}

func (s *Standing) checkRoom(ctx context.Context, owner string, spec *kithv1.StandingSpec) error {
	others, err := s.driver.store.allStanding(ctx)
	others = slices.DeleteFunc(others, func(other *pb.Standing) bool { return other.State.Spec.Name == spec.Name })
	owned, copies := 1, max(spec.Copies, 1)
	for _, other := range others {
		if other.Owner == owner {
			owned, copies = owned+1, copies+max(other.State.Spec.Copies, 1)
		}
	}
	switch {
	case len(others) >= api.MaxStandingTasks:
		return api.Errorf(api.ErrInvalid, "the network has its limit of %d schedules and kept tasks; stop one first", api.MaxStandingTasks)
	case owner != "" && (owned > maxStandingPerOwner || copies > maxCopiesPerOwner):
		return api.Errorf(api.ErrInvalid, "a guest or token may have %d schedules and kept tasks, with %d copies in all; stop one first", maxStandingPerOwner, maxCopiesPerOwner)
	}
	return err
}

// Stop removes one, and returns the ids of its ticks that run on.
func (s *Standing) Stop(ctx context.Context, name string) (running []string, err error) {
	result, err := s.driver.update(ctx, name, func(t standingTx) error {
		if !mayManage(access.CallerOf(ctx), t.After) {
			return errNoStanding(name)
		}
		return t.remove()
	})
	if err == nil {
		s.driver.drive(name) // which forgets it
	}
	return result.GetRunning(), err
}

// List returns the one of a name, or all if that is empty.
func (s *Standing) List(ctx context.Context, name string) (*kithv1.ListStandingTasksResponse, error) {
	st := s.driver.store
	found := make([]*pb.Standing, 1)
	var err error
	if name == "" {
		found, err = st.allStanding(ctx)
	} else {
		found[0], err = st.readStanding(ctx, name)
	}
	if err != nil {
		return nil, err
	}
	res := &kithv1.ListStandingTasksResponse{}
	var ids []string
	for _, one := range found {
		if mayManage(access.CallerOf(ctx), one) {
			res.Standing, ids = append(res.Standing, one.State), append(ids, one.State.OpenTasks...)
		}
	}
	if name != "" && len(res.Standing) == 0 {
		return nil, errNoStanding(name)
	}
	records, err := st.readAll(ctx, ids)
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		if r, found := records[id]; found && !r.ended() {
			res.Tasks = append(res.Tasks, r.brief())
		}
	}
	return res, nil
}
