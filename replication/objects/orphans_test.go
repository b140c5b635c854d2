package objects

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	pb "example.com/kith/replication/objects/objectpb"
)

// losses are the ways in which the group "a" loses its records.
var losses = map[string]func(*cluster){
	"deleted": func(c *cluster) {
		c.forward = func(group string, cmd *pb.Command) (*pb.Result, bool, error) {
			if group == "a" {
				return nil, false, api.Errorf(api.ErrNotFound, "no such group")
			}
			result, err := c.apply(group, cmd)
			return result, false, err
		}
	},
	"restored": func(c *cluster) { c.startAnew("a") },
}

// startAnew gives a group an empty incarnation.
func (c *cluster) startAnew(group string) {
	self, disk := commit.Addr{Peer: "peer", Replica: 2}, memoryDisk{}
	_, writes := commit.Found(self, 2*foundingEpoch, 0)
	disk.store(writes)
	node, err := commit.New(commit.Options{Self: self, Boot: 1, Disk: disk, Rand: rand.New(rand.NewPCG(1, 1))}, c.now)
	if err != nil {
		c.t.Fatal(err)
	}
	c.nodes[group], c.disks[group] = node, disk
}

func (c *cluster) read(group, name string) string {
	c.t.Helper()
	entry, err := c.Reader(c.t.Context())(group, UserPrefix+name)
	if err != nil {
		c.t.Fatal(err)
	}
	return string(entry.Value)
}

func TestAnAcknowledgedWriteOutlivesItsPrimaryGroup(t *testing.T) {
	for name, lose := range losses {
		for at, outcomes := 0, map[bool]bool{}; ; at++ {
			c, commands := newCluster(t, nil), 0
			c.forward = func(group string, cmd *pb.Command) (*pb.Result, bool, error) {
				commands++
				if commands == at+1 {
					c.forward = nil
					lose(c)
					c.read("b", "y")
					return c.Forward(t.Context(), group, cmd)
				}
				result, err := c.apply(group, cmd)
				return result, false, err
			}
			_, err := c.run("", put("b", "y", "new", 0))
			if commands <= at {
				if len(outcomes) != 2 {
					t.Errorf("a primary group that is %s gave only the outcomes %v", name, outcomes)
				}
				break
			}
			outcomes[err == nil] = true
			if y := c.read("b", "y"); err == nil && y != "new" {
				t.Errorf("its primary group was %s at command %d, and an acknowledged write was undone", name, at)
			}
		}
	}
}

func TestARepeatReportsSuccessOnlyOnceTheMarksAreGone(t *testing.T) {
	write := put("b", "y", "new", 0)
	for name, repeat := range map[string]func(*cluster) error{
		"repeat": func(c *cluster) error { _, err := c.run("id", write); return err },
		"result": func(c *cluster) error { _, err := c.Recall(t.Context(), "a", "id"); return err },
	} {
		c := newCluster(t, nil)
		c.forward = func(group string, cmd *pb.Command) (*pb.Result, bool, error) {
			if cmd.GetResolve() != nil {
				return nil, false, api.Errorf(api.ErrUnavailable, "no quorum")
			}
			result, err := c.apply(group, cmd)
			return result, false, err
		}
		if _, err := c.run("id", write); !errors.Is(err, api.ErrUnknown) {
			t.Errorf("a write that is only a mark gave %v", err)
		}
		if err := repeat(c); err == nil {
			t.Errorf("its %s succeeded", name)
		}
		c.forward = nil
		if err := repeat(c); err != nil {
			t.Fatal(err)
		}
		losses["deleted"](c)
		if c.read("b", "y") != "new" {
			t.Errorf("the write was undone after its %s had succeeded", name)
		}
	}
}

// A recovery by mistake starts a second incarnation, which gives way when the two meet.
// Meanwhile, some commands go to it.
func TestATransactionStaysWholeBesideAnIncarnationThatGivesWay(t *testing.T) {
	for _, group := range []string{"a", "b"} {
		for at, reached := 0, true; reached; at++ {
			c, commands := newCluster(t, nil), 0
			node, disk := c.nodes[group], c.disks[group]
			giveWay := func() { c.nodes[group], c.disks[group] = node, disk }
			c.forward = func(to string, cmd *pb.Command) (*pb.Result, bool, error) {
				if commands++; commands == at+1 {
					c.startAnew(group)
					defer giveWay()
					if group == "a" { // another request meets the marks, if there are any
						patience := c.now.Add(time.Second)
						forward := c.forward
						c.forward = func(to string, cmd *pb.Command) (*pb.Result, bool, error) {
							if c.now.After(patience) {
								return nil, false, api.Errorf(api.ErrUnavailable, "time is up")
							}
							result, err := c.apply(to, cmd)
							return result, false, err
						}
						_, _ = c.Reader(t.Context())("b", UserPrefix+"y")
						c.forward = forward
						giveWay()
					}
				}
				result, err := c.apply(to, cmd)
				return result, false, err
			}
			_, err := c.run("", put("a", "x", "new", 0), put("b", "y", "new", 0))
			reached, c.forward = commands > at, nil
			c.tidyAfter(abandonedAfter)
			if x, y := c.read("a", "x"), c.read("b", "y"); x != y || err == nil && y != "new" {
				t.Errorf("with command %d at another incarnation of %s, the transaction gave %v and left %q and %q", at, group, err, x, y)
			}
		}
	}
}
