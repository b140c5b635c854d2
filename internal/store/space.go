package store

import (
	"math"
	"path/filepath"
	"time"

	"github.com/shirou/gopsutil/v4/disk"

	"example.com/kith/api"
)

// Space says how much room the store's disk has. Badger maps sparse files, so
// a write to a full disk would kill the process instead of failing.
type Space int32

// The levels of Space.
const (
	Roomy Space = iota
	Low         // accept only writes that free space
	Full        // the store writes nothing
)

// ErrFull is the result of a write while the disk is Full.
var ErrFull = api.Errorf(api.ErrUnavailable, "the disk is nearly full, so writes are refused; free some space and they resume")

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

// Space returns the level that was last measured.
func (s *Store) Space() Space { return Space(s.space.Load()) }

// FreeBytes measures the room that is left on the store's disk.
func (s *Store) FreeBytes() uint64 { return s.free() }

// TableBytes is the size of the store's tables, without its logs.
func (s *Store) TableBytes() uint64 { return s.tables.Load() }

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

// measureSpace updates the level, and returns the free bytes.
func (s *Store) measureSpace() uint64 {
	s.measuring.Lock()
	defer s.measuring.Unlock()
	free := s.free()
	level := spaceLevel(free, s.tables.Load())
	if before := Space(s.space.Swap(int32(level))); before == Roomy && level != Roomy {
		s.log.Warn("the disk is nearly full; writes are refused until space returns", "dir", s.dir, "free_mib", free>>20)
	} else if before != Roomy && level == Roomy {
		s.log.Info("the disk has room again", "dir", s.dir)
	}
	return free
}

// measureTables sums the levels, since Badger's Size is 0 without its metrics.
func (s *Store) measureTables() {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.db == nil {
		return
	}
	var size int64
	for _, level := range s.db.Levels() {
		size += level.Size
	}
	s.tables.Store(uint64(size))
}

func (s *Store) runSpaceMeter() {
	for {
		s.measureTables()
		untilFull := time.Duration(float64(min(s.measureSpace(), 1<<40)) / fillBytesPerSecond * float64(time.Second))
		select {
		case <-time.After(min(max(untilFull/4, 20*time.Millisecond), time.Second)):
		case <-s.closing:
			return
		}
	}
}
