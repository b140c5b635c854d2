package replication

import (
	"sync"
	"time"
)

// contention knows the keys that other coordinators have lately wanted too.
type contention struct {
	mu    sync.Mutex
	until map[string]time.Time
}

const (
	contendedFor = 3 * time.Second
	maxContended = 4096
)

func (c *contention) note(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.until == nil || len(c.until) >= maxContended {
		c.until = map[string]time.Time{}
	}
	c.until[key] = time.Now().Add(contendedFor)
}

func (c *contention) has(key string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	until, noted := c.until[key]
	return noted && time.Now().Before(until)
}
