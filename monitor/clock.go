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
}

// wallSlack is how far the wall clock must outrun the monotonic one to be believed.
const wallSlack = time.Second

func newClock() *clock { return &clock{last: time.Now()} }

func (c *clock) now() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	c.elapsed += passed(now.Sub(c.last), now.Round(0).Sub(c.last.Round(0)))
	c.last = now
	return c.elapsed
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
