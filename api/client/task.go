package client

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
)

// TaskSpec says what to run.
type TaskSpec struct {
	// Name is a command that the workers' configuration lists, or with Object, a TYPE.OP.
	Name string `json:"task"`
	// Args follow the command's own. An operation takes one at most.
	Args []string `json:"args"`
	// Where is a CEL expression that a worker must match.
	Where string `json:"where,omitempty"`
	// Threads is how many copies run at once, on different peers. 0 means 1.
	Threads int `json:"threads"`
	// Object and Group name what an operation runs on.
	Object string `json:"object,omitempty"`
	Group  string `json:"group,omitempty"`
	// Retries is how many times a command that fails is run again, up to 100.
	Retries int `json:"retries,omitempty"`
	// Inputs, from UploadInputs, are what the command finds in $PEER_INPUT.
	Inputs []TaskInput `json:"inputs,omitempty"`
	// WantsResult keeps the task from workers of the first release, which have no $PEER_OUTPUT.
	WantsResult bool `json:"wants_result,omitempty"`
}

// TaskState is how far a task has got.
type TaskState string

// The states. A task whose runs are all lost is waiting again; the last three are final.
const (
	TaskWaiting   TaskState = "waiting"
	TaskRunning   TaskState = "running"
	TaskSucceeded TaskState = "succeeded"
	TaskFailed    TaskState = "failed"
	TaskCancelled TaskState = "cancelled"
)

// Task is the state of a task, which is kept for 24 hours after its end.
type Task struct {
	ID string `json:"id"`
	TaskSpec
	State TaskState `json:"state"`
	// Standing names the schedule or kept task that made it.
	Standing string `json:"standing,omitempty"`
	// External says in words how its latest job stands in Slurm or Kubernetes.
	External string `json:"external,omitempty"`
	// WaitingFor says in words what a waiting task waits for. WatchTasks leaves it empty.
	WaitingFor string `json:"waiting_for,omitempty"`
	// Workers names the peers that run it, or the one whose result counts.
	Workers []string `json:"workers"`
	// Runs counts the runs that have begun, and Checkpoints those that a command has saved.
	Runs        int `json:"runs"`
	Checkpoints int `json:"checkpoints"`
	// ExitCode is the command's, or 1 if the task ended without one. It is -1 before the end.
	ExitCode int `json:"exit_code"`
	// Error says why it did not succeed, unless the exit code says it all.
	Error     string    `json:"error,omitempty"`
	Submitted time.Time `json:"submitted"`
	// Ended is zero until the state is final.
	Ended time.Time `json:"ended,omitzero"`
	// Attempts has its latest 128 runs.
	Attempts []TaskAttempt `json:"attempts"`
	// ResultBytes is the size of what SaveResult fetches; 0 if the task has left no files.
	ResultBytes int64 `json:"result_bytes"`
}

// Submission names what SubmitTask has stored.
type Submission struct {
	// ID is the task's, or the batch's.
	ID string `json:"id"`
	// Tasks has the id of each task. With ForEach they are in its order.
	Tasks []string `json:"tasks"`
}

// TaskNews is what WatchTasks yields.
type TaskNews struct {
	Tasks []Task
	// CutOff says that the peer cannot reach the quorum. It keeps trying.
	CutOff bool
}

// TaskOutput is a piece of a task's output.
type TaskOutput struct {
	Stdout, Stderr []byte
	// Restart says that the pieces before came from a run that does not count.
	Restart bool
}

const (
	optOnAll   = "OnAll"
	optForEach = "ForEach"
)

// OnAll makes SubmitTask store a batch, with a task for every live peer that matches.
func OnAll() Option { return Option{optOnAll, func(o *options) { o.onAll = true }} }

// ForEach makes SubmitTask store a batch, with a task for each of up to 10,000 last arguments.
func ForEach(args []string) Option {
	return Option{optForEach, func(o *options) { o.each = append([]string{}, args...) }}
}

func (c *Client) tasks() kithv1connect.TaskServiceClient {
	return kithv1connect.NewTaskServiceClient(c.rpc)
}

// SubmitTask stores a task on a quorum, after which it runs even if this peer
// dies. A command may run more than once; exactly one result counts. It fails with
// api.ErrNotFound if no live peer could run it. It takes RequestID, and OnAll, or ForEach and EachInputs.
func (c *Client) SubmitTask(ctx context.Context, spec TaskSpec, opts ...Option) (Submission, error) {
	o, err := gather("SubmitTask", opts, optRequestID, optOnAll, optForEach, optEachInputs)
	message, mistake := spec.message()
	if err = cmp.Or(err, mistake); err != nil {
		return Submission{}, err
	}
	if o.each != nil && len(o.each) == 0 {
		return Submission{}, api.Errorf(api.ErrInvalid, "the batch is empty: it has no arguments to run the task with")
	}
	if spec.Retries > 0 || spec.WantsResult { // a peer of the first release would take the task, and ignore them
		if _, err := read(ctx, c.taskFiles().CheckTaskInputs, &kithv1.CheckTaskInputsRequest{Task: spec.Name}); err != nil {
			return Submission{}, err
		}
	}
	res, err := write(ctx, c.tasks().SubmitTasks, &kithv1.SubmitTasksRequest{
		Spec: message, All: o.onAll, Each: o.each, RequestId: o.requestID,
		EachInputs: convertAll(o.eachInputs, func(own []TaskInput) *kithv1.TaskInputs { return &kithv1.TaskInputs{Inputs: fromInputs(own)} }),
	})
	return Submission{res.GetId(), res.GetTaskIds()}, err
}

