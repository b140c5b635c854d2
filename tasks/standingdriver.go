package tasks

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/access"
	"example.com/kith/internal/run"
	"example.com/kith/monitor"
	"example.com/kith/tasks/standing"
	pb "example.com/kith/tasks/taskpb"
)

// idleLookGap is how often a driver looks at a schedule that has no open task. Timers do not
// follow a clock that is set, or count the time that a machine sleeps.
const idleLookGap = 30 * time.Second

// standingDriver makes the tasks of the standing tasks that name this peer as their
// driver. Each task commits with the state that counts it, so none is made twice.
type standingDriver struct {
	StandingConfig
	self      peer.ID
	store     store
	peers     *peers
	scheduler *scheduler
	running   *run.Group
	resync    chan struct{} // this peer may be the driver of one that it does not know of

	mu     sync.Mutex
	driven map[string]*drivenTask
}

type drivenTask struct {
	changed chan struct{}
	figures StandingFigures
}

// StandingFigures is what a driver last saw of a standing task.
type StandingFigures struct {
	*kithv1.StandingTask
	// Running counts the open tasks that have a worker.
	Running int
}

// update commits a change, and acts on the tasks that it made and cancelled.
func (d *standingDriver) update(ctx context.Context, name string, change func(standingTx) error) (*pb.StandingChange, error) {
	result, err := d.store.updateStanding(ctx, name, d.Now, change)
	if errors.Is(err, api.ErrUnknown) {
		run.Wake(d.resync)
		run.Wake(d.scheduler.resync)
	}
	if err != nil {
		return nil, err
	}
	var stopped []*pb.Run
	for _, r := range result.Cancelled {
		d.scheduler.forget(func(id string) bool { return id == r.Task.Id })
		stopped = append(stopped, r.Runs...)
	}
	d.peers.alert(ctx, stopped)
	for _, r := range result.Made {
		d.scheduler.add(record{r}, nil)
	}
	return result, nil
}

// drive has a standing task looked at now, and from then on while this peer is its driver.
func (d *standingDriver) drive(name string) {
	d.scheduler.mark.set()
	d.mu.Lock()
	defer d.mu.Unlock()
	if t := d.driven[name]; t != nil {
		run.Wake(t.changed)
		return
	}
	t := &drivenTask{changed: make(chan struct{}, 1)}
	d.driven[name] = t
	d.running.Start(func(ctx context.Context) { d.loop(ctx, name, t) })
}

