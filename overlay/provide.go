package overlay

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	kbucket "github.com/libp2p/go-libp2p-kbucket"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/errgroup"

	"example.com/kith/internal/run"
)

const (
	// Records follow a change of members once there has been none for calmTime, or after restlessTime.
	calmTime, restlessTime = 2 * time.Second, 30 * time.Second
	// While the members of a large network are still turning up after a start, keepers change all the time.
	startCalmTime, startRestlessTime = 20 * time.Second, 2 * time.Minute
	// gatherTime lets keys that come together share their messages.
	gatherTime = 20 * time.Millisecond
	// renewTime is well within the 48 hours for which a record lasts.
	renewTime = 8 * time.Hour
	// A keeper has storeTimeout, and is tried again after storeRetry. parallelStores bounds the dials at once.
	storeTimeout, storeRetry = 10 * time.Second, 10 * time.Second
	parallelStores           = 4
)

// member is a run of a peer. A new run has lost the records of the last.
type member struct {
	id    peer.ID
	boots uint64
	place kbucket.ID
}

// storedAt names a run of a keeper that has a record.
type storedAt struct {
	id    peer.ID
	boots uint64
}

// provider keeps this peer's records at their keepers, as keys and members come and go.
type provider struct {
	self  member
	store func(ctx context.Context, keeper peer.ID, keys []string) error
	wake  chan struct{}

	mu      sync.Mutex
	running map[peer.ID]member
	keys    map[string][]storedAt
	fresh   map[string]bool // keys that have not been looked at yet
	// The first and the last change of members that the records have not followed; zero if there is none.
	firstChange, lastChange time.Time
	// remembered counts the members of the last run, if they were many, until records have first followed a change.
	remembered int
}

func newProvider(self peer.ID, remembered int, store func(context.Context, peer.ID, []string) error) *provider {
	return &provider{
		self: member{id: self, place: kbucket.ConvertPeerID(self)}, store: store, wake: make(chan struct{}, 1),
		running: map[peer.ID]member{}, keys: map[string][]storedAt{}, fresh: map[string]bool{}, remembered: remembered,
	}
}

// Provide has the DHT say that this peer has key. It does not wait for the network.
func (p *provider) Provide(key string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, known := p.keys[key]; !known {
		p.keys[key], p.fresh[key] = nil, true
		run.Wake(p.wake)
	}
}

// Unprovide stops renewing a key's records. They last for up to 48 hours.
func (p *provider) Unprovide(key string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.keys, key)
	delete(p.fresh, key)
}

// provideAgain sends a key's records anew, with the addresses that this peer has now.
func (p *provider) provideAgain(key string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.keys[key] = nil
	p.noteChange()
}

// NoteRunning says that a member is alive, and how often it has started.
func (p *provider) NoteRunning(id peer.ID, boots uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if m, known := p.running[id]; !known || m.boots != boots {
		p.running[id] = member{id, boots, kbucket.ConvertPeerID(id)}
		p.noteChange()
	}
}

// NoteStopped says that a member is dead or has left.
func (p *provider) NoteStopped(id peer.ID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, known := p.running[id]; known {
		delete(p.running, id)
		p.noteChange()
	}
}

func (p *provider) isRunning(id peer.ID) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, running := p.running[id]
	return running
}

// starting allows for a few remembered members that are dead.
func (p *provider) starting() bool { return len(p.running) < p.remembered*9/10 }

func (p *provider) noteChange() {
	p.lastChange = time.Now()
	if p.remembered > 0 && !p.starting() {
		p.remembered, p.firstChange = 0, time.Time{}
	}
	if p.firstChange.IsZero() {
		p.firstChange = p.lastChange
		run.Wake(p.wake)
	}
}

// members returns those that are running, this peer included.
func (p *provider) members() []member {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.AppendSeq([]member{p.self}, maps.Values(p.running))
}

func (p *provider) keepProviding(ctx context.Context) {
	renewal, retry := time.Now().Add(renewTime), time.Time{}
	for {
		if time.Now().After(renewal) {
			renewal = time.Now().Add(renewTime)
			p.mu.Lock()
			for key := range p.keys {
				p.keys[key] = nil
			}
			p.mu.Unlock()
			retry = time.Now()
		}
		retrying := !retry.IsZero() && !time.Now().Before(retry)
		if retrying {
			retry = time.Time{}
		}
		keys, next := p.takeDue(retrying)
		if stored := p.storeAll(ctx, keys); !stored && retry.IsZero() {
			retry = time.Now().Add(storeRetry)
		}
		due := slices.DeleteFunc([]time.Time{renewal, retry, next}, time.Time.IsZero)
		select {
		case <-p.wake:
			run.Sleep(ctx, gatherTime)
		case <-time.After(time.Until(slices.MinFunc(due, time.Time.Compare)) + time.Millisecond):
		case <-ctx.Done():
			return
		}
	}
}

// takeDue returns the keys to look at now, and when a change of members is due, if there is one.
func (p *provider) takeDue(all bool) (keys []string, next time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.firstChange.IsZero() {
		calm, restless := calmTime, restlessTime
		if p.starting() {
			calm, restless = startCalmTime, startRestlessTime
		}
		next = slices.MinFunc([]time.Time{p.lastChange.Add(calm), p.firstChange.Add(restless)}, time.Time.Compare)
		if !time.Now().Before(next) {
			all, next, p.firstChange, p.remembered = true, time.Time{}, time.Time{}, 0
		}
	}
	if keys = slices.Collect(maps.Keys(p.fresh)); all {
		keys = slices.Collect(maps.Keys(p.keys))
	}
	clear(p.fresh)
	return keys, next
}

// storeAll sends the keys to those of their keepers that lack them, and reports whether all took them.
func (p *provider) storeAll(ctx context.Context, keys []string) bool {
	if len(keys) == 0 {
		return true
	}
	others, lacking := p.members()[1:], map[storedAt][]string{}
	for _, key := range keys {
		var wanted []storedAt
		for _, m := range nearest(others, key, keepers) {
			wanted = append(wanted, storedAt{m.id, m.boots})
		}
		for _, keeper := range p.lacking(key, wanted) {
			lacking[keeper] = append(lacking[keeper], key)
		}
	}
	var stores errgroup.Group
	stores.SetLimit(parallelStores)
	for keeper, keys := range lacking {
		stores.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, storeTimeout)
			defer cancel()
			p.noteStored(keeper, keys, true) // before, so that provideAgain meanwhile is not lost
			err := p.store(ctx, keeper.id, keys)
			if err != nil {
				p.noteStored(keeper, keys, false)
			}
			return err
		})
	}
	return stores.Wait() == nil
}

// lacking returns those of a key's keepers that do not have it, and forgets its former ones.
func (p *provider) lacking(key string, wanted []storedAt) []storedAt {
	p.mu.Lock()
	defer p.mu.Unlock()
	stored, provided := p.keys[key]
	if !provided {
		return nil
	}
	p.keys[key] = slices.DeleteFunc(stored, func(at storedAt) bool { return !slices.Contains(wanted, at) })
	return slices.DeleteFunc(wanted, func(at storedAt) bool { return slices.Contains(p.keys[key], at) })
}

func (p *provider) noteStored(keeper storedAt, keys []string, has bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, key := range keys {
		if stored, provided := p.keys[key]; provided && has {
			p.keys[key] = append(stored, keeper)
		} else if provided {
			p.keys[key] = slices.DeleteFunc(stored, func(at storedAt) bool { return at == keeper })
		}
	}
}
