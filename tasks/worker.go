package tasks

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/internal/descriptors"
	"example.com/kith/internal/run"
	"example.com/kith/tasks/allot"
	"example.com/kith/tasks/external"
	"example.com/kith/tasks/placement"
	pb "example.com/kith/tasks/taskpb"
)

// measureEvery is how often a worker looks at its host's load.
const measureEvery = 2 * time.Second

// Command is a task that the local configuration lists. A limit of 0 means none.
type Command struct {
	// Argv is the program and its first arguments.
	Argv []string
	Dir  string
	// Env holds KEY=VALUE.
	Env       []string
	Timeout   time.Duration
	MaxMemory int64
	// Allow, unless empty, lists who alone may submit it, as in discovery.Spec.
	Allow []string
	// Needs counts the items of each kind that a run holds.
	Needs map[string]int
	// Port, unless 0, is held by one run at a time.
	Port int
	// LostAfter is how long a scheduler waits for this peer before it seeks another.
	LostAfter time.Duration
	// Via, unless zero, is the scheduler to which its runs are submitted.
	Via external.Config
}

// worker runs what schedulers ask of this peer.
type worker struct {
	*runEnv
	running   *run.Group
	subscribe func(topic string, receive func(peer.ID, []byte)) (cancel func(), err error)
	changed   chan struct{} // the level may have changed
	capacity  *capacity

	offering run.Mutex // held from a change of what is offered until it is announced

	mu       sync.Mutex
	commands map[string]Command
	slots    int
	items    allot.Items

	runs  map[string]*activeRun // by token, until their results are stored
	gauge placement.Gauge
}

// offerName is what the workers of a command announce in the directory.
func offerName(command string) string { return "task/" + command }

// The attributes of an offer that cannot be taken up.
const lacksAttr, drainingAttr = "lacks", "draining"

func levelTopic(level placement.Level) string { return fmt.Sprint("load/", uint32(level)) }

// Usage returns what this peer has for tasks, and how much of it is in use.
func (s *Service) Usage() allot.Usage {
	u := s.worker.capacity.usage()
	maps.DeleteFunc(u.Items, func(kind string, _ int) bool { return strings.HasPrefix(kind, portKind) })
	return u
}

// Commands returns the names of the commands that this peer lists, in order.
func (s *Service) Commands() []string {
	s.worker.mu.Lock()
	defer s.worker.mu.Unlock()
	return slices.Sorted(maps.Keys(s.worker.commands))
}

// Offer sets the commands that this peer runs, how many tasks it runs at once, and
// the items that they can hold. Runs that have begun go on.
func (s *Service) Offer(commands map[string]Command, slots int, items map[string][]string) {
	w := s.worker
	w.offering.Lock()
	defer w.offering.Unlock()
	w.mu.Lock()
	before := w.commands
	w.commands, w.slots, w.items = commands, slots, withPorts(items, commands)
	w.capacity.set(w.slots, w.items)
	w.mu.Unlock()
	for name := range before {
		if _, kept := commands[name]; !kept {
			s.peers.directory.Withdraw(offerName(name))
		}
	}
	w.announce()
}

// announce needs w.offering.
func (w *worker) announce() {
	w.mu.Lock()
	commands, items, draining := w.commands, w.items, w.draining.Load()
	w.mu.Unlock()
	for name, command := range commands {
		attrs := map[string]string{upgradedAttr: "true"}
		if lacks := items.Lacks(command.Needs); lacks != "" {
			w.log.Info("a listed task does not fit this peer", "task", name, "reason", "it "+lacks)
			attrs[lacksAttr] = lacks
		} else if draining {
			attrs[drainingAttr] = "true"
		}
		w.peers.directory.AnnounceTo(offerName(name), command.Allow, attrs)
	}
	run.Wake(w.changed)
}

// level also says whether the peer should be in a load group: one that has
// nothing to do with tasks is in none, and sends nothing.
func (w *worker) level() (level placement.Level, inUse bool) {
	self, _ := w.peers.monitor.Member(w.peers.self)
	usage := w.capacity.usage()
	w.mu.Lock()
	defer w.mu.Unlock()
	level = w.gauge.Update(usage.Booked, usage.Slots, 1-self.ARP.Availability)
	if w.draining.Load() || len(w.commands) > 0 && !descriptors.Process.Admits(descriptors.Task) {
		level = placement.Full
	}
	return level, len(w.commands)+len(w.runs) > 0
}

// announceLevel keeps the peer subscribed to the topic of its level.
func (w *worker) announceLevel() {
	joined, leave := "", func() {}
	defer func() { leave() }()
	var measure <-chan time.Time
	for {
		select {
		case <-w.changed:
		case <-measure:
		case <-w.ctx.Done():
			return
		}
		level, inUse := w.level()
		if !inUse {
			leave()
			joined, leave, measure = "", func() {}, nil
			continue
		}
		measure = time.After(measureEvery)
		if levelTopic(level) == joined {
			continue
		}
		cancel, err := w.subscribe(levelTopic(level), func(peer.ID, []byte) {})
		if err != nil {
			w.log.Warn("cannot join a load group", "error", err)
			continue
		}
		leave()
		joined, leave = levelTopic(level), cancel
		run.Sleep(w.ctx, placement.AnnounceEvery)
	}
}

