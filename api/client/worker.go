package client

import (
	"context"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
)

// Worker is the client's peer as a place where tasks run.
type Worker struct {
	Draining bool `json:"draining"`
	// Drained says that it is draining and has no runs, so that no task suffers if it is turned off.
	Drained bool `json:"drained"`
	Slots   int  `json:"slots"`
	// Runs includes those that have yet to store their results.
	Runs      []WorkerRun   `json:"runs"`
	Resources []WorkerItems `json:"resources"`
	// Hindrances says, once it is drained, what else turning it off would hold up.
	Hindrances []string `json:"hindrances"`
}

// WorkerRun is a run of a task on a Worker.
type WorkerRun struct {
	TaskID string `json:"id"`
	// Name is the listed command, or empty for an operation.
	Name string `json:"task"`
}

// WorkerItems counts a Worker's items of one kind, such as its GPUs.
type WorkerItems struct {
	Kind  string `json:"kind"`
	Total int    `json:"total"`
	Held  int    `json:"held"`
}

func (c *Client) worker() kithv1connect.WorkerServiceClient {
	return kithv1connect.NewWorkerServiceClient(c.rpc)
}

// Worker returns the peer's slots, items and runs.
func (c *Client) Worker(ctx context.Context) (Worker, error) {
	res, err := read(ctx, c.worker().GetWorker, &kithv1.GetWorkerRequest{})
	w := res.GetWorker()
	return Worker{
		Draining: w.GetDraining(), Drained: w.GetDraining() && len(w.GetRuns()) == 0, Slots: int(w.GetSlots()),
		Runs: convertAll(w.GetRuns(), func(r *kithv1.WorkerRun) WorkerRun { return WorkerRun{r.GetTaskId(), r.GetName()} }),
		Resources: convertAll(w.GetResources(), func(r *kithv1.WorkerItems) WorkerItems {
			return WorkerItems{r.GetKind(), int(r.GetTotal()), int(r.GetHeld())}
		}),
		Hindrances: append([]string{}, w.GetHindrances()...),
	}, err
}

// Drain has the peer take no new tasks and hand on its kept ones, until UndoDrain and across
// restarts. It does not wait for the other runs; Worker says when none is left.
func (c *Client) Drain(ctx context.Context) error {
	_, err := write(ctx, c.worker().Drain, &kithv1.DrainRequest{})
	return err
}

// UndoDrain has the peer take tasks again.
func (c *Client) UndoDrain(ctx context.Context) error {
	_, err := write(ctx, c.worker().Drain, &kithv1.DrainRequest{Undo: true})
	return err
}
