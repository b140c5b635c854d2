package client

import (
	"context"
	"time"

	kithv1 "example.com/kith/api/kith/v1"
)

// TaskAttempt is one run of a task.
type TaskAttempt struct {
	// Number counts from 1, in the order in which the runs began.
	Number int    `json:"number"`
	Worker string `json:"worker"`
	// Started is zero if the worker is of the first release, and Ended while it runs.
	Started time.Time `json:"started,omitzero"`
	Ended   time.Time `json:"ended,omitzero"`
	// Outcome is "running", "succeeded", "failed", "lost" or "stopped".
	Outcome string `json:"outcome"`
	// ExitCode is -1 unless it has succeeded or failed.
	ExitCode int    `json:"exit_code"`
	Error    string `json:"error,omitempty"`
	// LastLines is the end of its standard output and standard error.
	LastLines string `json:"last_lines"`
}

// RetrySpec says what RetryTasks does besides running failures again.
type RetrySpec struct {
	// Cancelled runs the tasks that were cancelled too.
	Cancelled bool
	// WantsResult sets that of the tasks' TaskSpec.
	WantsResult bool
}

// RetryTasks runs a task, or those of a batch, again if they have failed. They keep their ids,
// inputs and attempts. It returns them, which may be none.
func (c *Client) RetryTasks(ctx context.Context, id string, spec RetrySpec) (Submission, error) {
	res, err := write(ctx, c.tasks().RetryTasks, &kithv1.RetryTasksRequest{Id: id, Cancelled: spec.Cancelled, WantsResult: spec.WantsResult})
	return Submission{id, append([]string{}, res.GetTaskIds()...)}, err
}

func toAttempt(a *kithv1.TaskAttempt) TaskAttempt {
	attempt := TaskAttempt{
		Number: int(a.GetNumber()), Worker: a.GetWorker(), Started: timeOrZero(a.GetStarted()), Ended: timeOrZero(a.GetEnded()),
		Outcome: a.GetOutcome(), ExitCode: int(a.GetExitCode()), Error: a.GetError(), LastLines: a.GetLastLines(),
	}
	if attempt.Outcome != "succeeded" && attempt.Outcome != "failed" {
		attempt.ExitCode = -1
	}
	return attempt
}
