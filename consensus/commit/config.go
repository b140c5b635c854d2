package commit

import (
	"errors"
	"slices"

	pb "example.com/kith/consensus/commit/commitpb"
	"example.com/kith/consensus/quorum"
)

// Addr names a replica: the peer that holds it, and a random number that is
// never used again once the replica's data is gone.
type Addr struct {
	Peer    string
	Replica uint64
}

// Members returns the addresses of a membership, in its order.
func Members(m *pb.Membership) []Addr {
	addrs := make([]Addr, len(m.GetMembers()))
	for i, member := range m.GetMembers() {
		addrs[i] = Addr{string(member.GetPeer()), member.GetReplica()}
	}
	return addrs
}

// NewMembership returns a membership for Reconfigure.
func NewMembership(addrs []Addr) *pb.Membership {
	m := &pb.Membership{}
	for _, addr := range addrs {
		m.Members = append(m.Members, &pb.Member{Peer: []byte(addr.Peer), Replica: addr.Replica})
	}
	return m
}

// Newer reports whether config a supersedes b, which may be nil.
func Newer(a, b *pb.Config) bool {
	if a.GetIncarnation() != b.GetIncarnation() {
		return a.GetIncarnation() > b.GetIncarnation()
	}
	// The two orders differ only for a forked replica, whose epochs count for nothing.
	if x, y := a.GetCurrent().GetBase(), b.GetCurrent().GetBase(); x != y && min(x, y) > 0 {
		return x > y
	}
	return a.GetEpoch() > b.GetEpoch()
}

// ValidConfig reports whether a config from the network is well-formed.
func ValidConfig(c *pb.Config) bool {
	base := c.GetCurrent().GetBase()
	return validMembership(c.GetCurrent()) && FirstEpoch <= c.GetIncarnation() && c.GetIncarnation() <= base &&
		base <= c.GetEpoch() && c.GetEpoch() < lastEpoch &&
		(c.GetPrevious() == nil || validMembership(c.GetPrevious()) && 0 < c.GetPrevious().GetBase() && c.GetPrevious().GetBase() < base)
}

// lastEpoch is never reached, so that epoch+1 cannot wrap.
const lastEpoch = 1<<32 - 2

func validMembership(m *pb.Membership) bool {
	peers := map[string]bool{}
	for _, addr := range Members(m) {
		peers[addr.Peer] = true
	}
	return 0 < len(peers) && len(peers) <= quorum.MaxMembers && len(peers) == len(m.GetMembers()) &&
		Quorums(m).IsWrite(quorum.All(len(peers)))
}

// membership is a pb.Membership made ready for use.
type membership struct {
	quorum.System
	base  uint32
	addrs []Addr
	// vouching is worked out when it is first needed.
	vouching *vouching
}

func newMembership(m *pb.Membership) *membership {
	if m == nil {
		return nil
	}
	return &membership{System: Quorums(m), base: m.GetBase(), addrs: Members(m)}
}

func (m *membership) index(addr Addr) int {
	if m == nil {
		return -1
	}
	return slices.Index(m.addrs, addr)
}

// coordinatorOf returns the member that began a transaction, or -1.
func (m *membership) coordinatorOf(id txnID) int {
	return slices.IndexFunc(m.addrs, func(addr Addr) bool { return addr.Replica == id.coordinator() })
}

func (m *membership) all() quorum.Set { return quorum.All(len(m.addrs)) }

// membershipOf returns who decides an epoch, or nil if that is no longer known.
func (n *Node) membershipOf(epoch uint32) *membership {
	switch {
	case epoch > n.epoch():
		return nil
	case epoch >= n.current.base:
		return n.current
	case n.previous != nil && epoch >= n.previous.base:
		return n.previous
	}
	return nil
}

func (n *Node) epoch() uint32 { return n.state.Config.Epoch }

func (n *Node) isMember() bool { return !n.superseded && n.current.index(n.opts.Self) >= 0 }

// serves reports whether this replica may coordinate in an epoch and, unless it
// is in doubt, vote and answer reads.
func (n *Node) serves(epoch, base uint32) bool {
	return n.isMember() && base == n.current.base && base <= epoch && epoch <= n.epoch() &&
		n.state.Closed < epoch && n.state.Floor >= base-1
}

func (n *Node) serving() bool { return n.serves(n.epoch(), n.current.base) }

func (n *Node) loadState() error {
	n.state = &pb.State{}
	raw, _ := n.journal.get(stateKey)
	n.journal.decode(raw, n.state)
	if n.journal.err != nil {
		return n.journal.err
	}
	if !ValidConfig(n.state.Config) {
		return errors.New("the replica has no valid stored config")
	}
	n.syncedFloor, n.rival = n.state.Floor, n.state.HeldOutAgainst
	if n.state.Doubt != pb.Doubt_DOUBT_UNSPECIFIED {
		n.doubt = &doubt{}
	}
	n.adoptMemberships()
	return nil
}

func (n *Node) saveState() { n.journal.put(stateKey, n.state) }

// Learn tells the replica of a config that has been committed.
func (n *Node) Learn(c *pb.Config) {
	switch {
	case !Newer(c, n.state.Config) || !ValidConfig(c):
	case Supersedes(c, n.state.Config):
		n.learnOfRival(c)
	case n.forkedFrom(c):
		n.superseded = true
	default:
		n.state.Config = withLevel(keepOrigin(c, n.state.Config), n.level())
		n.forgetOutrankedRival()
		n.epochBegan = n.now
		if c.Current.Base != n.current.base {
			n.adoptMemberships()
			n.ping(func(*link) bool { return true })
		}
		n.saveState()
	}
}

// learnEpoch notes a later epoch of the current membership.
func (n *Node) learnEpoch(epoch uint32) {
	if c := n.state.Config; epoch > c.Epoch {
		n.Learn(&pb.Config{Epoch: epoch, Incarnation: c.Incarnation, Current: c.Current, Previous: c.Previous, Kind: c.Kind, Origin: c.Origin})
	}
}

func (n *Node) adoptMemberships() {
	n.current, n.previous = newMembership(n.state.Config.Current), newMembership(n.state.Config.Previous)
	if n.isMember() || n.previous.index(n.opts.Self) >= 0 {
		n.state.WasMember = true
	}
	n.resetLinks()
}
