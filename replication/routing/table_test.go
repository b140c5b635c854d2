package routing

import (
	"fmt"
	"testing"

	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
)

func TestAFullTableDropsTheRouteThatIsLeastNeeded(t *testing.T) {
	routes := &Table{Held: func(group string) bool { return group == "held" }}
	config := &commitpb.Config{Epoch: 2, Incarnation: 2, Current: commit.NewMembership([]commit.Addr{{Peer: "a", Replica: 1}})}
	routes.Learn("held", config, nil)
	routes.Learn("unused", config, nil)
	for i := range MaxGroups - 1 {
		routes.Learn(fmt.Sprint(i), config, nil)
		routes.noteServed(fmt.Sprint(i))
	}
	for group, want := range map[string]bool{"held": true, "unused": false, "0": true, fmt.Sprint(MaxGroups - 2): true} {
		if got := routes.Config(group) != nil; got != want {
			t.Errorf("the route of %q is kept: %v", group, got)
		}
	}
	if n := len(routes.Groups()); n != MaxGroups {
		t.Errorf("there are %d routes", n)
	}
}
