package replica

import (
	"time"

	"cmp"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/run"
	"example.com/kith/internal/wire"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	"example.com/kith/overlay/rpc"
	pb "example.com/kith/replication/replica/replicapb"
)

// listen ties the replicas to the overlay and to the failure detector.
func (s *Set) listen() {
	s.channel = s.Network.Channel("commit", rpc.ChannelConfig{
		MaxMessage: commit.MaxEnvelopeBytes, QueueBytes: 32 << 20, Unordered: true,
		Receive: rpc.Receive(s.onFrame), Lost: s.onUnreachable,
	})
	s.unwatch = append(s.unwatch,
		s.Network.Watch(func(event overlay.Event) {
			switch event.Kind {
			case overlay.Connected:
				s.onReachable(event.Peer)
			case overlay.Revoked:
				s.onUnreachable(event.Peer)
			}
		}),
		s.Peers.Watch(func(member monitor.Member) {
			if member.State == monitor.Alive {
				s.recheckThrough(member.ID)
				s.onReachable(member.ID)
			} else {
				s.onUnreachable(member.ID)
			}
		}))
}

func (e *env) send(to peer.ID, frame *pb.Frame) { e.channel.Send(to, wire.Encode(frame)) }

func (e *env) transfers(id string) (sent, received time.Time) {
	return e.channel.Sent(peer.ID(id)), e.channel.Received(peer.ID(id))
}

// TellHindrance tells a peer what keeps this peer's replica of a group from voting.
func (s *Set) TellHindrance(to peer.ID, group string, what pb.Hindrance) {
	s.send(to, &pb.Frame{Group: group, Hindrance: &what})
}

func (s *Set) onFrame(from peer.ID, frame *pb.Frame) {
	if api.CheckName("group", frame.Group) != nil || s.loading.Load() {
		return
	}
	s.Learn(frame.Group, frame.Notice, nil)
	if frame.Hindrance != nil {
		s.hooks.Hindered(frame.Group, from, *frame.Hindrance)
	}
	if frame.Envelope == nil {
		return
	}
	frame.Envelope.Epoch = cmp.Or(frame.Epoch, frame.Envelope.Epoch)
	r := s.Get(frame.Group)
	if r != nil && r.ID == frame.Envelope.To {
		select {
		case r.inbox <- received{from, frame.Envelope}:
		case <-r.ctx.Done():
		}
		return
	}
	// An envelope for a replica that is no more can still tell of the group.
	s.Learn(frame.Group, frame.Envelope.Config, nil)
	if bounce := commit.Bounce(frame.Envelope, s.Routes.Config(frame.Group)); bounce != nil && !s.silenced.Load() {
		s.send(from, &pb.Frame{Group: frame.Group, Envelope: bounce})
	}
}

// Learn takes a config that another peer knows to be committed.
func (s *Set) Learn(group string, config *commitpb.Config, lost []peer.ID) {
	if config == nil || !commit.ValidConfig(config) {
		return
	}
	r := s.Get(group)
	if r == nil || !r.Contests(config) {
		s.Routes.Learn(group, config, lost)
	}
	if r != nil && commit.Newer(config, r.Status().Config) {
		r.do(func(n *commit.Node) { n.Learn(config) })
	}
}

// LearnFromFounder is Learn for a peer that the founder of an incarnation saw
// alive, and so with no partition whose end could bring its quorum back.
func (s *Set) LearnFromFounder(group string, config *commitpb.Config) {
	s.Learn(group, config, nil)
	r := s.Get(group)
	if r == nil || !commit.ValidConfig(config) || !r.Contests(config) {
		return
	}
	if status := r.Status(); !status.Writable && !status.HoldsOut {
		r.GiveWay(config)
	}
}

func (s *Set) onUnreachable(id peer.ID) {
	for _, r := range s.All() {
		r.hint(id, (*commit.Node).Unreachable)
	}
}

func (s *Set) onReachable(id peer.ID) {
	for _, r := range s.All() {
		r.hint(id, (*commit.Node).Reachable)
		s.sendNotice(id, r)
	}
}

// Announce tells every live peer of a replica's new incarnation.
func (s *Set) Announce(r *Replica) {
	for _, member := range s.Peers.Members() {
		if s.Peers.Alive(member.ID) {
			s.sendNotice(member.ID, r)
		}
	}
}

// sendNotice tells a peer of a group that was restored or recovered: it may
// hold a replica from before, which nobody else would ever talk to.
func (s *Set) sendNotice(to peer.ID, r *Replica) {
	if config := r.Status().Config; config.Incarnation > commit.FirstEpoch && to != s.Peers.Self {
		s.send(to, &pb.Frame{Group: r.Group, Notice: config})
	}
}

// hint passes on news of a peer without blocking; timeouts cover a lost hint.
func (r *Replica) hint(id peer.ID, tell func(*commit.Node, string)) {
	run.Wake(r.nudge)
	config := r.Status().Config
	if id == r.env.Peers.Self || !HasPeer(config.Current, id) && !HasPeer(config.Previous, id) {
		return
	}
	select {
	case r.calls <- func(n *commit.Node) {
		tell(n, string(id))
		r.changes.restart() // outcomes may have been missed
	}:
	default:
	}
}

// recheckThrough has the replicas look at their registrations when a member of the
// main group is back in reach: this peer may have been cut off from a deletion.
func (s *Set) recheckThrough(id peer.ID) {
	if config := s.Routes.Config(api.MainGroup); config == nil || HasPeer(config.Current, id) {
		for _, r := range s.All() {
			run.Wake(r.recheck)
		}
	}
}
