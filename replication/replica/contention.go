package replica

import (
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

// contention knows the keys that other coordinators have lately wanted too.
type contention struct{ until *lru.Cache[string, time.Time] }

const (
	contendedFor = 3 * time.Second
	maxContended = 4096
)

func newContention() contention {
	until, _ := lru.New[string, time.Time](maxContended) // only a size below 1 fails
	return contention{until}
}

func (c contention) note(key string) { c.until.Add(key, time.Now().Add(contendedFor)) }

// Contended reports whether another replica has lately wanted a key at the same time as this one.
func (r *Replica) Contended(key string) bool {
	until, noted := r.contended.until.Peek(key)
	return noted && time.Now().Before(until)
}
