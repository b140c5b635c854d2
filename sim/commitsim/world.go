// Package commitsim runs the production state machines of replication under
// faults, from one seed. It checks the protocol's invariants as it goes, that
// the clients' history is strictly serializable, and that once the faults stop
// the groups make progress, converge, collect their garbage and fall silent.
package commitsim

import (
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"example.com/kith/consensus/commit"
	pb "example.com/kith/consensus/commit/commitpb"
	"example.com/kith/replication/objects"
)

// Stats counts what happened in a run.
type Stats struct {
	Succeeded, Unavailable, Unknown           int // the clients' requests
	Commits, Aborts, Epochs, Reconfigurations int
	Crashes, Copies, Backups, Messages        int
	// Vouched counts the commits that rested on their coordinator's acceptance alone, and
	// Orphaned those of them whose coordinator then lost that with its disk.
	Vouched, Orphaned, Downgrades int
}

// Add adds another run's counts.
func (s *Stats) Add(o Stats) {
	*s = Stats{
		s.Succeeded + o.Succeeded, s.Unavailable + o.Unavailable, s.Unknown + o.Unknown,
		s.Commits + o.Commits, s.Aborts + o.Aborts, s.Epochs + o.Epochs, s.Reconfigurations + o.Reconfigurations,
		s.Crashes + o.Crashes, s.Copies + o.Copies, s.Backups + o.Backups, s.Messages + o.Messages,
		s.Vouched + o.Vouched, s.Orphaned + o.Orphaned, s.Downgrades + o.Downgrades,
	}
}

// Options vary a run beyond what its seed does.
type Options struct {
	// Trace, if set, gets a line for each message that arrives, and each crash.
	Trace io.Writer
	// Hosts is the number of machines; 0 means 6.
	Hosts int
	// Membership, if set, makes each new membership out of some or all of the
	// hosts, which come in random order. It returns how many it takes, and a
	// function that builds the membership from their replicas. No disk is then
	// destroyed, since the system might not survive it.
	Membership func(r *rand.Rand, hosts int) (size int, build func([]commit.Addr) *pb.Membership)
	// CopyDisks says that those systems all survive a disk that goes back in time.
	CopyDisks bool
}

// plan is what the seed decides about a run.
type plan struct {
	latency, sync                time.Duration
	loss, duplication, lateShare float64
	faultEvery, thinkTime        time.Duration
	faults                       []func(*world)
	keys                         int
	loseDisks, copyDisks         bool
	// farShare of the hosts are further away, and oldShare begin with the first release.
	farShare, oldShare float64
	// oldHostsListen lets those hear what they would refuse: safety must not rest on that.
	oldHostsListen bool
	tuning         commit.Tuning
}

const (
	faultyFor      = 3 * time.Second
	maxDelay       = 2 * time.Second
	requestTimeout = 2 * time.Second
)

type world struct {
	clock
	Stats
	opts       Options
	rand       *rand.Rand
	plan       plan
	operations objects.Operations
	hosts      []*host
	groups     []*group
	history    history
	faulty     bool
	failure    error
}

// Run simulates one seed, and returns the first violation that it finds.
func Run(seed uint64, opts Options) (Stats, error) {
	w := newWorld(seed, opts)
	defer w.stopAll()
	w.plan = w.drawPlan()
	w.tracef("%+v", w.plan)
	if opts.Hosts == 0 {
		opts.Hosts = 6
	}
	w.addHosts(opts.Hosts)
	for _, name := range []string{"a", "b"}[:1+w.rand.IntN(2)] {
		w.form(w.found(name, w.pick(w.hosts)), w.drawMembers())
	}
	w.faulty = true
	w.startClients()
	w.scheduleFault()
	w.run(faultyFor, func() bool { return false })
	w.heal()
	w.checkRecovery()
	if w.failure != nil {
		return w.Stats, fmt.Errorf("seed %d: %w", seed, w.failure)
	}
	return w.Stats, nil
}

func newWorld(seed uint64, opts Options) *world {
	operations, _ := objects.NewOperations(nil)
	w := &world{opts: opts, rand: rand.New(rand.NewPCG(seed, 0x6b697468)), operations: operations}
	w.now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	return w
}