// Tasks returns a task, those of a batch, or with an empty id all, the oldest first.
func (c *Client) Tasks(ctx context.Context, id string) ([]Task, error) {
	tasks := []Task{}
	for req := (&kithv1.ListTasksRequest{Id: id}); ; {
		res, err := read(ctx, c.tasks().ListTasks, req)
		if err != nil {
			return nil, err
		}
		tasks = append(tasks, convertAll(res.GetTasks(), toTask)...)
		if req.PageToken = res.GetNextPageToken(); req.PageToken == "" {
			slices.SortFunc(tasks, func(a, b Task) int { return cmp.Or(a.Submitted.Compare(b.Submitted), cmp.Compare(a.ID, b.ID)) })
			return tasks, nil
		}
	}
}

// WatchTasks yields a task or a batch, and its changes. It ends when all of it has
// ended, and otherwise with an error. A task may be yielded unchanged.
func (c *Client) WatchTasks(ctx context.Context, id string) iter.Seq2[TaskNews, error] {
	return func(yield func(TaskNews, error) bool) {
		err := receiveToEnd(ctx, c.tasks().WatchTasks, &kithv1.WatchTasksRequest{Id: id}, func(res *kithv1.WatchTasksResponse) bool {
			return yield(TaskNews{convertAll(res.GetTasks(), toTask), res.GetCutOff()}, nil)
		})
		if err != nil {
			yield(TaskNews{}, err)
		}
	}
}

// TaskOutput yields the output that counts, of a task that has ended, and otherwise
// what its oldest run has written so far. With the option Wait it goes on until the end.
func (c *Client) TaskOutput(ctx context.Context, id string, opts ...Option) iter.Seq2[TaskOutput, error] {
	return func(yield func(TaskOutput, error) bool) {
		o, err := gather("TaskOutput", opts, optWait)
		if err == nil {
			err = receiveToEnd(ctx, c.tasks().ReadTaskOutput, &kithv1.ReadTaskOutputRequest{Id: id, Follow: o.wait}, func(res *kithv1.ReadTaskOutputResponse) bool {
				signOfLife := len(res.GetStdout())+len(res.GetStderr()) == 0 && !res.GetRestart()
				return signOfLife || yield(TaskOutput{res.GetStdout(), res.GetStderr(), res.GetRestart()}, nil)
			})
		}
		if err != nil {
			yield(TaskOutput{}, err)
		}
	}
}

// CancelTasks ends a task or a batch, and returns how many had not ended yet.
func (c *Client) CancelTasks(ctx context.Context, id string) (cancelled int, err error) {
	res, err := write(ctx, c.tasks().CancelTasks, &kithv1.CancelTasksRequest{Id: id})
	return int(res.GetCancelled()), err
}

// SaveCheckpoint is for a command that runs as a task: run is its PEER_TASK_RUN, and
// the client's peer is that in its PEER_DATA_DIR. A later run finds the data, of up
// to 4 MiB, in the file PEER_CHECKPOINT. api.ErrCondition means that it should stop.
func (c *Client) SaveCheckpoint(ctx context.Context, run string, data []byte) error {
	_, err := write(ctx, c.tasks().SaveCheckpoint, &kithv1.SaveCheckpointRequest{Run: run, Data: data})
	return err
}

func (spec TaskSpec) message() (*kithv1.TaskSpec, error) {
	switch {
	case spec.Threads < 0 || spec.Threads > api.MaxTaskThreads:
		return nil, api.Errorf(api.ErrInvalid, "a task cannot have %d threads; give 1 to %d", spec.Threads, api.MaxTaskThreads)
	case spec.Retries < 0 || spec.Retries > api.MaxTaskRetries:
		return nil, api.Errorf(api.ErrInvalid, "a task cannot have %d retries; give 0 to %d", spec.Retries, api.MaxTaskRetries)
	}
	return &kithv1.TaskSpec{
		Name: spec.Name, Args: spec.Args, Where: spec.Where, Threads: uint32(spec.Threads), Object: spec.Object, Group: spec.Group,
		Retries: uint32(spec.Retries), Inputs: fromInputs(spec.Inputs), WantsResult: spec.WantsResult,
	}, nil
}

func toTaskSpec(spec *kithv1.TaskSpec) TaskSpec {
	return TaskSpec{
		Name: spec.GetName(), Args: append([]string{}, spec.GetArgs()...), Where: spec.GetWhere(), Threads: int(max(spec.GetThreads(), 1)),
		Object: spec.GetObject(), Group: spec.GetGroup(),
		Retries: int(spec.GetRetries()), Inputs: convertAll(spec.GetInputs(), toInput), WantsResult: spec.GetWantsResult(),
	}
}

func toTask(t *kithv1.Task) Task {
	task := Task{
		ID:       t.GetId(),
		TaskSpec: toTaskSpec(t.GetSpec()),
		State:    TaskState(strings.ToLower(strings.TrimPrefix(t.GetState().String(), "TASK_STATE_"))),
		Workers:  append([]string{}, t.GetWorkers()...), Runs: int(t.GetRuns()), Checkpoints: int(t.GetCheckpoints()),
		ExitCode: int(t.GetExitCode()), Error: t.GetError(), Submitted: timeOrZero(t.GetSubmitted()), Ended: timeOrZero(t.GetEnded()),
		Attempts: convertAll(t.GetAttempts(), toAttempt), ResultBytes: int64(t.GetResultBytes()),
	}
	task.WaitingFor, task.Standing, task.External = t.GetWaitingFor(), t.GetStanding(), t.GetExternal()
	if task.Ended.IsZero() {
		task.ExitCode = -1
	}
	return task
}
