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
	// maxOffices bounds the elections that a peer takes part in, its own and others'.
	maxOffices = 4096
	// stagger is about the time that a wave spends on each peer.
	stagger = 10 * time.Millisecond
)

// office is the elections of one name.
type office struct {
	name    string
	machine *election.Machine
	alarm   alarm
	leader  wave.ID
	// seats are in the order of their coming.
	seats []*Seat
}

// Seat is one local user's place in an election.
type Seat struct {
	fleet     *Fleet
	office    *office
	role      election.Role
	algorithm election.Algorithm
	changed   chan struct{}
}

// Standing is who leads, as a Seat sees it.
type Standing struct {
	// Leader is empty while there is none.
	Leader     peer.ID
	LeaderName string
	// Leading says that it is this Seat. Of a peer's candidates, only the earliest leads.
	Leading bool
}

// Elect joins the election of that name, as a candidate or an observer, until
// the Seat is closed.
func (f *Fleet) Elect(ctx context.Context, name string, role election.Role, algorithm election.Algorithm) (*Seat, error) {
	if err := api.CheckName("election", name); err != nil {
		return nil, err
	}
	if err := f.awaitRoster(ctx); err != nil {
		return nil, err
	}
	s, err := &Seat{fleet: f, role: role, algorithm: algorithm, changed: make(chan struct{}, 1)}, errClosed
	f.do(func(now time.Duration) {
		if s.office = f.office(name); s.office == nil {
			err = api.Errorf(api.ErrUnavailable, "the network has the limit of %d elections; one is forgotten two minutes after its last use", maxOffices)
			return
		}
		s.office.seats, err = append(s.office.seats, s), nil
		f.reseat(now, s.office)
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Changed receives when the Standing may have changed.
func (s *Seat) Changed() <-chan struct{} { return s.changed }

// Standing returns who leads now.
func (s *Seat) Standing() Standing {
	f, o := s.fleet, s.office
	f.mu.Lock()
	defer f.mu.Unlock()
	return Standing{peer.ID(o.leader), f.nameOf(o.leader), o.leader == f.self && o.foremost() == s}
}

// Close leaves the election. If the peer has no other candidate, it resigns.
func (s *Seat) Close() {
	s.fleet.do(func(now time.Duration) {
		s.office.seats = slices.DeleteFunc(s.office.seats, func(other *Seat) bool { return other == s })
		s.fleet.reseat(now, s.office)
	})
}

// foremost returns the earliest candidate, or else the earliest observer, or nil.
func (o *office) foremost() (first *Seat) {
	for _, s := range o.seats {
		if first == nil || s.role > first.role {
			first = s
		}
	}
	return first
}

func (o *office) notify() {
	for _, s := range o.seats {
		run.Wake(s.changed)
	}
}

func (f *Fleet) reseat(now time.Duration, o *office) {
	if s := o.foremost(); s != nil {
		o.machine.SetRole(now, s.role, s.algorithm)
	} else {
		o.machine.SetRole(now, election.Bystander, election.RepeatedEcho)
	}
	o.notify()
	f.flushOffice(now, o)
}

// office finds or makes an office. It returns nil if there are too many.
func (f *Fleet) office(name string) *office {
	if o := f.offices[name]; o != nil || len(f.offices) == maxOffices {
		return o
	}
	o := &office{name: name, machine: election.New(election.Config{
		Node: f.node(), Fanout: defaultFanout, Stagger: stagger, Rand: rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())),
	})}
	o.alarm.ring = func() {
		f.do(func(now time.Duration) {
			switch {
			case f.offices[name] != o:
			case now >= o.machine.IdleAt():
				delete(f.offices, name)
			default:
				o.machine.Tick(now)
				f.flushOffice(now, o)
			}
		})
	}
	f.offices[name] = o
	return o
}

func (f *Fleet) receiveBallot(now time.Duration, from wave.ID, ballot *pb.Ballot) {
	msg, ok := decodeBallot(ballot)
	if !ok {
		return
	}
	if o := f.office(ballot.Office); o != nil {
		o.machine.Receive(now, from, msg)
		f.flushOffice(now, o)
	}
}

func (f *Fleet) flushOffice(now time.Duration, o *office) {
	out := o.machine.Take()
	for _, s := range out.Sends {
		f.send(s.To, &pb.Frame{Body: &pb.Frame_Ballot{Ballot: encodeBallot(o.name, s.Message)}})
	}
	for _, msg := range out.Spread {
		if payload, err := proto.Marshal(&pb.Payload{Body: &pb.Payload_Ballot{Ballot: encodeBallot(o.name, msg)}}); err == nil {
			f.waves.Start(now, wave.Spec{Kind: wave.PI, Fanout: defaultFanout, Payload: payload, Timeout: election.SpreadTime})
		}
	}
	if leader := o.machine.Leader(); leader != o.leader {
		o.leader = leader
		o.notify()
	}
	o.alarm.set(now, min(o.machine.Next(), o.machine.IdleAt()))
}
