// Package election chooses one leader in each connected part of a knows-graph,
// by the two algorithms of Eirich, "Distributed Algorithms Adapted to
// Knows-Based Systems". Both run PIF-1 waves.
//
// As printed, the repeated echo hangs or elects two. Here a round's neighbours
// are the owners that the last round met; rounds are numbered, and each keeps
// its owner; a candidate owns itself from the moment it starts; and the winner
// is announced by a wave of its own, so that no list of members hides an edge.
//
// While nothing fails, there is never more than one leader. Around the paper's
// elections is what failures need: elections are numbered and repeated,
// followers ask their leader whether it still leads, and of two leaders that
// hear of each other one steps down. No quorum is involved, so for a while there
// may be two.
//
// The package does no I/O. Times are durations since any fixed moment.
package election

import (
	"math/rand/v2"
	"time"

	"example.com/kith/consensus/wave"
)

// Algorithm is the way in which concurrent candidates are reduced to one.
type Algorithm uint64

// The algorithms. An election's number, modulo 2, says which it uses.
const (
	// RepeatedEcho lets each candidate conquer a region. Those that outrank
	// their neighbours repeat that on the graph of regions.
	RepeatedEcho Algorithm = iota
	// Extinction drops the explorers of a weaker candidate where a stronger one has been.
	Extinction
)

// Role is what a node's user wants from an election.
type Role int

// The roles, by rising interest.
const (
	// Bystander only passes on what reaches it.
	Bystander Role = iota
	// Observer keeps track of the leader.
	Observer
	// Candidate also wants to lead, when nobody else does.
	Candidate
)

// Config describes a node to New.
type Config struct {
	wave.Node
	Fanout wave.Fanout
	Rand   *rand.Rand
	// Stagger, times the number of known nodes, is the longest that a candidate
	// waits before it starts. Most are visited meanwhile, and save their waves.
	Stagger time.Duration
}

// Claim says that a node won an election. Its zero value means no leader.
type Claim struct {
	Election uint64
	Leader   wave.ID
}

func (c Claim) beats(other Claim) bool {
	return c.Election > other.Election || c.Election == other.Election && c.Leader > other.Leader
}

// Kind says what a message is.
type Kind int

// The kinds, numbered as on the wire.
const (
	// Explore is a candidate's explorer.
	Explore Kind = iota + 1
	// Ack says that the Explore with this Ticket has arrived.
	Ack
	// Echo returns an explorer's Weight and Owners to its candidate.
	Echo
	// Running answers an Explore of an older election while a later one is under way.
	Running
	// Over answers an Explore when the latest election has ended.
	Over
	// Leads spreads a Claim.
	Leads
	// Resigned withdraws a Claim.
	Resigned
	// Seek asks whoever leads to say so.
	Seek
	// Poll asks a leader for a Status.
	Poll
	// Status is the Claim that the sender follows, if any.
	Status
)

// Message has the fields that its Kind needs.
type Message struct {
	Kind Kind
	// Election is the latest that the sender knows of.
	Election  uint64
	Round     int
	Candidate wave.ID
	Explorer  wave.Explorer
	// Owners are the candidates who own the nodes that the explorer has visited.
	Owners wave.Set
	Ticket uint64
	Claim  Claim
}

// Send is a message for another node.
type Send struct {
	To wave.ID
	Message
}

// SpreadTime is the deadline for the wave that spreads a message.
const SpreadTime = 10 * time.Second

// Output is what the caller must carry out.
type Output struct {
	Sends []Send
	// Spread are for all other nodes, by a wave.
	Spread []Message
}
