package tasks

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/internal/descriptors"
	"example.com/kith/internal/run"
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
}

// worker runs what schedulers ask of this peer.
type worker struct {
	*runEnv
	running   *run.Group
	subscribe func(topic string, receive func(peer.ID, []byte)) (cancel func(), err error)
	changed   chan struct{} // the level may have changed

	mu       sync.Mutex
	commands map[string]Command
	slots    int
	runs     map[string]*activeRun // by token; each holds a slot
	gauge    placement.Gauge
}

// offerName is what the workers of a command announce in the directory.
func offerName(command string) string { return "task/" + command }

func levelTopic(level placement.Level) string { return fmt.Sprint("load/", uint32(level)) }

// Slots returns how many tasks this peer runs now, and how many it may.
func (s *Service) Slots() (used, total int) {
	s.worker.mu.Lock()
	defer s.worker.mu.Unlock()
	return len(s.worker.runs), s.worker.slots
}

// Offer sets the commands that this peer runs, and how many tasks it runs at once.
// Runs that have begun go on. Calls must not overlap.
func (s *Service) Offer(commands map[string]Command, slots int) {
	w := s.worker
	w.mu.Lock()
	before := w.commands
	w.commands, w.slots = commands, slots
	w.mu.Unlock()
	for name := range before {
		if _, kept := commands[name]; !kept {
			s.peers.directory.Withdraw(offerName(name))
		}
	}
	for name, command := range commands {
		s.peers.directory.AnnounceTo(offerName(name), command.Allow)
	}
	run.Wake(w.changed)
}

// level also says whether the peer should be in a load group: one that has
// nothing to do with tasks is in none, and sends nothing.
func (w *worker) level() (level placement.Level, inUse bool) {
	self, _ := w.peers.monitor.Member(w.peers.self)
	w.mu.Lock()
	defer w.mu.Unlock()
	level = w.gauge.Update(len(w.runs), w.slots, 1-self.ARP.Availability)
	if len(w.commands) > 0 && !descriptors.Process.Admits(descriptors.Task) {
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

func (w *worker) handle(ctx context.Context, _ peer.ID, req *pb.Request) (*pb.Response, error) {
	res := &pb.Response{}
	ctx, cancel := context.WithTimeout(ctx, holdTime)
	defer cancel()
	r := w.find(req.Token)
	switch {
	case req.Body == nil:
		return nil, api.Errorf(api.ErrUnavailable, "the peer does not know this request about a task; upgrade it")
	case r == nil && req.GetStart() != nil:
		var err error
		if res.Running, err = w.reserve(req.Token, req.GetStart()); err != nil {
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
		res.Stdout, res.Stderr = r.output.tail(ctx, req.GetTail(), r.over)
	}
	level, _ := w.level()
	res.Running, res.Level = res.Running || w.find(req.Token) != nil, uint32(level)
	return res, nil
}

// reserve takes a slot for a run and begins it, if one is free.
func (w *worker) reserve(token string, start *pb.Start) (reserved bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	command, listed := w.commands[start.Command]
	switch {
	case w.ctx.Err() != nil:
		return false, errClosing
	case start.Command != "" && !listed:
		return false, api.Errorf(api.ErrNotFound, "the peer's configuration does not list the task %q", start.Command)
	case !w.peers.directory.Admits(command.Allow, callerOf(start.Submitter)):
		return false, errNotAllowed(start.Command, callerOf(start.Submitter))
	case len(w.runs) >= w.slots || w.runs[token] != nil:
		return false, nil
	}
	release := func() {} // an operation opens nothing
	if listed {
		if release, err = descriptors.Process.Take(descriptors.Task); err != nil {
			return false, nil // as with no free slot, the task goes elsewhere or waits
		}
	}
	r := &activeRun{
		runEnv: w.runEnv, token: token, id: start.Id, commandName: start.Command, command: command,
		recheck: make(chan struct{}, 1), over: make(chan struct{}),
	}
	w.runs[token] = r
	run.Wake(w.changed)
	w.running.Go(func() {
		r.do()
		release()
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.runs, token)
		close(r.over)
		run.Wake(w.changed)
	})
	return true, nil
}