func (w *worker) find(token string) *activeRun {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.runs[token]
}

func (w *worker) handle(ctx context.Context, from peer.ID, req *pb.Request) (*pb.Response, error) {
	res := &pb.Response{}
	ctx, cancel := context.WithTimeout(ctx, holdTime)
	defer cancel()
	r := w.find(req.Token)
	switch {
	case req.Body == nil:
		return nil, api.Errorf(api.ErrUnavailable, "the peer does not know this request about a task; upgrade it")
	case req.GetWant() != nil:
		return w.want(ctx, from, req.GetWant())
	case req.GetExplain() != nil:
		return w.explain(req.GetExplain().Command), nil
	case r == nil && req.GetStart() != nil:
		var err error
		if res, err = w.reserve(req.Token, req.GetStart()); !res.GetRunning() {
			w.capacity.decline(req.GetStart().Offer)
		}
		if err != nil {
			return nil, err
		}
	case r == nil:
	case req.GetRecheck() != nil:
		run.Wake(r.recheck)
	case req.GetAwait() != nil:
		select {
		case <-r.over:
		case <-ctx.Done():
		}
	case req.GetTail() != nil:
		res = r.output.tail(ctx, req.GetTail(), r.over)
	}
	level, _ := w.level()
	res.Running, res.Level = res.Running || w.find(req.Token) != nil, uint32(level)
	return res, nil
}

// listing needs w.mu. It returns what a submitter may run under a name, which for an operation is nothing.
func (w *worker) listing(name string, submitter *pb.Submitter) (Command, error) {
	command, listed := w.commands[name]
	switch lacks := w.items.Lacks(command.Needs); {
	case w.ctx.Err() != nil:
		return command, errClosing
	case name != "" && !listed:
		return command, api.Errorf(api.ErrNotFound, "the peer's configuration does not list the task %q", name)
	case !w.peers.directory.Admits(command.Allow, callerOf(submitter)):
		return command, errNotAllowed(name, callerOf(submitter))
	case lacks != "":
		return command, api.Errorf(api.ErrNotFound, "for the task %q the peer %s", name, lacks)
	}
	return command, nil
}

// want gives a scheduler's queue a turn, and answers when that has come.
func (w *worker) want(ctx context.Context, from peer.ID, want *pb.Want) (res *pb.Response, err error) {
	w.capacity.decline(want.Declined...)
	w.mu.Lock()
	command, err := w.listing(want.Command, want.Submitter)
	if err == nil && w.draining.Load() {
		err = api.Errorf(api.ErrUnavailable, "the peer is draining")
	}
	w.mu.Unlock()
	key := wantKey{from, queueKey{want.Command, callerOf(want.Submitter)}}
	if err != nil {
		_, _ = w.capacity.want(ctx, key, nil, 0) // giving up a turn cannot fail
		return nil, err
	}
	res = &pb.Response{}
	res.Offers, err = w.capacity.want(ctx, key, command.needs(), int(min(want.Count, maxOpen)))
	return res, err
}

func (w *worker) explain(name string) *pb.Response {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.draining.Load() {
		return &pb.Response{WaitsFor: endOfDrain}
	}
	return &pb.Response{WaitsFor: w.capacity.waitsFor(w.commands[name].needs())}
}

// spareRuns, and one more for each slot, is how many runs may be claiming their tasks or
// storing their results beside those that hold the slots.
const spareRuns = 8

// reserve books a slot and items for a run and begins it, if there is room.
func (w *worker) reserve(token string, start *pb.Start) (*pb.Response, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	command, err := w.listing(start.Command, start.Submitter)
	if err != nil {
		return nil, err
	}
	for _, r := range w.runs {
		if r.id == start.Id { // a second run would supplant it, if it has been struck off
			run.Wake(r.recheck)
			return nil, api.Errorf(api.ErrCondition, "the peer has a run of the task already")
		}
	}
	refused := &pb.Response{}
	if w.draining.Load() || len(w.runs) >= 2*w.slots+spareRuns || w.runs[token] != nil {
		return refused, nil
	}
	batch := ""
	if inBatch(start.Id) {
		batch = batchOf(start.Id)
	}
	booked, ok := w.capacity.book(start.Offer, command.needs(), batch)
	if !ok {
		return refused, nil
	}
	release := func() {} // an operation opens nothing
	if start.Command != "" {
		if release, err = descriptors.Process.Take(descriptors.Task); err != nil {
			booked.release()
			return refused, nil // as with no free slot, the task goes elsewhere or waits
		}
	}
	r := &activeRun{
		runEnv: w.runEnv, token: token, id: start.Id, commandName: start.Command, command: command,
		booking: booked, listedItems: w.items, recheck: make(chan struct{}, 1), over: make(chan struct{}),
	}
	w.runs[token] = r
	run.Wake(w.changed)
	w.running.Go(func() {
		r.do()
		booked.release()
		release()
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.runs, token)
		close(r.over)
		run.Wake(w.changed)
	})
	return &pb.Response{Running: true, LostAfterMs: command.LostAfter.Milliseconds()}, nil
}
