package spread

import (
	"cmp"
	"iter"
	"maps"
	"math"
	"slices"
	"time"

	pb "example.com/kith/monitor/spread/spreadpb"
)

const (
	// The repository of other peers' entries is bounded by their sizes.
	maxHeldBytes  = 16 << 20
	maxEntryBytes = 128 << 10
	maxHops       = 64

	// Renewals slow down as the repository grows, so that a peer sees about
	// five a second at most.
	renewGapPerEntry = 200 * time.Millisecond
	// An entry lives for this many renewal periods.
	lifetimeRenewals = 3
	// stepWeight is the share of the usual step that each change replaces.
	stepWeight = 0.1
)

type key struct {
	origin Peer
	name   string
}

// entry is the latest update held of one metric or resource.
type entry struct {
	update    *pb.Update // its hops and age are those of the moment it arrived
	published time.Duration
	hops      int
	// from is the link that brought it, and served those that are known to get
	// the entry from somebody else.
	from, served linkSet
	renewal      uint64 // the version that served was learned from
	// queued are the links on which it waits to go, and renewing those on which
	// it goes as a renewal.
	queued, renewing linkSet
	// passed is the latest update that was forwarded, or nil.
	passed    *pb.Update
	renewedAt time.Duration // of an entry of the local peer
	dropped   bool
}

func (e *entry) origin() Peer { return Peer(e.update.GetOrigin()) }
func (e *entry) metric() bool { return e.update.GetName() == "" }

func (e *entry) expires() time.Duration {
	return e.published + time.Duration(e.update.GetLifetimeS())*time.Second
}

// sizeOf is an upper bound of an update's encoded size, and about its share of memory.
func sizeOf(u *pb.Update) int {
	n := 256 + len(u.GetName())
	for k, v := range u.GetAttrs() {
		n += 12 + len(k) + len(v)
	}
	return n
}

func wellFormed(u *pb.Update) bool {
	sum := float64(u.GetValue()) + float64(u.GetStep())
	return u.GetHops() > 0 && u.GetHops() <= maxHops && !math.IsNaN(sum) && !math.IsInf(sum, 0) &&
		u.GetAgeMs()/1000 < u.GetLifetimeS() && sizeOf(u) <= maxEntryBytes
}

// Entry is what the repository holds of one metric or resource.
type Entry struct {
	Origin Peer
	// Name is empty for a peer's metric.
	Name  string
	Value float64
	// Attrs must not be modified.
	Attrs     map[string]string
	Hops      int
	Published time.Duration
}

func (e *entry) export() Entry {
	return Entry{e.origin(), e.update.GetName(), float64(e.update.GetValue()), e.update.GetAttrs(), e.hops, e.published}
}

// Get returns one entry.
func (m *Machine) Get(origin Peer, name string) (Entry, bool) {
	e := m.entries[key{origin, name}]
	if e == nil || e.update.GetWithdrawn() {
		return Entry{}, false
	}
	return e.export(), true
}

// Resources yields every resource held, the local peer's too, in no order.
func (m *Machine) Resources() iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for _, e := range m.entries {
			if !e.metric() && !e.update.GetWithdrawn() && !yield(e.export()) {
				return
			}
		}
	}
}

// SetMetric publishes a new value of the local peer's metric.
func (m *Machine) SetMetric(now time.Duration, value float64, class pb.Class) {
	m.now = now
	u := &pb.Update{Value: float32(value), Class: class, Renewal: true}
	if e := m.entries[key{m.self, ""}]; e != nil {
		change := float32(math.Abs(value - float64(e.update.GetValue())))
		u.Step = e.update.GetStep() + stepWeight*(change-e.update.GetStep())
		if e.update.GetStep() == 0 {
			u.Step = change
		}
		// A metric that stops changing is left to expire: gossip has its value.
		u.Renewal = now >= e.renewedAt+m.renewPeriod()
	}
	m.publish(u)
}

// SetResource publishes a resource of the local peer. attrs must not be modified afterwards.
func (m *Machine) SetResource(now time.Duration, name string, attrs map[string]string) {
	m.now = now
	class, _ := ClassOf(attrs)
	m.publish(&pb.Update{Name: name, Attrs: attrs, Class: class, Renewal: true})
}

// Withdraw takes a resource back from everybody who holds it.
func (m *Machine) Withdraw(now time.Duration, name string) {
	m.now = now
	if _, held := m.Get(m.self, name); held {
		m.publish(&pb.Update{Name: name, Withdrawn: true, Renewal: true})
	}
}

