package monitor

import (
	"maps"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/monitor/monitorpb"
)

// deaths dates those that came before this peer's start, which gossip would take for new.
type deaths struct {
	mu sync.Mutex
	at map[peer.ID]time.Time
}

// deathSlack allows for stored times being whole seconds, and for gossip's rounding of ages.
const deathSlack = 2 * time.Second

func (d *deaths) note(id peer.ID, at time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.at == nil {
		d.at = map[peer.ID]time.Time{}
	}
	d.at[id] = at
}

// meet takes a member of whom gossip tells for the first time.
func (d *deaths) meet(m Member) Member {
	if _, known := d.of(m); m.State == Dead && !known && m.Updated.Before(m.Since) {
		d.note(m.ID, m.Updated)
	}
	return d.backdate(m)
}

// of returns when a member died, unless it has given a sign of life since.
func (d *deaths) of(m Member) (time.Time, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	at, noted := d.at[m.ID]
	return at, noted && !m.Updated.After(at.Add(deathSlack))
}

func (d *deaths) backdate(m Member) Member {
	if m.State != Dead {
		return m
	}
	if at, known := d.of(m); known && at.Before(m.Since) {
		m.Since = at
	}
	return m
}

func (d *deaths) keepOnly(members map[peer.ID]*monitorpb.Acquaintance) {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.at, func(id peer.ID, _ time.Time) bool { return members[id] == nil })
}

// diedUnix is what to store of a member's death.
func diedUnix(m Member) int64 {
	if m.State != Dead {
		return 0
	}
	return m.Since.Unix()
}
