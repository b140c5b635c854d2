// Package external runs a command as a job of another scheduler, Slurm or
// Kubernetes, and ends as package child would if the command had run here.
package external

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"example.com/kith/internal/durable"
	"example.com/kith/internal/run"
)

// removeTime is how long a run that has ended waits for its job's removal. After that it is retried in the background.
const removeTime = 10 * time.Second

// Job is a command to run. A limit of 0 means none.
type Job struct {
	Command []string
	// Dir is the working directory, as the job sees it.
	Dir string
	// Env holds KEY=VALUE.
	Env []string
	// Input and Output are directories of this peer. The job gets copies, as PEER_INPUT and PEER_OUTPUT.
	Input, Output  string
	Stdout, Stderr io.Writer

	// Timeout counts from when the job leaves its scheduler's queue.
	Timeout              time.Duration
	MaxMemory, MaxOutput int64
	// Report is told, in words, of each change of the job's state.
	Report func(string)
}

// Runner notes each job in a file before it submits it, so that none outlives a crash for longer than the peer is down.
type Runner struct {
	dir      string
	log      *slog.Logger
	removals *run.Group
}

// Start removes the jobs that dir lists from an earlier process.
func Start(dir string, log *slog.Logger) *Runner {
	r := &Runner{dir: dir, log: log}
	r.removals, _ = run.NewGroup()
	left, _ := os.ReadDir(dir) // there is none before the first job
	for _, entry := range left {
		var cfg Config
		path := filepath.Join(dir, entry.Name())
		if raw, err := os.ReadFile(path); err != nil || json.Unmarshal(raw, &cfg) != nil || cfg.IsZero() || cfg.Validate() != nil {
			log.Warn("cannot tell where a job of an earlier run is; if Slurm or Kubernetes has one of this name, cancel it", "file", path)
			_ = os.Remove(path) // it has been reported
			continue
		}
		r.removeLater(cfg, entry.Name())
	}
	return r
}

// Close leaves the jobs that could not be removed to the next Start.
func (r *Runner) Close() error { return r.removals.Close() }

// Run runs a job to its end, or that of ctx, and removes it. It returns what child.Run
// would, or api.ErrUnavailable if the job was lost through no fault of its own.
func (r *Runner) Run(ctx context.Context, cfg Config, job Job) error {
	name := "kith-" + strings.ToLower(rand.Text())
	if err := r.note(cfg, name); err != nil {
		return lost("cannot note the job before it is submitted: %w", err)
	}
	s := newSubmission(cfg, name, job)
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removeTime)
		defer cancel()
		if s.keepDir {
			cfg.SharedDir = ""
		}
		if err := r.remove(ctx, cfg, name, s.submitted); err != nil {
			r.log.Warn("cannot remove a job yet", "kind", cfg.Kind, "job", name, "error", err)
			r.removeLater(cfg, name)
		}
	}()
	return s.run(ctx)
}

func (r *Runner) note(cfg Config, name string) error {
	raw, err := json.Marshal(cfg)
	if err = errors.Join(err, durable.MkdirAll(r.dir)); err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(r.dir, name), raw)
}

func (r *Runner) remove(ctx context.Context, cfg Config, name string, submitted bool) error {
	if submitted {
		if err := cfg.system().remove(ctx, name); err != nil {
			return err
		}
	}
	if cfg.SharedDir != "" {
		if err := os.RemoveAll(filepath.Join(cfg.SharedDir, name)); err != nil {
			return err
		}
	}
	return os.Remove(filepath.Join(r.dir, name))
}

func (r *Runner) removeLater(cfg Config, name string) {
	r.removals.Start(func(ctx context.Context) {
		for try := range run.Tries(ctx, time.Second, 5*time.Minute) {
			err := r.remove(ctx, cfg, name, true)
			if err == nil {
				return
			}
			if try == 5 {
				r.log.Warn("cannot remove a job, and goes on trying", "kind", cfg.Kind, "job", name, "error", err)
			}
		}
	})
}
