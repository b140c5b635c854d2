package tasks

import (
	"os"
	"path/filepath"
	"sync/atomic"
)

// schedulerMark is a file that says that this peer has ever scheduled a task, or driven a standing one.
type schedulerMark struct {
	path    string
	written atomic.Bool
}

func newSchedulerMark(dataDir string) *schedulerMark {
	return &schedulerMark{path: filepath.Join(dataDir, "scheduler")}
}

func (m *schedulerMark) set() {
	if !m.written.Swap(true) {
		_ = os.WriteFile(m.path, nil, 0o600) // without it, a sweep only comes later
	}
}

func (m *schedulerMark) isSet() bool {
	_, err := os.Stat(m.path)
	return err == nil
}
