// Package wave carries a message to every node of a directed graph in which a
// node may send to any whose ID it has learned, after Eirich, "Distributed
// Algorithms Adapted to Knows-Based Systems". Messages may overtake each other.
//
// Beyond the paper, explorers carry the set of nodes that are already assigned,
// one node may run many waves at once, a share that cannot be delivered goes to
// other nodes, and a wave ends at its deadline at the latest.
//
// The package does no I/O. Times are durations since any fixed moment.
package wave

import "time"

// Kind is how the initiator learns that a wave has ended.
type Kind int

// The kinds, numbered as on the wire.
const (
	// PI gives no feedback.
	PI Kind = iota
	// PIF1 ends when the echoes' weights add up to one. After a failure they
	// never do.
	PIF1
	// PIF2 ends when every node that anybody knows was visited, or is unreachable.
	PIF2
)

// Name tells one wave from all others.
type Name struct {
	Initiator ID
	Number    uint64
}

// Spec describes a wave to Start.
type Spec struct {
	Kind    Kind
	Fanout  Fanout
	Payload []byte
	Timeout time.Duration
	// Except are left out.
	Except Set
	// AsPrinted does without the assigned set, and so without Except, to show
	// what that saves.
	AsPrinted bool
}

// Message has one of its fields set.
type Message struct {
	Explore *Explore
	Echo    *Echo
	// Ack is the ticket of an Explore that has arrived.
	Ack uint64
}

// Explore takes a wave to a node.
type Explore struct {
	Name Name
	Kind Kind
	Explorer
	// Known, in PIF2, are the nodes that the visited ones know and the initiator did not.
	Known   Set
	Payload []byte
	// Left is the time until the deadline.
	Left time.Duration
	// Ticket, unless it is 0, asks for an Ack.
	Ticket uint64
}

// Echo tells the initiator where an explorer has ended.
type Echo struct {
	Number                      uint64
	Visited, Known, Unreachable Set
	Weight                      Weight
}

// Output is what the caller must carry out.
type Output struct {
	Sends   []Send
	Visits  []Visit
	Results []Result
}

// Send is a message for another node.
type Send struct {
	To ID
	Message
}

// Visit is the first arrival of a wave at a node other than its initiator.
type Visit struct {
	Name    Name
	Payload []byte
	Left    time.Duration
	// Unforeseen, in PIF2, says that the initiator did not know this node.
	Unforeseen bool
}

// Result is the end of a PIF1 or PIF2 wave that this node began.
type Result struct {
	Number uint64
	// Finished is false if the deadline came first.
	Finished bool
	// Visited are the nodes that echoes have named. Known are those that should
	// have been, of which the Unreachable ones could not be sent to.
	Visited, Known, Unreachable Set
}
