// Package causalcheck judges histories of causal and slow groups, for tests.
package causalcheck

import (
	"errors"
	"fmt"
	"maps"
)

// Op is a read or a write of a key. No two writes have the same Value, and a read
// that finds nothing has none.
type Op struct {
	Write      bool
	Key, Value string
	Version    uint64
}

// Causal checks that no read returns something older than a write that causally
// precedes it, and that versions follow that order. Each session is what one peer
// did, one step after another.
func Causal(sessions [][]Op) error { return check(sessions, true) }

// Slow is Causal without what a reader inherits from the writer: a session only
// never sees a key go back.
func Slow(sessions [][]Op) error { return check(sessions, false) }

// past has the highest version of each key among the writes that precede a step.
type past map[string]uint64

func check(sessions [][]Op, inherit bool) error {
	writes, pasts := map[string]past{}, make([]past, len(sessions))
	done, left := make([]int, len(sessions)), 0
	for i, session := range sessions {
		pasts[i], left = past{}, left+len(session)
	}
	for left > 0 {
		before := left
		for i, session := range sessions {
			for ; done[i] < len(session); done[i], left = done[i]+1, left-1 {
				op := session[done[i]]
				source := writes[op.Value]
				if !op.Write && op.Value != "" && source == nil {
					break // until its write has been judged
				}
				if err := pasts[i].take(op, source, inherit); err != nil {
					return fmt.Errorf("session %d, step %d, %+v: %w", i, done[i], op, err)
				}
				if op.Write {
					writes[op.Value] = maps.Clone(pasts[i])
				}
			}
		}
		if left == before {
			return errors.New("a read returns what was never written, or was written because of that read")
		}
	}
	return nil
}

func (p past) take(op Op, source past, inherit bool) error {
	for key, version := range p {
		if op.Write && op.Version <= version || key == op.Key && op.Version < version {
			return fmt.Errorf("it follows version %d of %q", version, key)
		}
	}
	if !op.Write && source[op.Key] != op.Version {
		return fmt.Errorf("that value was written as version %d", source[op.Key])
	}
	for key, version := range source {
		if inherit {
			p[key] = max(p[key], version)
		}
	}
	p[op.Key] = op.Version
	return nil
}
