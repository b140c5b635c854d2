// Package placement chooses a worker by load groups, after Ahamad and Belkeir,
// "Using Multicast Communication for Dynamic Load Balancing in Local Area
// Networks". Each worker belongs to the group of its load level, and a request
// tries the idlest group first.
//
// The paper multicasts the request and takes the first reply. Pubsub tells a peer
// which groups its neighbours are in, so here it asks one member.
package placement

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// Level is a load group. The numbers are used on the wire.
type Level uint32

// The levels, from the idlest.
const (
	Idle Level = iota
	Light
	Busy
	Full // no slot is free
)

const (
	// AnnounceEvery is the least time between two of a worker's changes of group.
	AnnounceEvery = 100 * time.Millisecond
	// RetryEvery is how often a placer with waiting tasks looks at the groups.
	RetryEvery = 50 * time.Millisecond

	// hysteresis is how far past a boundary the load must go to change the level.
	hysteresis = 0.1
	// trustFor is how long a worker's own word outweighs its group, which lags.
	trustFor = 3 * AnnounceEvery
	// shunFor is how long a worker that did not answer is left alone.
	shunFor = 3 * time.Second
	// minScore gives every worker a chance.
	minScore = 0.01
)

// LevelOf returns the level of a load in 0..1, for a worker with a free slot.
func LevelOf(load float64) Level { return Level(min(max(load*3, 0), float64(Busy))) }

// Gauge follows a worker's level. Its zero value is Idle.
type Gauge struct{ level Level }

// Update returns the level, given the slots and the host's load in 0..1.
func (g *Gauge) Update(used, slots int, host float64) Level {
	if used >= slots {
		return Full
	}
	load := max(float64(used)/float64(slots), host)
	g.level = min(max(g.level, LevelOf(load-hysteresis)), LevelOf(load+hysteresis))
	return g.level
}

// Candidate is a worker that could run a task.
type Candidate[ID comparable] struct {
	ID    ID
	Level Level
	// Guessed says that its group is not known, and Level comes from gossip.
	Guessed bool
	Score   float64
}

// Placer is one peer's choice of workers. It asks each for one slot at a time.
type Placer[ID comparable] struct {
	rng    *rand.Rand
	asking map[ID]bool
	heard  map[ID]word
}

type word struct {
	level Level
	until time.Duration
}

// New returns a Placer that has asked nobody.
func New[ID comparable](rng *rand.Rand) *Placer[ID] {
	return &Placer[ID]{rng: rng, asking: map[ID]bool{}, heard: map[ID]word{}}
}

// Pick returns the worker to ask; follow it with Answered or Silent. Within a
// group it draws by score, so that placers do not all rush to the best one.
func (p *Placer[ID]) Pick(now time.Duration, candidates []Candidate[ID]) (chosen ID, ok bool) {
	maps.DeleteFunc(p.heard, func(_ ID, w word) bool { return w.until <= now })
	best, total := Level(0), 0.0
	for _, c := range candidates {
		if w, fresh := p.heard[c.ID]; fresh {
			c.Level, c.Guessed = w.level, false
		}
		rank := 2 * c.Level
		if c.Guessed {
			rank++
		}
		if c.Level >= Full || p.asking[c.ID] || ok && rank > best {
			continue
		}
		if !ok || rank < best {
			ok, best, total = true, rank, 0
		}
		weight := max(c.Score, minScore)
		total += weight
		if p.rng.Float64()*total <= weight {
			chosen = c.ID
		}
	}
	if ok {
		p.asking[chosen] = true
	}
	return chosen, ok
}

// IsFull reports whether a worker is thought to have no room.
func (p *Placer[ID]) IsFull(now time.Duration, c Candidate[ID]) bool {
	if w := p.heard[c.ID]; w.until > now {
		return w.level >= Full
	}
	return c.Level >= Full
}

// Least keeps the candidates against which there are the fewest objections.
func Least[ID comparable](candidates []Candidate[ID], objections func(ID) int) []Candidate[ID] {
	fewest := math.MaxInt
	for _, c := range candidates {
		fewest = min(fewest, objections(c.ID))
	}
	return slices.DeleteFunc(candidates, func(c Candidate[ID]) bool { return objections(c.ID) > fewest })
}

// Answered notes a worker's answer to a request for a slot, be it yes or no.
func (p *Placer[ID]) Answered(now time.Duration, id ID, level Level) {
	delete(p.asking, id)
	p.Heard(now, id, level)
}

// Heard notes the level that a worker has just told this placer.
func (p *Placer[ID]) Heard(now time.Duration, id ID, level Level) {
	p.heard[id] = word{level, now + trustFor}
}

// Silent notes that a request for a slot has failed.
func (p *Placer[ID]) Silent(now time.Duration, id ID) {
	delete(p.asking, id)
	p.heard[id] = word{Full, now + shunFor}
}