func (d *standingDriver) loop(ctx context.Context, name string, t *drivenTask) {
	for {
		figures, err := d.step(ctx, name)
		wait := recheckEvery
		switch {
		case transient(err):
			wait = recheckEvery / 2
		case err != nil:
			wait = idleLookGap
			d.Logger.Log(ctx, levelUnlessOver(ctx), "cannot advance a schedule or kept task", "name", name, "error", err)
		case d.report(name, t, figures):
			return
		case len(figures.GetOpenTasks()) > 0:
			wait = standing.Wait(figures.StandingTask, d.Now(), recheckEvery)
		case figures.StandingTask != nil:
			wait = standing.Wait(figures.StandingTask, d.Now(), idleLookGap)
		}
		select {
		case <-t.changed:
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
	}
}

func levelUnlessOver(ctx context.Context) slog.Level {
	if ctx.Err() != nil {
		return slog.LevelDebug
	}
	return slog.LevelWarn
}

// report keeps the figures of a step. Without any it forgets the task, unless that has changed since.
func (d *standingDriver) report(name string, t *drivenTask, figures StandingFigures) (forgotten bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	t.figures = figures
	forgotten = figures.StandingTask == nil && len(t.changed) == 0
	if forgotten {
		delete(d.driven, name)
	}
	return forgotten
}

// step does what is due. It returns no figures if this peer is not the driver. While
// nothing is due it only reads.
func (d *standingDriver) step(ctx context.Context, name string) (StandingFigures, error) {
	seen, err := d.store.readStanding(ctx, name)
	if err != nil || peer.ID(seen.GetDriver()) != d.self {
		return StandingFigures{}, err
	}
	if withdrawn, err := d.grantWithdrawn(ctx, seen); err != nil {
		return StandingFigures{}, err
	} else if withdrawn {
		return StandingFigures{}, d.endWithdrawn(ctx, seen)
	}
	open, err := d.store.readAll(ctx, seen.State.OpenTasks)
	if err != nil {
		return StandingFigures{}, err
	}
	figures := StandingFigures{StandingTask: proto.CloneOf(seen.State)}
	for _, r := range open {
		if r.Task.State == kithv1.TaskState_TASK_STATE_RUNNING {
			figures.Running++
		}
	}
	if _, err := advanceStanding(figures.StandingTask, open, d.Now()); err != nil || proto.Equal(figures.StandingTask, seen.State) {
		return figures, err
	}
	result, err := d.update(ctx, name, func(t standingTx) error {
		if !t.drivenBy(d.self) {
			return nil
		}
		return t.advance()
	})
	figures.StandingTask = result.GetAfter().GetState()
	return figures, err
}

// readAll returns the records of those that have not expired.
func (s store) readAll(ctx context.Context, ids []string) (map[string]record, error) {
	var mu sync.Mutex
	records := map[string]record{}
	var reads errgroup.Group
	reads.SetLimit(parallelism)
	for _, id := range ids {
		reads.Go(func() error {
			r, err := s.read(ctx, id)
			if errors.Is(err, api.ErrNotFound) {
				return nil
			}
			mu.Lock()
			defer mu.Unlock()
			records[id] = r
			return err
		})
	}
	return records, reads.Wait()
}

// grantWithdrawn reports whether a guest or token has lost a grant on which its standing task rests.
func (d *standingDriver) grantWithdrawn(ctx context.Context, s *pb.Standing) (bool, error) {
	if s.Owner == "" {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTime)
	defer cancel()
	grants, err := d.Grants(ctx, access.Role(s.Submitter.GetRole()), s.Submitter.GetId())
	spec := s.State.Spec
	published := spec.Schedule == nil && !s.State.Unpublished
	return !grants.Allows(access.Task, "", spec.Task.Name) || published && !mayPublish(grants, spec.Name), err
}

// mayPublish wants more than the grant to use a service: a copy is published as a member's own.
func mayPublish(grants access.Grants, name string) bool {
	return grants.Allows(access.Service, "", name) && grants.Allows(access.Task, "", name)
}

func (d *standingDriver) endWithdrawn(ctx context.Context, seen *pb.Standing) error {
	_, err := d.update(ctx, seen.State.Spec.Name, func(t standingTx) error {
		if !proto.Equal(t.After, seen) {
			return api.Errorf(api.ErrUnavailable, "it has changed meanwhile")
		}
		return t.remove()
	})
	if err == nil {
		d.Logger.Info("stopped a "+standing.Kind(seen.State.Spec)+" whose grant has ended", "name", seen.State.Spec.Name, "of", seen.Submitter.GetName())
	}
	return err
}

// adopt sweeps whenever a standing task may be without its driver, and at growing
// gaps after that, since a dying peer's commit may land late. Otherwise it sends nothing.
func (d *standingDriver) adopt(ctx context.Context) {
	death := make(chan struct{}, 1)
	defer d.peers.monitor.Watch(func(m monitor.Member) {
		if m.State >= monitor.Dead {
			run.Wake(death)
		}
	})()
	d.scheduler.awaitFirstSweep(ctx)
	renewed := d.store.groups.NextIncarnation()
	ownSweeps := 1
	for gap, next := firstSweepGap, time.After(firstSweepGap); ; {
		select {
		case <-death:
			gap = firstSweepGap
		case <-d.resync:
			gap, ownSweeps = firstSweepGap, 4
		case <-renewed:
			renewed = d.store.groups.NextIncarnation()
			gap, ownSweeps = firstSweepGap, 4
		case <-next:
		case <-ctx.Done():
			return
		}
		if err := d.sweep(ctx, ownSweeps > 0); err != nil {
			gap = firstSweepGap
		} else {
			ownSweeps = max(ownSweeps-1, 0)
		}
		next = nil
		if gap <= lastSweepGap {
			next, gap = time.After(gap), 2*gap
		}
	}
}

// sweep drives this peer's own and, on a replica, those of peers that are gone. Every
// replica tries, because the preferred one may be of a release that knows none.
func (d *standingDriver) sweep(ctx context.Context, own bool) error {
	if !own && !d.isReplica() {
		return nil
	}
	all, err := d.store.allStanding(ctx)
	var takeovers errgroup.Group
	takeovers.SetLimit(parallelism)
	for _, s := range all {
		name, driver := s.State.Spec.Name, peer.ID(s.Driver)
		if m, known := d.peers.monitor.Member(driver); driver == d.self {
			d.drive(name)
		} else if (!known || m.State >= monitor.Dead) && d.isReplica() {
			takeovers.Go(func() error { return d.takeOver(ctx, name, driver) })
		}
	}
	return errors.Join(err, takeovers.Wait())
}

func (d *standingDriver) isReplica() bool {
	return slices.Contains(d.Replicas(), d.self)
}

func (d *standingDriver) takeOver(ctx context.Context, name string, from peer.ID) error {
	_, err := d.update(ctx, name, func(t standingTx) error {
		if t.drivenBy(from) {
			t.After.Driver = []byte(d.self)
		}
		return nil
	})
	d.drive(name)
	return err
}

func (d *standingDriver) figures() (all []StandingFigures) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, t := range d.driven {
		if t.figures.StandingTask != nil {
			all = append(all, t.figures)
		}
	}
	return all
}
