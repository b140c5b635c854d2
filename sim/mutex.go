package sim

import (
	"context"
	"errors"
	"math"
	"time"

	"example.com/kith/api"
	"example.com/kith/consensus/mutex"
)

// MutexOptions describes peers that take turns at one lock in token mode.
type MutexOptions struct {
	Network
	// Grants is how many turns are counted, after a warm-up of four for each peer.
	Grants int
	// Contenders is how many peers want the lock at any moment. Whoever is done is
	// followed by a peer drawn at random.
	Contenders int
	// Hold is how long each turn lasts.
	Hold     time.Duration
	Progress Progress
}

// MutexResult gives the cost of a grant.
type MutexResult struct {
	Peers int `json:"peers"`
	// Messages counts requests, the token, and the word sent to those who wait long.
	Messages float64 `json:"messages_per_grant"`
	// Steps is the mean number of hops that a request takes, and MostSteps the largest.
	Steps     float64 `json:"steps_per_request"`
	MostSteps int     `json:"most_steps"`
	// LogPeers is the natural logarithm of Peers, which Messages should follow.
	LogPeers    float64 `json:"ln_peers"`
	WaitSeconds float64 `json:"mean_wait_seconds"`
}

const maxGrants, maxHold = 1_000_000, time.Second

type mutexRun struct {
	*engine
	MutexOptions
	nodes []*mutex.Node[int]
	// idle are the peers that do not want the lock.
	idle   []int
	asked  []time.Duration
	hops   []int
	inside bool
	fence  uint64

	// granted is negative during the warm-up.
	granted int
	result  MutexResult
	err     error
}

// Mutex runs the path-compression mutex, on a network that loses nothing.
func Mutex(ctx context.Context, o MutexOptions) (MutexResult, error) {
	switch err := o.check(); {
	case err != nil:
		return MutexResult{}, err
	case o.Grants < 1 || o.Grants > maxGrants:
		return MutexResult{}, api.Errorf(api.ErrInvalid, "cannot count %d grants; give 1 to %d", o.Grants, maxGrants)
	case o.Contenders < 1 || o.Contenders > o.Peers:
		return MutexResult{}, api.Errorf(api.ErrInvalid, "cannot have %d contenders; give 1 to %d", o.Contenders, o.Peers)
	case o.Hold < time.Millisecond || o.Hold > maxHold:
		return MutexResult{}, api.Errorf(api.ErrInvalid, "a turn cannot last %v; give 1ms to %v", o.Hold, maxHold)
	}
	// The token starts at the centre of a star, which would flatter the count.
	r := &mutexRun{engine: newEngine(o.Seed), MutexOptions: o, asked: make([]time.Duration, o.Peers), hops: make([]int, o.Peers), granted: -4 * o.Peers}
	topo := newTopology(o.Network, r.fork())
	for i := range o.Peers {
		r.idle = append(r.idle, i)
		r.nodes = append(r.nodes, mutex.New(mutex.Config[int]{Self: i, Timeout: mutex.TimeoutFor(api.DefaultLockTTL), Send: func(to int, m mutex.Message[int]) {
			r.count(m)
			r.after(topo.delay(i, to), func() { r.deliver(to, m) })
		}}))
	}
	r.nodes[0].Mint(1, math.MaxUint64, math.MaxInt64/2)
	for range o.Contenders {
		r.contend()
	}
	r.every(0, api.DefaultLockTTL/20, func() bool {
		for _, node := range r.nodes {
			node.Tick(r.now)
		}
		return true
	})
	err := r.runWhile(ctx, math.MaxInt64/4, func() bool {
		o.Progress.report("granting", float64(max(r.granted, 0))/float64(o.Grants))
		return r.granted < o.Grants && r.err == nil
	})
	n, sum := float64(o.Grants), r.result
	return MutexResult{o.Peers, sum.Messages / n, sum.Steps / n, sum.MostSteps, math.Log(float64(o.Peers)), sum.WaitSeconds / n}, errors.Join(err, r.err)
}

func (r *mutexRun) counting() bool { return r.granted >= 0 && r.granted < r.Grants }

func (r *mutexRun) count(m mutex.Message[int]) {
	if m.Kind == mutex.Request {
		r.hops[m.Requester]++
	}
	if r.counting() {
		r.result.Messages++
	}
}

func (r *mutexRun) contend() {
	at, last := r.rng.IntN(len(r.idle)), len(r.idle)-1
	i := r.idle[at]
	r.idle[at], r.idle = r.idle[last], r.idle[:last]
	r.asked[i], r.hops[i] = r.now, 0
	r.nodes[i].Want(r.now, true)
	r.enter(i)
}

func (r *mutexRun) deliver(to int, m mutex.Message[int]) {
	r.nodes[to].Receive(r.now, m)
	if m.Kind == mutex.Handover {
		r.enter(to)
	}
}

func (r *mutexRun) enter(i int) {
	fence, ok := r.nodes[i].Enter(r.now, 0)
	if !ok {
		return
	}
	if r.inside || fence <= r.fence {
		r.err = errors.New("the mutex let two peers in, or gave out a fence twice")
	}
	if r.counting() {
		r.result.Steps += float64(r.hops[i])
		r.result.MostSteps = max(r.result.MostSteps, r.hops[i])
		r.result.WaitSeconds += (r.now - r.asked[i]).Seconds()
	}
	r.inside, r.fence = true, fence
	r.granted++
	r.after(r.Hold, func() {
		r.inside, r.idle = false, append(r.idle, i)
		r.nodes[i].Leave()
		r.contend()
	})
}
