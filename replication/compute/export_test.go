package compute

import (
	"time"
)

func (s *Submitter) NoteTime(op string, took time.Duration) { s.durations.noteTime(op, took) }

func (rn *Runner) HasThreads() bool {
	rn.mu.Lock()
	defer rn.mu.Unlock()
	return len(rn.running) > 0
}