func (m *Machine) publish(u *pb.Update) {
	m.version++
	u.Origin, u.Version = uint64(m.self), m.version
	u.LifetimeS = uint32(lifetimeRenewals * m.renewPeriod() / time.Second)
	e := m.entries[key{m.self, u.GetName()}]
	if e == nil {
		e = &entry{}
		m.entries[key{m.self, u.GetName()}] = e
		m.own = append(m.own, e)
	} else if u.GetWithdrawn() {
		// It must outlast every copy of what it withdraws.
		u.LifetimeS = max(u.GetLifetimeS(), e.update.GetLifetimeS())
	}
	m.summary.stale = m.summary.stale || !maps.Equal(e.update.GetAttrs(), u.GetAttrs())
	if u.GetRenewal() {
		e.renewedAt = m.now
	}
	m.store(e, u, 0)
	m.forward(e)
}

func (m *Machine) renewPeriod() time.Duration {
	return max(m.cfg.Renew, time.Duration(len(m.entries))*renewGapPerEntry)
}

// renew republishes the local resources before their copies expire.
func (m *Machine) renew() {
	for _, e := range m.own {
		if u := e.update; !e.metric() && !u.GetWithdrawn() && m.now >= e.published+(e.expires()-e.published)/lifetimeRenewals {
			m.SetResource(m.now, u.GetName(), u.GetAttrs())
		}
	}
}

// take handles an update that arrived over a link, or over none.
func (m *Machine) take(from linkSet, u *pb.Update) {
	k := key{Peer(u.GetOrigin()), u.GetName()}
	e := m.entries[k]
	switch {
	case e == nil:
		if m.heldBytes+sizeOf(u) > maxHeldBytes {
			return
		}
		e = &entry{}
		m.entries[k] = e
	case u.GetVersion() <= e.update.GetVersion():
		m.takeDuplicate(e, from, u)
		return
	}
	m.heldBytes += sizeOf(u)
	if e.update != nil {
		m.heldBytes -= sizeOf(e.update)
	}
	m.store(e, u, from)
	if m.shouldForward(e) {
		m.forward(e)
	}
}

func (m *Machine) store(e *entry, u *pb.Update, from linkSet) {
	e.update, e.from, e.hops = u, from, int(u.GetHops())
	e.published = m.now - time.Duration(u.GetAgeMs())*time.Millisecond
	if u.GetRenewal() {
		e.renewal, e.served = u.GetVersion(), 0
	}
}

// takeDuplicate learns from an update that came twice. A link that sends a
// renewal has it from somebody else, so it needs none of the updates up to the
// next one. That prunes the graph to a tree without a single message.
func (m *Machine) takeDuplicate(e *entry, from linkSet, u *pb.Update) {
	if u.GetRenewal() && u.GetVersion() == e.renewal {
		e.served |= from
	}
	if u.GetVersion() == e.update.GetVersion() && int(u.GetHops()) < e.hops {
		e.hops = int(u.GetHops())
		m.reconsider(e)
	}
}

// reconsider forwards a resource that has come within the horizon.
func (m *Machine) reconsider(e *entry) {
	if m.cfg.Protocol == Adaptive && !e.metric() && e.passed != e.update && m.shouldForward(e) {
		m.forward(e)
	}
}

func (m *Machine) expire() {
	m.dropEntries(func(e *entry) bool {
		return m.now >= e.expires() && (e.origin() != m.self || e.update.GetWithdrawn())
	})
}

func (m *Machine) dropEntries(drop func(*entry) bool) {
	for k, e := range m.entries {
		if drop(e) {
			delete(m.entries, k)
			e.dropped = true
			if e.origin() != m.self {
				m.heldBytes -= sizeOf(e.update)
			}
		}
	}
	m.own = slices.DeleteFunc(m.own, func(e *entry) bool { return e.dropped })
}

// sorted lists the entries that ok accepts in a fixed order, so that a seed fixes a run.
func (m *Machine) sorted(ok func(*entry) bool) []*entry {
	var list []*entry
	for _, e := range m.entries {
		if ok(e) {
			list = append(list, e)
		}
	}
	slices.SortFunc(list, func(a, b *entry) int {
		return cmp.Or(cmp.Compare(a.origin(), b.origin()), cmp.Compare(a.update.GetName(), b.update.GetName()))
	})
	return list
}
