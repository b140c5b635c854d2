// Package mutex is token-based mutual exclusion with path compression, after
// Bernabéu-Aubán and Ahamad, "Applying a Path-Compression Technique to Obtain an
// Efficient Distributed Mutual Exclusion Algorithm".
//
// Each peer points at the last requester that it has heard of. A request follows
// those pointers and turns each towards its own requester, so that it takes
// O(log N) hops on average. The peer at the end hands the token on when it is done.
//
// The paper's peers never fail. Here the token carries a lease and a range of
// fences, both from a quorum, and a waiter can tell when it has been forgotten.
// The caller then has the quorum make a new token, for a new set of Nodes.
//
// Times are readings of the node's own monotonic clock. Only the clocks' rates
// need to agree. Messages may be lost or reordered, but not duplicated.
package mutex

import "time"

// Kind says what a Message is for.
type Kind uint32

const (
	// Request asks for the token on behalf of the Requester.
	Request Kind = iota + 1
	// Handover carries the token.
	Handover
	// Queued tells a waiter that the sender still means to hand the token to it.
	Queued
	// Forgotten tells a waiter that its request has reached a dead end.
	Forgotten
)

// Token is the privilege. It gives out the fences from First up to End.
type Token struct{ First, Next, End uint64 }

// Message travels between nodes, which are named by P.
type Message[P comparable] struct {
	Kind      Kind
	Requester P
	// Asked is when the request was made, by its requester's clock. Answers repeat it.
	Asked time.Duration
	// Token and Lease come with a Handover. The lease counts from Asked.
	Token Token
	Lease time.Duration
}

// Config describes a node.
type Config[P comparable] struct {
	Self P
	// Founder is the node for which the token is minted.
	Founder P
	// Timeout is how long a waiter may hear nothing before it is Stranded.
	Timeout time.Duration
	Send    func(to P, m Message[P])
}

// Node is one peer's part for one token. It is not safe for concurrent use.
type Node[P comparable] struct {
	cfg Config[P]
	// last is where requests go. At the end of the queue it is the node itself.
	last P
	next *follower[P]

	waiting      bool // a request is out
	asked, heard time.Duration
	forgotten    bool

	token          *Token
	until          time.Duration
	wanted, inside bool
}

// follower is the requester that gets the token after this node.
type follower[P comparable] struct {
	peer                 P
	asked, arrived, told time.Duration
}

// New returns a node. The founder's waits for Mint.
func New[P comparable](cfg Config[P]) *Node[P] { return &Node[P]{cfg: cfg, last: cfg.Founder} }

// Mint gives the founder the token, under a lease that lasts until the given time.
// It must be called once.
func (n *Node[P]) Mint(first, end uint64, until time.Duration) {
	n.token, n.until = &Token{first, first, end}, until
	n.handOn()
}

// Want says whether the node wants to enter. While it does, it asks for the
// token, or keeps it. A request cannot be recalled; its token is passed on.
func (n *Node[P]) Want(now time.Duration, wanted bool) {
	n.wanted = wanted
	if wanted && n.token == nil && !n.waiting && n.last != n.cfg.Self {
		n.waiting, n.asked, n.heard = true, now, now
		to := n.last
		n.last = n.cfg.Self
		n.cfg.Send(to, Message[P]{Kind: Request, Requester: n.cfg.Self, Asked: now})
	}
	n.handOn()
}

// Receive handles a message.
func (n *Node[P]) Receive(now time.Duration, m Message[P]) {
	awaited := n.waiting && m.Asked == n.asked
	switch m.Kind {
	case Request:
		n.onRequest(now, m)
	case Queued:
		if awaited {
			n.heard = now
		}
	case Forgotten:
		n.forgotten = n.forgotten || awaited
	case Handover:
		n.token, n.until, n.waiting = &m.Token, m.Asked+m.Lease, false
		if !awaited { // it answers an earlier life of this peer, whose place and clock are lost
			n.Spend()
		}
		n.handOn()
	}
}

func (n *Node[P]) onRequest(now time.Duration, m Message[P]) {
	to := n.last
	switch {
	case m.Requester == n.cfg.Self: // others still point at an earlier life of this peer
		n.forgotten = true
	case to == n.cfg.Self:
		n.last, n.next = m.Requester, &follower[P]{m.Requester, m.Asked, now, now}
		n.handOn()
	default:
		n.last = m.Requester
		n.cfg.Send(to, m)
	}
}

func (n *Node[P]) handOn() {
	if n.token == nil || n.next == nil || n.wanted || n.inside || n.Spent() {
		return
	}
	// The request was made before it arrived here, so a lease that is counted from
	// the one moment as if it were the other ends early, and never late.
	next, token := n.next, *n.token
	n.token, n.next = nil, nil
	n.cfg.Send(next.peer, Message[P]{Kind: Handover, Asked: next.asked, Token: token, Lease: n.until - next.arrived})
}

// Tick reassures a follower that has waited for long. Call it several times
// within a quarter of the Timeout.
func (n *Node[P]) Tick(now time.Duration) {
	if next := n.next; next != nil && now-next.told >= n.cfg.Timeout/4 {
		next.told = now
		n.cfg.Send(next.peer, Message[P]{Kind: Queued, Asked: next.asked})
	}
}

// Stranded reports whether the token is unlikely to come here any more.
func (n *Node[P]) Stranded(now time.Duration) bool {
	return n.token == nil && (n.forgotten || n.waiting && now-n.heard > n.cfg.Timeout)
}

// Held returns the token if it is here, and when its lease ends.
func (n *Node[P]) Held() (token Token, until time.Duration, held bool) {
	if n.token == nil {
		return Token{}, 0, false
	}
	return *n.token, n.until, true
}

// Extend notes a renewal of the lease of a token that is here.
func (n *Node[P]) Extend(until time.Duration) { n.until = max(n.until, until) }

// Spend makes a token that is here useless. It stays, for its peer to return.
func (n *Node[P]) Spend() {
	if n.token != nil {
		n.token.Next = n.token.End
	}
}

// Spent reports whether the token is here, and has no fence left.
func (n *Node[P]) Spent() bool { return n.token != nil && n.token.Next >= n.token.End }

// Enter begins a critical section, if the token is here and free, and its lease
// lasts for at least margin more. The section must end before the lease does.
func (n *Node[P]) Enter(now, margin time.Duration) (fence uint64, ok bool) {
	if n.token == nil || n.inside || n.Spent() || n.until-now < margin {
		return 0, false
	}
	n.inside, n.wanted = true, false
	n.token.Next++
	return n.token.Next - 1, true
}

// Leave ends the critical section. A follower comes before the node's own next turn.
func (n *Node[P]) Leave() {
	n.inside, n.wanted = false, false
	n.handOn()
}

// TimeoutFor returns the Timeout that suits a lease's time to live: a waiter
// should know that it is stranded by the time that the lease runs out.
func TimeoutFor(ttl time.Duration) time.Duration { return ttl * 3 / 4 }
