package commit

import (
	"google.golang.org/protobuf/proto"

	pb "example.com/kith/consensus/commit/commitpb"
	"example.com/kith/consensus/quorum"
)

// Send is an envelope for a peer. It may be lost, delayed or duplicated.
type Send struct {
	Peer     string
	Envelope *pb.Envelope
}

type network struct {
	links       map[Addr]*link
	linkOrder   []*link
	probe       *timer
	probeWanted bool
	outbox      []outgoing
	toSelf      []*pb.Message
	// travelling are the bulky transactions that a member has yet to vote on, the oldest first.
	travelling []txnID
	reminder   *timer
}

type outgoing struct {
	to       Addr
	messages []*pb.Message
	bytes    int
}

// Bounce returns the answer to an envelope for a replica that this peer does
// not hold, or nil if none is due. latest is the group's config, if known.
func Bounce(env *pb.Envelope, latest *pb.Config) *pb.Envelope {
	if env.GetGone() {
		return nil
	}
	return &pb.Envelope{From: env.GetTo(), To: env.GetFrom(), Gone: true, Config: latest}
}

// Receive takes an envelope that was addressed to this replica.
func (n *Node) Receive(peer string, env *pb.Envelope) {
	from := Addr{peer, env.GetFrom()}
	if from == n.opts.Self || !wellFormed(env) || n.journal.err != nil {
		return
	}
	n.Learn(env.GetConfig())
	if n.superseded {
		return
	}
	l := n.links[from]
	if env.Gone {
		if l != nil {
			l.gone = true
			n.lose(l)
		}
		return
	}
	outdated := env.Knows < n.level()
	if l != nil {
		l.knows, l.outdated = env.Knows, outdated
	}
	if outdated && n.current.index(from) >= 0 {
		n.lose(l)
		return
	}
	if n.isForked(env) {
		if l != nil {
			l.base = env.Base
		}
		n.enqueue(from, nil) // the config in the envelope stops it
		return
	}
	// A sender of a later membership is not checked until its config has been learnt,
	// so that WentBack can carry that config across the restart.
	if env.Base <= n.current.base && !n.positions.reached(env.Seen) {
		n.journal.fail(&WentBack{peer, max(env.Seen.Syncs, n.positions.written), n.state.Config})
		return
	}
	if l != nil && !l.gone {
		l.base, l.floor, l.down, l.late = env.Base, max(l.floor, env.Floor), false, false
		l.inDoubt, l.compared = env.InDoubt, l.compared || env.Base <= n.current.base
		n.positions.note(from.Replica, env.Position)
		l.sendingIn, l.askedAt = env.SendingIn, n.now
	}
	if env.Base != n.current.base {
		n.enqueue(from, nil) // the envelope alone tells whoever is behind
	}
	if env.Base > n.current.base || env.Base < n.state.Config.Incarnation {
		return
	}
	if env.Base == n.current.base {
		n.learnEpoch(env.Epoch)
		n.learnLevel(env.Level)
	}
	for _, m := range env.Messages {
		if !outdated || m.GetPing() != nil { // a former member pings until it may drop its data
			n.dispatch(from, m)
		}
	}
}

// ask sends a request, whose reply will measure the round trip.
func (n *Node) ask(to Addr, m *pb.Message) {
	n.send(to, &pb.Message{Sent: n.clock(), Body: m.Body})
}

func (n *Node) askAll(members *membership, set quorum.Set, m *pb.Message) {
	m.Sent = n.clock()
	for i, addr := range members.addrs {
		if set.Has(i) {
			n.send(addr, m)
		}
	}
}

func (n *Node) reply(req request, m *pb.Message) {
	m.Echo = req.sent
	n.send(req.from, m)
}

// replyWhenSynced holds a reply until all that was written before it is durable.
func (n *Node) replyWhenSynced(req request, m *pb.Message) {
	n.journal.afterSync(func() { n.reply(req, m) })
}

func (n *Node) send(to Addr, m *pb.Message) {
	if to == n.opts.Self {
		n.toSelf = append(n.toSelf, m)
	} else if l := n.links[to]; l == nil || !l.gone {
		n.enqueue(to, m)
	}
}

// enqueue adds m, which may be nil, to the open envelope for a member.
func (n *Node) enqueue(to Addr, m *pb.Message) {
	i := len(n.outbox) - 1
	for i >= 0 && n.outbox[i].to != to {
		i--
	}
	size := proto.Size(m)
	if size > largeBytes {
		m.Sent, m.Echo = 0, 0 // its time is no measure of the distance
	}
	if i < 0 || n.outbox[i].bytes+size > largeBytes {
		i = len(n.outbox)
		n.outbox = append(n.outbox, outgoing{to: to})
	}
	if m != nil {
		n.outbox[i].messages = append(n.outbox[i].messages, m)
		n.outbox[i].bytes += size
	}
}

func (n *Node) deliverToSelf() (delivered bool) {
	messages := n.toSelf
	n.toSelf = nil
	for _, m := range messages {
		n.dispatch(n.opts.Self, m)
	}
	return len(messages) > 0
}

func (n *Node) takeSends() []Send {
	sends := make([]Send, len(n.outbox))
	for i, out := range n.outbox {
		env := &pb.Envelope{
			From: n.opts.Self.Replica, To: out.to.Replica, Messages: out.messages,
			Epoch: n.epoch(), Base: n.current.base, Floor: n.syncedFloor,
			Seen: n.positions.seen[out.to.Replica], InDoubt: n.doubt != nil, Knows: Level, SendingIn: n.sendingIn(),
		}
		if n.current.index(out.to) >= 0 {
			env.Level = n.level()
		}
		l := n.links[out.to]
		if l == nil || l.base < n.current.base {
			env.Config = n.state.Config
		}
		if l != nil && l.compared { // any earlier, it could replace the proof that this replica went back
			env.Position = n.positions.synced
		}
		sends[i] = Send{out.to.Peer, env}
	}
	n.outbox = nil
	return sends
}
