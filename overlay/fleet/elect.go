package fleet

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/consensus/election"
	"example.com/kith/consensus/wave"
	"example.com/kith/internal/run"
	pb "example.com/kith/overlay/fleet/fleetpb"
)

const (
	// maxElections bounds the elections that a peer takes part in, its own and others'.
	maxElections = 4096
	// stagger is about the time that a wave spends on each peer.
	stagger = 10 * time.Millisecond
)

// electionState is this peer's part in the elections of one name.
type electionState struct {
	name    string
	machine *election.Machine
	alarm   alarm
	leader  wave.ID
	// participants are in the order in which they joined.
	participants []*Participant
}

// Participant is one local candidate or observer of an election.
type Participant struct {
	fleet     *Fleet
	state     *electionState
	role      election.Role
	algorithm election.Algorithm
	changed   chan struct{}
}

// Leadership is who leads, as a Participant sees it.
type Leadership struct {
	// Leader is empty while there is none.
	Leader     peer.ID
	LeaderName string
	// Leading says that it is this Participant. Of a peer's candidates, only the earliest leads.
	Leading bool
}

// Elect joins the election of that name, as a candidate or an observer, until
// the Participant is closed.
func (f *Fleet) Elect(ctx context.Context, name string, role election.Role, algorithm election.Algorithm) (*Participant, error) {
	if err := api.CheckName("election", name); err != nil {
		return nil, err
	}
	if err := f.awaitMembership(ctx); err != nil {
		return nil, err
	}
	p, err := &Participant{fleet: f, role: role, algorithm: algorithm, changed: make(chan struct{}, 1)}, errClosed
	f.do(func(now time.Duration) {
		p.state = f.electionNamed(name)
		if p.state == nil {
			err = api.Errorf(api.ErrUnavailable, "the network has the limit of %d elections; one is forgotten two minutes after its last use", maxElections)
			return
		}
		p.state.participants, err = append(p.state.participants, p), nil
		f.updateRole(now, p.state)
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// Changed receives when the Leadership may have changed.
func (p *Participant) Changed() <-chan struct{} { return p.changed }

// Leadership returns who leads now.
func (p *Participant) Leadership() Leadership {
	f, e := p.fleet, p.state
	f.mu.Lock()
	defer f.mu.Unlock()
	return Leadership{peer.ID(e.leader), f.nameOf(e.leader), e.leader == f.self && e.earliest() == p}
}

// Close leaves the election. If the peer has no other candidate, it resigns.
func (p *Participant) Close() {
	p.fleet.do(func(now time.Duration) {
		p.state.participants = slices.DeleteFunc(p.state.participants, func(other *Participant) bool { return other == p })
		p.fleet.updateRole(now, p.state)
	})
}

// earliest returns the earliest candidate, or else the earliest observer, or nil.
func (e *electionState) earliest() (first *Participant) {
	for _, p := range e.participants {
		if first == nil || p.role > first.role {
			first = p
		}
	}
	return first
}

func (e *electionState) notify() {
	for _, p := range e.participants {
		run.Wake(p.changed)
	}
}

func (f *Fleet) updateRole(now time.Duration, e *electionState) {
	if p := e.earliest(); p != nil {
		e.machine.SetRole(now, p.role, p.algorithm)
	} else {
		e.machine.SetRole(now, election.Bystander, election.RepeatedEcho)
	}
	e.notify()
	f.flushElection(now, e)
}

// electionNamed finds or makes the state of an election. It returns nil if there are too many.
func (f *Fleet) electionNamed(name string) *electionState {
	if e := f.elections[name]; e != nil || len(f.elections) == maxElections {
		return e
	}
	e := &electionState{name: name, machine: election.New(election.Config{
		Node: f.node(), Fanout: defaultFanout, Stagger: stagger, Rand: rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())),
	})}
	e.alarm.ring = func() {
		f.do(func(now time.Duration) {
			switch {
			case f.elections[name] != e:
			case now >= e.machine.IdleAt():
				delete(f.elections, name)
			default:
				e.machine.Tick(now)
				f.flushElection(now, e)
			}
		})
	}
	f.elections[name] = e
	return e
}

func (f *Fleet) receiveBallot(now time.Duration, from wave.ID, ballot *pb.Ballot) {
	msg, ok := decodeBallot(ballot)
	if !ok {
		return
	}
	if e := f.electionNamed(ballot.Name); e != nil {
		e.machine.Receive(now, from, msg)
		f.flushElection(now, e)
	}
}

func (f *Fleet) flushElection(now time.Duration, e *electionState) {
	out := e.machine.Take()
	for _, s := range out.Sends {
		f.send(s.To, &pb.Frame{Body: &pb.Frame_Ballot{Ballot: encodeBallot(e.name, s.Message)}})
	}
	for _, msg := range out.Spread {
		if payload, err := proto.Marshal(&pb.Payload{Body: &pb.Payload_Ballot{Ballot: encodeBallot(e.name, msg)}}); err == nil {
			f.waves.Start(now, wave.Spec{Kind: wave.PI, Fanout: defaultFanout, Payload: payload, Timeout: election.SpreadTime})
		}
	}
	if leader := e.machine.Leader(); leader != e.leader {
		e.leader = leader
		e.notify()
	}
	e.alarm.set(now, min(e.machine.Next(), e.machine.IdleAt()))
}
