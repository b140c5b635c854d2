package monitor

import (
	"sync"
	"time"
)

// clock never runs backwards and, unlike the monotonic clock of most systems,
// goes on while the machine sleeps.
type clock struct {
	mu      sync.Mutex
	last    time.Time
	elapsed time.Duration
	// absences counts the long gaps between two readings, of which there is one at every tick.
	absences uint64
}

// MinAbsence is the shortest time without running that counts as an absence.
const MinAbsence = 1500 * time.Millisecond

// wallSlack is how far the wall clock must outrun the monotonic one to be believed.
const wallSlack = time.Second

func newClock() *clock { return &clock{last: time.Now()} }

func (c *clock) now() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	gap := passed(now.Sub(c.last), now.Round(0).Sub(c.last.Round(0)))
	c.last, c.elapsed = now, c.elapsed+gap
	if gap >= MinAbsence {
		c.absences++
	}
	return c.elapsed
}

// Absences counts the times that this process was frozen or its machine slept.
// It includes one that has only just ended.
func (m *Monitor) Absences() uint64 {
	m.clock.now()
	m.clock.mu.Lock()
	defer m.clock.mu.Unlock()
	return m.clock.absences
}

func passed(monotonic, wall time.Duration) time.Duration {
	if wall > monotonic+wallSlack {
		return wall
	}
	return monotonic
}

// timeOf converts a reading of the clock to a time.
func (c *clock) timeOf(reading time.Duration) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.last.Add(reading - c.elapsed)
}
