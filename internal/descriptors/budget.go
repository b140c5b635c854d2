// Package descriptors shares out the process's file descriptors among the parts
// that open them on others' demand, so that the store always finds some.
package descriptors

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/run"
)

// Use is a kind of work that needs descriptors, in the plural.
type Use string

// The uses.
const (
	Control   Use = "connections to the control socket"
	API       Use = "connections to the API"
	Dashboard Use = "connections to the dashboard"
	DNS       Use = "DNS connections"
	Forward   Use = "forwarded connections"
	Inbound   Use = "connections from peers"
	Outbound  Use = "connections to peers"
	Task      Use = "tasks"
	Check     Use = "health checks"
	Plugin    Use = "runs of plugins"
)

var uses = []Use{Control, API, Dashboard, DNS, Forward, Inbound, Outbound, Task, Check, Plugin}

const (
	// commandCost covers a command's pipes, and its own and its guard's handles.
	commandCost = 10
	// maxReserve bounds the quarter of the limit that is kept free for the store.
	maxReserve = 1024
	// share is how many times what it leaves free one use may hold. A flood of
	// one kind thus leaves room for the others, and several floods share alike.
	share = 3
	// minimum is what each use may hold in any case, even out of half the reserve.
	minimum = commandCost

	// recount is the least time between two counts of the open descriptors.
	recount = 100 * time.Millisecond
	// memory is how long a refusal is reported.
	memory = time.Minute
)

func (u Use) cost() int {
	if u == Task || u == Check || u == Plugin {
		return commandCost
	}
	return 1
}

// Budget decides who may open descriptors. It counts those that are really open,
// so it allows for a store that grows, and for a program that embeds the peer.
type Budget struct {
	measure func() (open, limit int) // open is negative if it is not known

	mu       sync.Mutex
	held     map[Use]int
	total    int
	limit    int
	others   int // open at the last count, and not taken from here
	counted  time.Time
	validFor time.Duration
	refused  map[Use]time.Time // when each last was
	watchers map[*func(error)]bool
}

// Process is the budget that all nodes of this process share, as they do its limit.
var Process = newBudget(measure)

func newBudget(measure func() (open, limit int)) *Budget {
	return &Budget{measure: measure, held: map[Use]int{}, refused: map[Use]time.Time{}, watchers: map[*func(error)]bool{}}
}

// Take admits one piece of work, or refuses it with api.ErrUnavailable. Call release
// when its descriptors are closed; a second call does nothing.
func (b *Budget) Take(use Use) (release func(), err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.count()
	if !b.admits(use) {
		return nil, b.refuse(use)
	}
	b.held[use], b.total = b.held[use]+use.cost(), b.total+use.cost()
	return sync.OnceFunc(func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.held[use], b.total = b.held[use]-use.cost(), b.total-use.cost()
	}), nil
}

// Await is Take for the peer's own work, which nobody would ask for again. It
// returns the refusal if ctx ends first.
func (b *Budget) Await(ctx context.Context, use Use) (release func(), err error) {
	for {
		release, err = b.Take(use)
		if err == nil || !run.Sleep(ctx, recount) {
			return release, err
		}
	}
}

// Admits reports whether Take would succeed now.
func (b *Budget) Admits(use Use) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.count()
	return b.admits(use)
}

func (b *Budget) admits(use Use) bool {
	reserve := min(b.limit/4, maxReserve)
	free, held := b.limit-b.others-b.total-use.cost(), b.held[use]+use.cost()
	if held <= minimum {
		return free >= reserve/2 || use == Control // an operator can always ask what is wrong
	}
	return held <= share*(free-reserve)
}

// count looks again if the last count is old. One that takes long holds for longer.
func (b *Budget) count() {
	began := time.Now()
	if began.Sub(b.counted).Abs() < b.validFor {
		return
	}
	open, limit := b.measure()
	b.limit, b.others = limit, open-b.total
	if open < 0 {
		b.others = typicalOthers
	}
	b.counted, b.validFor = began, max(recount, 50*time.Since(began))
}

// typicalOthers is what a peer with a small store has open.
const typicalOthers = 32

func (b *Budget) refuse(use Use) error {
	err := api.Errorf(api.ErrUnavailable, "the peer has no descriptors to spare for more %s: its limit of open files is %d; %s", use, b.limit, Advice)
	if !b.refusedLately(use) {
		for tell := range b.watchers {
			(*tell)(err)
		}
	}
	b.refused[use] = time.Now()
	return err
}

func (b *Budget) refusedLately(use Use) bool { return time.Since(b.refused[use]).Abs() < memory }

// Advice says how to end a shortage for good.
const Advice = "raise it with `ulimit -n`, or LimitNOFILE under systemd"

// Watch has tell called with the first refusal of each shortage. It must not use the budget.
func (b *Budget) Watch(tell func(error)) (stop func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.watchers[&tell] = true
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.watchers, &tell)
	}
}

// Status is how a budget stands.
type Status struct {
	Open, Limit int
	// Refusing has the uses of which no more is admitted now, and Refused the
	// others that met a refusal in the last minute.
	Refusing, Refused []Use
}

// Status returns how the budget stands.
func (b *Budget) Status() Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.count()
	s := Status{Open: b.others + b.total, Limit: b.limit}
	s.Refusing = slices.DeleteFunc(slices.Clone(uses), b.admits)
	for _, use := range slices.Sorted(maps.Keys(b.refused)) {
		if b.admits(use) && b.refusedLately(use) {
			s.Refused = append(s.Refused, use)
		}
	}
	return s
}
