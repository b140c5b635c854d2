package client

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
)

// Schedule says when ScheduleTask starts a task.
type Schedule struct {
	// Cron has five fields, six with seconds first, or is a word such as @daily or "@every 90s".
	Cron string `json:"cron"`
	// TimeZone is a name such as Europe/Berlin. The default is UTC.
	TimeZone string `json:"time_zone,omitempty"`
	// Overlap starts a tick even if an earlier one has not ended.
	Overlap bool `json:"overlap"`
	// MaxDelay is how late a tick may start. With 0, the latest always does.
	MaxDelay time.Duration `json:"max_delay_ns,omitempty"`
}

// StandingTask is a schedule or a kept task. Either makes ordinary tasks until it is stopped.
type StandingTask struct {
	Name string `json:"name"`
	TaskSpec
	// Schedule is nil for a kept task, and Copies is 0 for a schedule.
	Schedule *Schedule `json:"schedule,omitempty"`
	Copies   int       `json:"copies,omitempty"`
	// Since is when it was last changed.
	Since time.Time `json:"since"`
	// Open has its tasks that have not ended, the oldest first.
	Open []OpenTask `json:"open"`
	// LastTask is the id of the task that it made last.
	LastTask string `json:"last_task,omitempty"`
	// Started counts its tasks, and Failed those that ended with no success, the last with LastError.
	Started   uint64 `json:"started"`
	Failed    uint64 `json:"failed"`
	LastError string `json:"last_error,omitempty"`
	// FailingSince is set for a schedule whose latest run has failed.
	FailingSince time.Time `json:"failing_since,omitzero"`
	// Skipped counts the ticks that would have overlapped, and Missed those that no peer could start in time.
	Skipped uint64 `json:"skipped"`
	Missed  uint64 `json:"missed"`
	// Next is the time of the next tick, or of the next restart if a copy awaits one.
	Next time.Time `json:"next,omitzero"`
	// Unpublished says that its guest or token may not publish the copies as a service.
	Unpublished bool `json:"unpublished,omitempty"`
}

// OpenTask is a tick or a copy. Tasks tells more of it.
type OpenTask struct {
	ID      string    `json:"id"`
	State   TaskState `json:"state"`
	Workers []string  `json:"workers"`
}

func (c *Client) standing() kithv1connect.StandingTaskServiceClient {
	return kithv1connect.NewStandingTaskServiceClient(c.rpc)
}

// ScheduleTask starts a listed command at each tick, once in the whole network. It replaces
// any schedule of that name, and is safe to repeat. It fails with api.ErrNotFound if no live
// peer could run the command.
func (c *Client) ScheduleTask(ctx context.Context, name string, task TaskSpec, when Schedule) (StandingTask, error) {
	schedule := &kithv1.Schedule{Cron: when.Cron, TimeZone: when.TimeZone, Overlap: when.Overlap}
	if when.MaxDelay != 0 {
		schedule.MaxDelay = durationpb.New(when.MaxDelay)
	}
	return c.setStanding(ctx, task, &kithv1.StandingSpec{Name: name, Schedule: schedule})
}

// KeepTask holds copies of a listed command running. A repeat with the same task changes
// only their number; one with another replaces them. It fails like ScheduleTask.
func (c *Client) KeepTask(ctx context.Context, name string, task TaskSpec, copies int) (StandingTask, error) {
	if copies < 1 || copies > api.MaxKeptCopies {
		return StandingTask{}, api.Errorf(api.ErrInvalid, "a kept task may have 1 to %d copies, not %d", api.MaxKeptCopies, copies)
	}
	return c.setStanding(ctx, task, &kithv1.StandingSpec{Name: name, Copies: uint32(copies)})
}

func (c *Client) setStanding(ctx context.Context, task TaskSpec, spec *kithv1.StandingSpec) (_ StandingTask, err error) {
	if spec.Task, err = task.message(); err != nil {
		return StandingTask{}, err
	}
	res, err := write(ctx, c.standing().SetStandingTask, &kithv1.SetStandingTaskRequest{Spec: spec})
	if err != nil {
		return StandingTask{}, err
	}
	return toStanding(res.GetStanding(), res.GetTasks()), nil
}

// StandingTasks returns the schedule or kept task of a name, or with an empty name all, by name.
func (c *Client) StandingTasks(ctx context.Context, name string) ([]StandingTask, error) {
	res, err := read(ctx, c.standing().ListStandingTasks, &kithv1.ListStandingTasksRequest{Name: name})
	if err != nil {
		return nil, err
	}
	return convertAll(res.GetStanding(), func(s *kithv1.StandingTask) StandingTask { return toStanding(s, res.GetTasks()) }), nil
}

// StopTask ends a schedule or a kept task. Ticks that are running go on, and it returns their ids.
func (c *Client) StopTask(ctx context.Context, name string) (running []string, err error) {
	res, err := write(ctx, c.standing().StopStandingTask, &kithv1.StopStandingTaskRequest{Name: name})
	return append([]string{}, res.GetRunning()...), err
}

func toStanding(s *kithv1.StandingTask, open []*kithv1.Task) StandingTask {
	spec := s.GetSpec()
	standing := StandingTask{
		Name: spec.GetName(), TaskSpec: toTaskSpec(spec.GetTask()), Copies: int(spec.GetCopies()),
		Since: timeOrZero(s.GetSince()), Open: []OpenTask{}, LastTask: s.GetLastTask(), Started: s.GetStarted(), Failed: s.GetFailed(),
		LastError: s.GetLastError(), Skipped: s.GetSkipped(), Missed: s.GetMissed(), Next: timeOrZero(s.GetNextTick()), Unpublished: s.GetUnpublished(),
		FailingSince: timeOrZero(s.GetFailingSince()),
	}
	if when := spec.GetSchedule(); when != nil {
		standing.Schedule = &Schedule{when.GetCron(), when.GetTimeZone(), when.GetOverlap(), when.GetMaxDelay().AsDuration()}
	}
	for _, c := range s.GetCopies() {
		if restart := c.GetStart().AsTime(); c.GetTask() == "" && (standing.Next.IsZero() || restart.Before(standing.Next)) {
			standing.Next = restart
		}
	}
	for _, t := range open {
		if t.GetStanding() == standing.Name {
			task := toTask(t)
			standing.Open = append(standing.Open, OpenTask{task.ID, task.State, task.Workers})
		}
	}
	return standing
}
