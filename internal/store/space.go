package store

import (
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

// measureSpace updates the level, and returns when to measure again.
func (s *Store) measureSpace() time.Duration {
	usage, err := disk.Usage(s.dir)
	if err != nil || usage.Total == 0 {
		return time.Second // a file system that reports no size
	}
	var tables int64
	s.mu.RLock()
	if s.db != nil {
		tables, _ = s.db.Size()
	}
	s.mu.RUnlock()
	level := spaceLevel(usage.Free, uint64(tables))
	if before := Space(s.space.Swap(int32(level))); before == Roomy && level != Roomy {
		s.log.Warn("the disk is nearly full; writes are refused until space returns", "dir", s.dir, "free_mib", usage.Free>>20)
	} else if before != Roomy && level == Roomy {
		s.log.Info("the disk has room again", "dir", s.dir)
	}
	untilFull := time.Duration(float64(usage.Free) / fillBytesPerSecond * float64(time.Second))
	return min(max(untilFull/4, 20*time.Millisecond), time.Second)
}

func (s *Store) runSpaceMeter() {
	for {
		select {
		case <-time.After(s.measureSpace()):
		case <-s.closing:
			return
		}
	}
}
