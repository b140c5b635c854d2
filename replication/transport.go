package replication

import (
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/run"
	"example.com/kith/internal/wire"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	pb "example.com/kith/replication/replica/replicapb"
)

// listen ties the replicas to the overlay and to the failure detector.
func (s *Service) listen() {
	s.channel = s.Network.Channel("commit", overlay.ChannelConfig{
		MaxMessage: commit.MaxEnvelopeBytes, QueueBytes: 32 << 20, Receive: s.onFrame, Lost: s.onUnreachable,
	})
	s.rpc = s.Network.Service("objects", commit.MaxEnvelopeBytes, s.onRequest)
	s.unwatch = append(s.unwatch,
		s.Network.Watch(func(event overlay.Event) {
			switch event.Kind {
			case overlay.Connected:
				s.onReachable(event.Peer)
			case overlay.Revoked:
				s.onUnreachable(event.Peer)
			}
		}),
		s.Monitor.Watch(func(member monitor.Member) {
			if member.State == monitor.Alive {
				s.recheckThrough(member.ID)
				s.onReachable(member.ID)
			} else {
				s.onUnreachable(member.ID)
			}
		}))
}

func (s *Service) onFrame(from peer.ID, raw []byte) {
	frame := &pb.Frame{}
	if proto.Unmarshal(raw, frame) != nil || api.CheckName("group", frame.Group) != nil || s.loading.Load() {
		return
	}
	s.learn(frame.Group, frame.Notice, nil)
	if frame.Hindrance != nil {
		s.hindrances.note(frame.Group, from, *frame.Hindrance)
	}
	if frame.Envelope == nil {
		return
	}
	r := s.held(frame.Group)
	if r != nil && r.id == frame.Envelope.To {
		select {
		case r.inbox <- received{from, frame.Envelope}:
		case <-r.ctx.Done():
		}
		return
	}
	// An envelope for a replica that is no more can still tell of the group.
	s.learn(frame.Group, frame.Envelope.Config, nil)
	if bounce := commit.Bounce(frame.Envelope, s.routes.config(frame.Group)); bounce != nil && !s.silenced.Load() {
		s.channel.Send(from, wire.Encode(&pb.Frame{Group: frame.Group, Envelope: bounce}))
	}
}

// learn takes a config that another peer knows to be committed.
func (s *Service) learn(group string, config *commitpb.Config, lost []peer.ID) {
	if config == nil || !commit.ValidConfig(config) {
		return
	}
	r := s.held(group)
	if r == nil || !r.contests(config) {
		s.routes.learn(group, config, lost)
	}
	if r != nil && commit.Newer(config, r.status().Config) {
		r.do(func(n *commit.Node) { n.Learn(config) })
	}
}

// learnFromFounder is learn for a peer that the founder of an incarnation saw
// alive, and so with no partition whose end could bring its quorum back.
func (s *Service) learnFromFounder(group string, config *commitpb.Config) {
	s.learn(group, config, nil)
	r := s.held(group)
	if r == nil || !commit.ValidConfig(config) || !r.contests(config) {
		return
	}
	if status := r.status(); !status.Writable && !status.HoldsOut {
		r.giveWay(config)
	}
}

func (s *Service) onUnreachable(id peer.ID) {
	for _, r := range s.allHeld() {
		r.hint(id, (*commit.Node).Unreachable)
	}
}

func (s *Service) onReachable(id peer.ID) {
	for _, r := range s.allHeld() {
		r.hint(id, (*commit.Node).Reachable)
		s.sendNotice(id, r)
	}
}

// announce tells every live peer of a replica's new incarnation.
func (s *Service) announce(r *replica) {
	for _, member := range s.Monitor.Members() {
		if s.alive(member.ID) {
			s.sendNotice(member.ID, r)
		}
	}
}

// sendNotice tells a peer of a group that was restored or recovered: it may
// hold a replica from before, which nobody else would ever talk to.
func (s *Service) sendNotice(to peer.ID, r *replica) {
	if config := r.status().Config; config.Incarnation > commit.FirstEpoch && to != s.self {
		s.channel.Send(to, wire.Encode(&pb.Frame{Group: r.group, Notice: config}))
	}
}

// hint passes on news of a peer without blocking; timeouts cover a lost hint.
func (r *replica) hint(id peer.ID, tell func(*commit.Node, string)) {
	run.Wake(r.nudge)
	config := r.status().Config
	if id == r.s.self || !hasPeer(config.Current, id) && !hasPeer(config.Previous, id) {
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

func hasPeer(m *commitpb.Membership, id peer.ID) bool {
	for _, member := range m.GetMembers() {
		if string(member.Peer) == string(id) {
			return true
		}
	}
	return false
}
