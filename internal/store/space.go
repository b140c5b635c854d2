package store

import (
	"log/slog"
	"math"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shirou/gopsutil/v4/disk"

	"example.com/kith/api"

	"example.com/kith/internal/run"
)

// Space says how much room the store has, on its disk and in descriptors.
// Badger maps sparse files, so a write to a full disk would kill the process
// instead of failing.
type Space int32

// The levels of Space.
const (
	Roomy Space = iota
	Low         // accept only writes that free space
	Full        // the store writes nothing
)

// ErrFull is the result of a write while the disk is Full.
var ErrFull = api.Errorf(api.ErrUnavailable, "the disk is nearly full, so writes are refused; free some space and they resume")

// shortage is ErrFull with another cause.
type shortage string

func (s shortage) Error() string { return string(s) }
func (shortage) Unwrap() error   { return ErrFull }

const (
	errNoDescriptors shortage = "the process has too many open files, so writes are refused; raise its limit (ulimit -n) or close connections, and they resume"
	errTooLarge      shortage = "the store has reached 1 GiB, the limit of a 32-bit peer, so writes are refused; delete objects, or run a 64-bit peer"
)

const (
	// flushReserve is what opening and closing need, to turn a log into a table.
	flushReserve = 32 << 20
	// baseReserve covers a memtable's log and its flush. Compaction needs more
	// as the tables grow, up to maxCompactionReserve.
	baseReserve          = 64 << 20
	maxCompactionReserve = 256 << 20
	lowMargin            = 64 << 20
	// The meter allows for a disk that fills at this rate.
	fillBytesPerSecond = 1 << 30
)

// spaceMeter measures the room that a store has.
type spaceMeter struct {
	dir     string
	log     *slog.Logger
	machine machine

	measuring               sync.Mutex
	space                   atomic.Int32
	tables                  atomic.Uint64 // their bytes
	noDescriptors, tooLarge atomic.Bool
	shortage                atomic.Pointer[error]
}

// Space returns the level that was last measured.
func (s *Store) Space() Space { return Space(s.meter.space.Load()) }

// Shortage says why Space is not Roomy, with an error that is ErrFull. Otherwise it is nil.
func (s *Store) Shortage() error { return *s.meter.shortage.Load() }

// FreeBytes measures the room that is left on the store's disk.
func (s *Store) FreeBytes() uint64 { return s.machine.free() }

// TableBytes is the size of the store's tables, without its logs.
func (s *Store) TableBytes() uint64 { return s.meter.tables.Load() }

func spaceLevel(free, tables uint64) Space {
	reserve := baseReserve + min(tables/2, maxCompactionReserve)
	switch {
	case free < reserve:
		return Full
	case free < reserve+lowMargin:
		return Low
	}
	return Roomy
}

// freeBytes takes a file system that reports no size to be boundless.
func freeBytes(dir string) uint64 {
	usage, err := disk.Usage(dir)
	if err != nil && !exists(dir) {
		usage, err = disk.Usage(filepath.Dir(dir))
	}
	if err != nil || usage.Total == 0 {
		return math.MaxUint64
	}
	return usage.Free
}

// measureTables sums the levels, since Badger's Size is 0 without its metrics, and shows them to the compactors.
func (s *Store) measureTables() {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.db == nil {
		return
	}
	levels := s.db.Levels()
	s.db.compactors.follow(s.db.DB, levels)
	var size int64
	for _, level := range levels {
		size += level.Size
	}
	s.meter.tables.Store(uint64(size))
}

func (s *Store) runSpaceMeter() {
	for {
		s.measureTables()
		s.meter.measureProcess()
		untilFull := time.Duration(float64(min(s.meter.measureSpace(), 1<<40)) / fillBytesPerSecond * float64(time.Second))
		select {
		case <-time.After(min(max(untilFull/4, 20*time.Millisecond), run.UntilBeat(time.Second))):
		case <-s.closing:
			return
		}
	}
}

// measureSpace updates the level, and returns the free bytes.
func (m *spaceMeter) measureSpace() uint64 {
	m.measuring.Lock()
	defer m.measuring.Unlock()
	free := m.machine.free()
	level, cause := spaceLevel(free, m.tables.Load()), ErrFull
	switch {
	case m.noDescriptors.Load():
		level, cause = Full, errNoDescriptors
	case level == Roomy && m.tooLarge.Load():
		level, cause = Low, errTooLarge
	case level == Roomy:
		cause = nil
	}
	m.space.Store(int32(level))
	switch before := m.shortage.Swap(&cause); {
	case cause != nil && (before == nil || *before != cause): //nolint:errorlint // all are ErrFull
		m.log.Warn(cause.Error(), "dir", m.dir, "free_mib", free>>20)
	case cause == nil && before != nil && *before != nil:
		m.log.Info("the store has room again", "dir", m.dir)
	}
	return free
}

// measureProcess looks at the limits that cost too much to measure for each write.
func (m *spaceMeter) measureProcess() {
	m.noDescriptors.Store(m.machine.lacksDescriptors())
	if m.machine.maxFileBytes == math.MaxUint64 {
		return
	}
	if _, size, err := measureFiles(m.dir); err == nil {
		m.tooLarge.Store(size > m.machine.maxFileBytes)
	}
}
