package store

import (
	"fmt"
	"time"
)

const (
	collectEvery = 5 * time.Second
	scrubEvery   = 10 * time.Minute
)

// runUpkeep reclaims the value log and looks for damage in the tables.
func (s *Store) runUpkeep() {
	collect, scrub := time.NewTicker(collectEvery), time.NewTicker(scrubEvery)
	defer collect.Stop()
	defer scrub.Stop()
	for {
		select {
		case <-collect.C:
			for s.collectValueLog() {
			}
		case <-scrub.C:
			s.scrub()
		case <-s.closing:
			return
		}
	}
}

// collectValueLog rewrites one file that is half garbage, if there is one.
func (s *Store) collectValueLog() bool {
	select {
	case <-s.closing:
		return false
	default:
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.db != nil && s.Space() != Full && s.db.RunValueLogGC(0.5) == nil
}

func (s *Store) scrub() {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.db == nil {
		return
	}
	if err := guarded(s.db.VerifyChecksum); err != nil {
		_ = s.noteDamage(fmt.Errorf("%w: %w", ErrDamaged, err))
	}
}
