package locate

import (
	"maps"
	"slices"
	"time"

	pb "example.com/kith/internal/pb/locatepb"
)

const (
	// A member that has not answered is asked again, directly, after firstRetry
	// and then at doubling intervals.
	firstRetry, maxRetry = 50 * time.Millisecond, time.Second

	// linger is how long a lookup that finds nothing waits for news of a holder
	// that has only just started.
	linger = 750 * time.Millisecond

	// How long a lookup waits for a silent member. One that is alive is worth
	// waiting for, and the failure detector soon settles whether it is.
	aliveWait, suspectWait = 3 * time.Second, 250 * time.Millisecond
	// With nothing found, a suspect has longer.
	lastHopeWait = 1500 * time.Millisecond

	maxMembers = 20000
)

// Member is a peer of the lookup's group, as the monitor sees it.
type Member struct {
	ID  ID
	RTT time.Duration
	// Suspect is set for a peer in transit, Departed for one dead or left.
	Suspect, Departed bool
	// Subscribed is set if a multicast would reach the peer.
	Subscribed bool
}

// Step is what the driver must do next.
type Step struct {
	Multicast bool
	Ask       []ID
	// Check lists silent members for the failure detector to look into.
	Check []ID
	Done  bool
}

type asked struct {
	Member
	first, next, retry time.Duration
	answered           bool
}

// Lookup is one search for a name. It is not safe for concurrent use.
type Lookup struct {
	began   time.Duration
	stepped bool
	members map[ID]*asked
	found   map[ID]*pb.Location
}

// NewLookup starts a lookup. local is the asker's own entry, or nil.
func NewLookup(now time.Duration, local *pb.Location) *Lookup {
	l := &Lookup{began: now, members: map[ID]*asked{}, found: map[ID]*pb.Location{}}
	if local != nil {
		l.found[ID(local.GetHolder())] = local
	}
	return l
}

// Observe adds or updates a member of the group other than the asker.
func (l *Lookup) Observe(m Member) {
	if a := l.members[m.ID]; a != nil {
		a.Member = m
	} else if len(l.members) < maxMembers {
		l.members[m.ID] = &asked{Member: m}
	}
}

// Members returns every peer that the lookup has heard of, in order.
func (l *Lookup) Members() []ID { return slices.Sorted(maps.Keys(l.members)) }

// Receive takes an answer. self is the asker, which others may name as a newcomer.
func (l *Lookup) Receive(self, from ID, answer *pb.Answer) {
	if l.members[from] == nil {
		l.members[from] = &asked{Member: Member{ID: from}}
	}
	l.members[from].answered = true
	for _, at := range answer.GetLocations() {
		l.found[ID(at.GetHolder())] = at
	}
	for _, id := range answer.GetNewcomers() {
		if id := ID(id); id != self && l.members[id] == nil {
			l.Observe(Member{ID: id})
		}
	}
}

// Step decides what to send, and whether the lookup is over. informed tells
// whether the asker's view of the network is complete enough to say "nobody".
func (l *Lookup) Step(now time.Duration, informed bool) Step {
	step := Step{Done: true}
	nothing := len(l.Found()) == 0
	for _, id := range l.Members() {
		a := l.members[id]
		if a.answered || a.Departed {
			continue
		}
		l.ask(now, a, &step)
		waited := now - a.first - 2*a.RTT
		switch {
		case a.Suspect && nothing:
			step.Done = step.Done && waited >= lastHopeWait
		case a.Suspect:
			step.Done = step.Done && waited >= suspectWait
		default:
			step.Done = step.Done && !nothing && waited >= aliveWait
		}
	}
	if nothing && now-l.began < linger || !informed {
		step.Done = false
	}
	l.stepped = true
	return step
}

func (l *Lookup) ask(now time.Duration, a *asked, step *Step) {
	switch {
	case a.retry == 0:
		a.first, a.retry = now, firstRetry
		if a.Subscribed && !l.stepped {
			step.Multicast = true
		} else {
			step.Ask = append(step.Ask, a.ID)
		}
	case now >= a.next:
		a.retry = min(2*a.retry, maxRetry)
		step.Ask = append(step.Ask, a.ID)
		step.Check = append(step.Check, a.ID)
	default:
		return
	}
	a.next = now + a.retry + 2*a.RTT
}

// Found returns the locations so far, by holder, without those of the departed.
func (l *Lookup) Found() []*pb.Location {
	var found []*pb.Location
	for _, holder := range slices.Sorted(maps.Keys(l.found)) {
		if a := l.members[holder]; a == nil || !a.Departed {
			found = append(found, l.found[holder])
		}
	}
	return found
}
