package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/archive"
)

const (
	// linePlaceholder in an input's path stands for the line of --each.
	linePlaceholder = "{}"
	parallelSaves   = 4
	outputUsage     = "write what the command leaves in $PEER_OUTPUT to `DIR`; for a batch, to DIR/1, DIR/2 and so on"
)

// inputPaths returns the paths that all tasks share, and those of each line.
func (r *taskRun) inputPaths() (shared []string, own [][]string, err error) {
	var patterns []string
	for _, path := range r.inputs {
		if r.eachFile != "" && strings.Contains(path, linePlaceholder) {
			patterns = append(patterns, path)
		} else {
			shared = append(shared, path)
		}
	}
	if len(r.inputs) > api.MaxTaskInputs {
		return nil, nil, api.Errorf(api.ErrInvalid, "a task may have at most %d inputs, not %d; send their directory instead", api.MaxTaskInputs, len(r.inputs))
	}
	err = checkInputPaths(shared)
	for i := 0; err == nil && len(patterns) > 0 && i < len(r.lines); i++ {
		own = append(own, nil)
		for _, pattern := range patterns {
			own[i] = append(own[i], strings.ReplaceAll(pattern, linePlaceholder, r.lines[i]))
		}
		err = checkInputPaths(slices.Concat(shared, own[i]))
	}
	return shared, own, err
}

// checkInputPaths finds the mistakes that need not wait until the inputs are read.
func checkInputPaths(paths []string) error {
	byName := map[string]string{}
	for _, path := range paths {
		name, err := client.InputName(path)
		if err == nil {
			_, err = os.Stat(path)
		}
		if err != nil {
			return api.Errorf(api.ErrInvalid, "--input %q: %w", path, err)
		}
		if other, taken := byName[name]; taken {
			return api.Errorf(api.ErrInvalid, "the inputs %q and %q would have the same name in $PEER_INPUT; rename one, or send their directories", other, path)
		}
		byName[name] = path
	}
	return nil
}

// uploadInputs enters the shared inputs in the spec, and returns the option for the others.
func (r *taskRun) uploadInputs(ctx context.Context, peer *client.Client) (client.Option, error) {
	shared, own, err := r.inputPaths()
	if err != nil {
		return client.Option{}, err
	}
	if len(r.inputs) > 0 && r.spec.Object != "" {
		return client.Option{}, api.Errorf(api.ErrInvalid, "--input is for commands, and does not go with --object")
	}
	notice := time.AfterFunc(waitNotice, func() { fmt.Fprintln(r.console.stderr, "peer: sending the inputs") })
	inputs, err := peer.UploadInputs(ctx, r.spec.Name, slices.Concat(shared, slices.Concat(own...))...)
	notice.Stop()
	if err != nil {
		return client.Option{}, err
	}
	r.spec.Inputs = inputs[:len(shared)]
	if len(own) == 0 {
		return client.EachInputs(nil), nil
	}
	return client.EachInputs(slices.Collect(slices.Chunk(inputs[len(shared):], len(own[0])))), nil
}

// checkOutputDir refuses a directory that could not be written to once the work is done.
func checkOutputDir(dir string) error {
	if dir == "" {
		return nil
	}
	nearest := dir
	for _, err := os.Lstat(nearest); errors.Is(err, fs.ErrNotExist) && nearest != filepath.Dir(nearest); _, err = os.Lstat(nearest) {
		nearest = filepath.Dir(nearest)
	}
	probe, err := os.MkdirTemp(nearest, ".peer-")
	if err == nil {
		err = os.Remove(probe)
	}
	if err != nil {
		return api.Errorf(api.ErrInvalid, "--output needs a directory that can be written to, and %q is none: %w", nearest, cause(err))
	}
	return nil
}

// cause leaves out the path that a failure of the file system names.
func cause(err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return failed.Err
	}
	return err
}

// taskNumber returns the place of a task in a batch of --each, counted from 1.
func taskNumber(id string) (n int, ok bool) {
	_, suffix, _ := strings.Cut(id, "-")
	n, err := strconv.Atoi(suffix)
	return n, err == nil && n > 0 && len(suffix) <= len(strconv.Itoa(api.MaxBatchTasks))
}

