package tasks

import (
	"context"
	"slices"
	"strings"

	"example.com/kith/discovery"
	"example.com/kith/internal/child"
	"example.com/kith/replication"
	"example.com/kith/tasks/external"
)

const (
	// keptOutputBytes is how much of the end of each stream a kept task's copy holds.
	keptOutputBytes = 64 << 10
	maxReportBytes  = 400
)

// launch runs a listed command to its end, as child.Run does, here or through another scheduler.
func (r *activeRun) launch(ctx context.Context, claimed record, spec child.Spec) error {
	if claimed.Task.Kept {
		r.output.keepLast(keptOutputBytes)
		spec.MaxOutput = 0
	}
	if !r.command.Via.IsZero() {
		return r.external.Run(ctx, r.command.Via, r.externalJob(ctx, spec))
	}
	if claimed.Publish && r.command.Port != 0 {
		withdraw, err := r.publish(claimed.Task.Standing)
		if err != nil {
			return err
		}
		// Clients are to go elsewhere as soon as the copy is told to stop.
		defer context.AfterFunc(ctx, withdraw)()
		defer withdraw()
	}
	return child.Run(ctx, spec)
}

// publish makes the command's port a service, which is found while it accepts connections.
func (r *activeRun) publish(name string) (withdraw func(), err error) {
	source := "task " + r.token
	service := discovery.Spec{Name: name, Port: r.command.Port, Allow: r.command.Allow, Attrs: map[string]string{"task": r.id}, Check: discovery.Check{TCP: true}}
	withdraw = func() { _ = r.peers.directory.Publish(source, nil) } // it fails only when the peer is closing
	return withdraw, r.peers.directory.Publish(source, []discovery.Spec{service})
}

// externalJob leaves out the variables that mean something only on this machine.
func (r *activeRun) externalJob(ctx context.Context, spec child.Spec) external.Job {
	job := external.Job{
		Command: spec.Command, Dir: spec.Dir, Env: slices.Clone(r.command.Env), Stdout: spec.Stdout, Stderr: spec.Stderr,
		Timeout: spec.Timeout, MaxMemory: spec.MaxMemory, MaxOutput: spec.MaxOutput,
		Report: func(state string) { r.reportExternal(ctx, state) },
	}
	for _, variable := range spec.Env {
		switch name, value, _ := strings.Cut(variable, "="); name {
		case "PEER_TASK_ID", "PEER_NAME":
			job.Env = append(job.Env, variable)
		case "PEER_INPUT":
			job.Input = value
		case "PEER_OUTPUT":
			job.Output = value
		}
	}
	return job
}

// reportExternal does not wait for a quorum: the job's state is only for people to read.
func (r *activeRun) reportExternal(ctx context.Context, state string) {
	ctx, cancel := context.WithTimeout(ctx, lookupTime)
	defer cancel()
	_, _, err := r.store.update(ctx, r.id, func(rec record, _ *replication.Tx) error {
		if rec.wants(r.token) {
			rec.Task.External = strings.ToValidUTF8(state[:min(len(state), maxReportBytes)], "")
		}
		return nil
	})
	if err != nil {
		r.log.Debug("cannot store the state of a task's job", "task", r.id, "error", err)
	}
}
