package objects

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	pb "example.com/kith/replication/objects/objectpb"
)

// interruption is a rival's work, done just before a command arrives.
type interruption struct {
	before func(*pb.Command) bool
	do     func()
}

// interrupt makes these happen in order, once each, and requires that they do.
func (c *cluster) interrupt(interruptions ...interruption) {
	rivalRuns := false
	c.forward = func(group string, cmd *pb.Command) (*pb.Result, bool, error) {
		if !rivalRuns && len(interruptions) > 0 && interruptions[0].before(cmd) {
			rivalRuns = true
			interruptions[0].do()
			rivalRuns, interruptions = false, interruptions[1:]
		}
		result, err := c.apply(group, cmd)
		return result, false, err
	}
	c.t.Cleanup(func() {
		if len(interruptions) > 0 {
			c.t.Errorf("%d interruptions never happened", len(interruptions))
		}
	})
}

func reading(name string) func(*pb.Command) bool {
	return func(cmd *pb.Command) bool {
		return slices.ContainsFunc(cmd.GetRead().GetKeys(), func(key []byte) bool { return string(key) == UserPrefix+name })
	}
}

// checking matches the command that finds out whether a read is still current.
func checking(name string) func(*pb.Command) bool {
	return func(cmd *pb.Command) bool {
		part := cmp.Or(cmd.GetCommit().GetPart(), cmd.GetHold().GetPart())
		return slices.ContainsFunc(part.GetExpects(), func(e *pb.Expectation) bool { return string(e.Key) == UserPrefix+name })
	}
}

func remove(group, name string) *kithv1.Step {
	return &kithv1.Step{Group: group, Name: name, Action: &kithv1.Step_Delete{Delete: &kithv1.DeleteStep{}}}
}

// collect lets epochs pass until a deleted object has left no trace on the disk.
func (c *cluster) collect(group, name string) {
	c.t.Helper()
	for range 20 {
		c.gives("", put(group, "garbage", "", 0))
		c.now = c.now.Add(time.Minute)
		traces := 0
		for key := range c.disks[group] {
			if strings.HasSuffix(key, UserPrefix+name) {
				traces++
			}
		}
		if traces == 0 {
			return
		}
	}
	c.t.Fatalf("the tombstone of %q is never collected", name)
}

// "door" says whether "guest" exists, and rivals change both at once. The guest
// is absent when it is read and again when that is checked, but not in between.
func TestAReaderNoticesAnObjectThatCameAndWent(t *testing.T) {
	for _, groups := range [][2]string{{"a", "b"}, {"b", "a"}} {
		for _, backwards := range []bool{false, true} {
			guests, doors := groups[0], groups[1]
			t.Run(fmt.Sprint("guest in ", guests, ", backwards ", backwards), func(t *testing.T) {
				c := newCluster(t, nil)
				c.gives("", put(doors, "door", "out", 0))
				c.backwards = backwards
				c.interrupt(
					interruption{reading("door"), func() { c.gives("", put(guests, "guest", "here", 0), put(doors, "door", "in", 0)) }},
					interruption{checking("guest"), func() {
						c.gives("", remove(guests, "guest"), put(doors, "door", "out", 0))
						c.collect(guests, "guest")
					}},
				)
				txn := &kithv1.TxnRequest{Group: "a", Steps: []*kithv1.Step{get(guests, "guest"), get(doors, "door")}}
				reply, err := c.Txn(t.Context(), c.NewRequest(), txn)
				if err = cmp.Or(err, ReplyError(reply)); err != nil {
					t.Fatal(err)
				}
				if found, door := reply.Results[0].Found, string(reply.Results[1].Value); found != (door == "in") {
					t.Errorf("the guest exists: %v, and the door says %q; that never was so", found, door)
				}
			})
		}
	}
}

// Each of two doctors goes off duty only if the other is on. The second goes
// after the first has checked on her, and before the first commits.
func TestNoWriteSkewAcrossGroups(t *testing.T) {
	goOff := func(group, name, otherGroup, other string) *kithv1.TxnRequest {
		isOn := &kithv1.Condition{Group: otherGroup, Name: other, Test: &kithv1.Condition_Value{Value: []byte("on")}}
		return &kithv1.TxnRequest{Group: group, Conditions: []*kithv1.Condition{isOn}, Steps: []*kithv1.Step{put(group, name, "off", 0)}}
	}
	c := newCluster(t, nil)
	c.gives("", put("a", "ada", "on", 0), put("b", "bea", "on", 0))
	run := func(txn *kithv1.TxnRequest) {
		if _, err := c.Txn(t.Context(), c.NewRequest(), txn); err != nil {
			t.Fatal(err)
		}
	}
	committing := func(cmd *pb.Command) bool { return len(cmd.GetCommit().GetAttempt()) > 0 }
	c.interrupt(interruption{committing, func() { run(goOff("b", "bea", "a", "ada")) }})
	run(goOff("a", "ada", "b", "bea"))

	ada, _ := c.run("", get("a", "ada"))
	bea, _ := c.run("", get("b", "bea"))
	if ada+" "+bea != "on off" && ada+" "+bea != "off on" {
		t.Errorf("ada is %q and bea is %q; exactly one must be off", ada, bea)
	}
}

// A reader that meets a mark acts on the record, so the record must exist for as
// long as any mark does.
func TestAWriteAcrossGroupsSurvivesReadersAndLostCommands(t *testing.T) {
	for at := 0; ; at++ {
		for _, lost := range []bool{false, true} {
			c, commands := newCluster(t, nil), 0
			c.forward = func(group string, cmd *pb.Command) (*pb.Result, bool, error) {
				commands++
				if commands == at+1 && lost {
					return nil, false, api.Errorf(api.ErrUnavailable, "lost")
				} else if commands == at+1 {
					_, _ = c.run("", get("b", "y"))
				}
				result, err := c.apply(group, cmd)
				return result, false, err
			}
			_, err := c.run("", put("a", "x", "new", 0), put("b", "y", "new", 0))
			if commands <= at {
				return
			}
			c.forward = nil
			x, _ := c.run("", get("a", "x"))
			y, _ := c.run("", get("b", "y"))
			if x != y || (x == "new") != (err == nil) {
				t.Errorf("at command %d (lost: %v) the write gave %v, and left %q and %q", at, lost, err, x, y)
			}
		}
	}
}

func TestADoubtfulMarkLeavesNoDoubtAboutTheRequest(t *testing.T) {
	c := newCluster(t, nil)
	c.forward = func(group string, cmd *pb.Command) (*pb.Result, bool, error) {
		result, err := c.apply(group, cmd)
		if cmd.GetHold() != nil {
			return nil, true, api.Errorf(api.ErrUnavailable, "no quorum")
		}
		return result, false, err
	}
	_, err := c.run("", put("b", "y", "new", 0))
	if !errors.Is(err, api.ErrUnavailable) || strings.Contains(err.Error(), "unknown") {
		t.Errorf("the write gave %v", err)
	}
	c.forward = nil
	c.gives("", get("b", "y"))
}