// isOfAll reports whether a task belongs to a batch of --all.
func isOfAll(id string) bool {
	_, numbered := taskNumber(id)
	return !numbered && strings.Contains(id, "-")
}

// resultSaver writes the results of tasks as they succeed.
type resultSaver struct {
	peer      *client.Client
	dir       string
	succeeded chan client.Task // it has room for all
	taken     map[string]bool  // the names of peers' directories, in lower case
}

// savedResult says where a task's result is.
type savedResult struct {
	ID  string `json:"id"`
	Dir string `json:"dir"`
}

// run saves until succeeded is closed. A result that cannot be saved does not keep it from the others.
func (s *resultSaver) run(ctx context.Context) (saved []savedResult, err error) {
	var saves errgroup.Group
	saves.SetLimit(parallelSaves)
	for t := range s.succeeded {
		dir, opts := s.placeOf(t)
		saved = append(saved, savedResult{t.ID, dir})
		saves.Go(func() error {
			if err := s.peer.SaveResult(ctx, t.ID, dir, opts...); err != nil {
				return fmt.Errorf("cannot save a result in %q: %w\nIt is kept for 24 hours, for `peer task fetch %s --output DIR`", dir, err, t.ID)
			}
			return nil
		})
	}
	slices.SortFunc(saved, func(a, b savedResult) int { return strings.Compare(a.ID, b.ID) })
	return saved, saves.Wait()
}

// replaced counts the directories that results have pushed aside, now or before.
func (s *resultSaver) replaced() int {
	kept, _ := os.ReadDir(filepath.Join(s.dir, client.ReplacedDir)) // usually there is no such directory
	return len(kept)
}

func (s *resultSaver) tellOfReplaced(w io.Writer, before int) {
	if s.dir != "" && s.replaced() > before {
		fmt.Fprintf(w, "peer: what was in the way of the results, and held other files, is now in %q\n", filepath.Join(s.dir, client.ReplacedDir))
	}
}

// placeOf gives each task of a batch a directory of its own.
func (s *resultSaver) placeOf(t client.Task) (string, []client.Option) {
	replace := []client.Option{client.Replace()}
	if n, ok := taskNumber(t.ID); ok {
		return filepath.Join(s.dir, strconv.Itoa(n)), replace
	}
	if !isOfAll(t.ID) {
		return s.dir, nil
	}
	name := workersOf(t)
	if archive.CheckName(name) != nil || strings.HasPrefix(name, ".") || s.taken[strings.ToLower(name)] {
		name = filepath.Base(t.ID)
	}
	s.taken[strings.ToLower(name)] = true
	return filepath.Join(s.dir, name), replace
}

func taskFetchCommand(a *app) *cobra.Command {
	r := &taskRun{console: a.console, flags: a.flags, quiet: true}
	cmd := &cobra.Command{
		Use:        "fetch ID",
		SuggestFor: []string{"download", "results", "wait"},
		Short:      "Wait for a task or a batch, and save its results",
		Long: `Write what a task has left in $PEER_OUTPUT to a directory, or wait until it has. It works
through any peer, until 24 hours after the task's end. Only a task that has succeeded
has a result. Ctrl-C does not cancel the task.`,
		Example: "  peer task fetch 4kq2vxm7d3hs6bwa --output results",
		RunE: func(cmd *cobra.Command, args []string) error {
			if !cmd.Flags().Changed("output") {
				return api.Errorf(api.ErrInvalid, "say where the results go, with --output DIR")
			}
			if err := checkOutputDir(r.outputDir); err != nil {
				return err
			}
			return a.caller.stream(func(ctx context.Context, peer *client.Client) error {
				tasks, err := peer.Tasks(ctx, args[0])
				if err != nil {
					return err
				}
				submitted := client.Submission{ID: args[0]}
				for _, t := range tasks {
					submitted.Tasks = append(submitted.Tasks, t.ID)
				}
				if err = newTaskWaiter(r, peer, submitted).wait(ctx); err != nil && ctx.Err() != nil {
					return fmt.Errorf("interrupted or out of time; %s goes on, unless it has ended", submitted.ID)
				}
				return err
			})
		},
	}
	cmd.Flags().StringVar(&r.outputDir, "output", "", outputUsage)
	return cmd
}
