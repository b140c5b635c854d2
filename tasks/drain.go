package tasks

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/durable"
	"example.com/kith/internal/run"
)

// drainFile exists while a peer is draining.
func drainFile(dataDir string) string { return filepath.Join(dataDir, "draining") }

func wasDraining(dataDir string) (bool, error) {
	_, err := os.Stat(drainFile(dataDir))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// Drain has this peer take no new tasks and hand on its kept ones, or take tasks again.
// That lasts across restarts.
func (s *Service) Drain(draining bool) error {
	w := s.worker
	w.offering.Lock()
	defer w.offering.Unlock()
	var err error
	if draining {
		err = durable.WriteFile(drainFile(w.dataDir), nil)
	} else {
		err = durable.Remove(drainFile(w.dataDir))
	}
	if err != nil && (draining || !errors.Is(err, fs.ErrNotExist)) {
		return err
	}
	w.mu.Lock()
	w.draining.Store(draining)
	for _, r := range w.runs {
		run.Wake(r.recheck)
	}
	w.mu.Unlock()
	w.announce()
	return nil
}

// Draining reports whether Drain is in force.
func (s *Service) Draining() bool { return s.worker.draining.Load() }

// Worker describes this peer as a place where tasks run.
func (s *Service) Worker() *kithv1.Worker {
	w, usage := s.worker, s.Usage()
	w.mu.Lock()
	defer w.mu.Unlock()
	state := &kithv1.Worker{Draining: w.draining.Load(), Slots: uint32(usage.Slots)}
	for _, r := range w.runs {
		state.Runs = append(state.Runs, &kithv1.WorkerRun{TaskId: r.id, Name: r.commandName})
	}
	slices.SortFunc(state.Runs, func(a, b *kithv1.WorkerRun) int { return cmp.Compare(a.TaskId, b.TaskId) })
	for _, kind := range slices.Sorted(maps.Keys(usage.Items)) {
		state.Resources = append(state.Resources, &kithv1.WorkerItems{Kind: kind, Total: uint32(usage.Items[kind]), Held: uint32(usage.Held[kind])})
	}
	return state
}
