package commit

import (
	"google.golang.org/protobuf/proto"

	pb "example.com/kith/consensus/commit/commitpb"
)

// A membership's level says which rules all of its members know. It never falls,
// and its members do not listen to a replica that knows less.
const (
	// Level1 is all that the first release does not know, such as the vouched commit.
	Level1 = 1
	// Level is the highest that this build knows.
	Level = Level1
)

// Level returns the level of the membership under which this run would commit.
func (v *View) Level() uint32 { return v.node.level() }

func (n *Node) level() uint32 { return n.state.Config.Current.Level }

// knownLevel returns the highest level that every member is in reach and knows.
func (n *Node) knownLevel() uint32 {
	known := uint32(Level)
	for _, addr := range n.current.addrs {
		if l := n.links[addr]; l != nil && l.down {
			return 0
		} else if l != nil {
			known = min(known, l.knows)
		}
	}
	return known
}

// withLevel returns c at no less than a level. The first release drops the
// field from the configs that it stores and then passes on.
func withLevel(c *pb.Config, level uint32) *pb.Config {
	if c.Current.Level < level {
		c = proto.CloneOf(c)
		c.Current.Level = level
	}
	return c
}

// learnLevel notes the level that another member shows for the current membership.
func (n *Node) learnLevel(level uint32) {
	if level > n.level() {
		n.state.Config = withLevel(n.state.Config, level)
		n.saveState()
	}
}