func (w *world) drawPlan() plan {
	oneOf := func(choices ...float64) float64 { return choices[w.rand.IntN(len(choices))] }
	millis := func(choices ...float64) time.Duration {
		return time.Duration(oneOf(choices...) * float64(time.Millisecond))
	}
	p := plan{
		latency: millis(0.2, 1, 5), sync: millis(0.2, 2, 8),
		loss: oneOf(0, 0.01, 0.05, 0.2), duplication: oneOf(0, 0.02, 0.2), lateShare: oneOf(0, 0.02, 0.1),
		faultEvery: millis(60, 200, 500), thinkTime: millis(150, 500),
		keys: int(oneOf(1, 2, 3)), loseDisks: w.opts.Membership == nil && w.chance(0.25),
		copyDisks: w.opts.Membership == nil || w.opts.CopyDisks,
		farShare:  oneOf(0, 0.3), oldShare: oneOf(0, 0, 0.2, 0.5), oldHostsListen: w.chance(0.5),
		tuning: commit.Tuning{
			MinVouchGain: millis(-1e6, -1e6, 0.001), PageBytes: int(oneOf(1<<20, 1<<20, 100)),
			EpochEvery: millis(60, 250, 1000), MinRoundTimeout: millis(10, 40), LazyWriteDelay: millis(2, 100),
			KeptEntries: int64(oneOf(1, 1000)), PageEntries: int(oneOf(3, 50)),
		},
	}
	// Each run leaves some kinds of fault out, so that the others go deeper.
	for _, fault := range faults {
		if w.chance(0.7) {
			p.faults = append(p.faults, fault)
		}
	}
	return p
}

func (w *world) addHosts(n int) {
	for i := range n {
		h := &host{w: w, name: fmt.Sprint("h", i), skew: w.upTo(time.Second), deafTo: map[*host]bool{}}
		h.old = w.chance(w.plan.oldShare)
		if w.chance(w.plan.farShare) {
			h.distance = w.upTo(4 * w.plan.latency)
		}
		w.hosts = append(w.hosts, h)
		h.start()
	}
}

func (w *world) found(name string, h *host) *group {
	addr := h.newAddr()
	config, writes := commit.Found(addr, commit.FirstEpoch, 0)
	g := &group{
		w: w, name: name, config: config, history: []*pb.Membership{config.Current},
		replicas: map[commit.Addr]*replica{}, txns: map[string]*txn{}, floors: map[commit.Addr]uint32{addr: commit.FirstEpoch - 1},
	}
	seeded := &pb.Object{Key: []byte(configKey), Version: commit.SeedVersion(commit.FirstEpoch)}
	g.versions = map[string][]committed{configKey: {{seeded, "\x00\x00\x00\x01"}}}
	w.groups = append(w.groups, g)
	h.add(g, addr, writes)
	return g
}

// run runs until done or a failure, and reports false if the limit comes first.
func (w *world) run(limit time.Duration, done func() bool) bool {
	return w.runUntil(limit, func() bool { return w.failure != nil || done() })
}

// within fails the run unless done comes true in time. It looks every so often.
func (w *world) within(limit time.Duration, what string, done func() bool) {
	const look = 50 * time.Millisecond
	for end := w.now.Add(limit); w.failure == nil && !done(); w.run(look, func() bool { return false }) {
		if w.now.After(end) {
			w.failf("no progress: %s", what)
		}
	}
}

func (w *world) failf(format string, args ...any) {
	if w.failure == nil {
		w.failure = fmt.Errorf("at %s: %s", w.now.Format(timeLayout), fmt.Sprintf(format, args...))
	}
}

func (w *world) chance(p float64) bool { return w.rand.Float64() < p }

func (w *world) upTo(d time.Duration) time.Duration {
	return time.Duration(w.rand.Int64N(int64(d) + 1))
}

func (w *world) pick(hosts []*host) *host { return hosts[w.rand.IntN(len(hosts))] }

func (w *world) syncTime() time.Duration {
	if w.faulty && w.chance(0.01) {
		return w.upTo(300 * time.Millisecond)
	}
	return w.plan.sync/2 + w.upTo(w.plan.sync)
}

func (w *world) hostNamed(name string) *host {
	return w.hosts[slices.IndexFunc(w.hosts, func(h *host) bool { return h.name == name })]
}

func (w *world) groupNamed(name string) *group {
	return w.groups[slices.IndexFunc(w.groups, func(g *group) bool { return g.name == name })]
}

// members returns the group's current replicas that still exist.
func (g *group) members() (members []*replica) {
	for _, addr := range commit.Members(g.config.Current) {
		if r := g.replicas[addr]; r != nil {
			members = append(members, r)
		}
	}
	return members
}
