package objects

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	pb "example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/types"
)

func get(group, name string) *kithv1.Step {
	return &kithv1.Step{Group: group, Name: name, Action: &kithv1.Step_Get{Get: &kithv1.GetStep{}}}
}

func put(group, name, value string, ttl time.Duration) *kithv1.Step {
	return &kithv1.Step{Group: group, Name: name, Action: &kithv1.Step_Put{Put: &kithv1.PutStep{Value: []byte(value), Ttl: durationpb.New(ttl)}}}
}

func call(group, name, op, args string) *kithv1.Step {
	return &kithv1.Step{Group: group, Name: name, Action: &kithv1.Step_Call{Call: &kithv1.CallStep{Op: op, Args: []byte(args)}}}
}

func TestAFailedStepUndoesTheOthers(t *testing.T) {
	for _, group := range []string{"a", "b"} {
		c := newCluster(t, nil)
		if _, err := c.run("", put(group, "x", "1", 0), call("a", "q", "queue.pop", "")); !errors.Is(err, api.ErrNotFound) {
			t.Errorf("popping an empty queue gave %v", err)
		}
		c.gives("", get(group, "x"))
		c.gives("3", put(group, "x", "1", 0), call(group, "x", "counter.add", "2"), get(group, "x"))
	}
}

func TestARequestIDKeepsItsFirstResultForADay(t *testing.T) {
	c := newCluster(t, nil)
	add := call("b", "n", "counter.add", "1")
	for i, want := range []string{"1", "1", "2"} {
		if got, err := c.run("id", add); got != want || err != nil {
			t.Errorf("request %d gave %q, %v", i, got, err)
		}
		if _, err := c.run("id", call("b", "n", "counter.add", "2")); !errors.Is(err, api.ErrInvalid) {
			t.Errorf("another request under the id gave %v", err)
		}
		c.tidyAfter(ReceiptLife - time.Minute)
	}
}

func TestAnExpiredRequestRunsAgainOnlyIfNoCopyIsLoose(t *testing.T) {
	c := newCluster(t, nil)
	add := call("a", "n", "counter.add", "1")
	c.epochLag = 100
	c.gives("1", add)

	c.epochLag, c.forward = 100, func(group string, cmd *pb.Command) (*pb.Result, bool, error) {
		result, err := c.apply(group, cmd)
		return result, true, err
	}
	if _, err := c.run("", add); !errors.Is(err, api.ErrUnknown) {
		t.Errorf("with a copy unaccounted for, an expired request gave %v", err)
	}
	c.gives("1", get("a", "n"))
}

func TestAJobThatExpiresAfterAnAttemptIsUnknown(t *testing.T) {
	c := newCluster(t, nil)
	run := &kithv1.TxnRequest{Group: "a", Steps: []*kithv1.Step{put("", "x", "1", 0)}}
	cmd := &pb.Command{Identity: &pb.Identity{Unique: []byte("u"), Deadline: foundingEpoch}, Action: &pb.Command_Run{Run: run}}
	var outcome error
	job := c.Operations.Job(cmd, c.Now, func(_ *pb.Result, err error) { outcome = err })
	// The replica loses track of this attempt, and tries again after the deadline.
	_ = c.nodes["a"].Peek(job.Run)
	for range 3 {
		c.gives("", put("a", "garbage", "", 0))
		c.now = c.now.Add(time.Minute)
	}
	_ = c.nodes["a"].Peek(job.Run)
	job.Done(nil)
	if !errors.Is(outcome, commit.ErrUnknown) {
		t.Errorf("the job ended with %v", outcome)
	}
}

func TestATransferIsWholeWhereverItsRequesterDies(t *testing.T) {
	outcomes := map[string]bool{}
	for commands := range 9 {
		for _, cleanerFirst := range []bool{false, true} {
			c := newCluster(t, nil)
			c.gives("", put("a", "from", "10", 0))
			left := commands
			c.forward = func(group string, cmd *pb.Command) (*pb.Result, bool, error) {
				left--
				if left < 0 {
					return nil, false, api.Errorf(api.ErrUnavailable, "dead")
				}
				result, err := c.apply(group, cmd)
				if left == 0 { // the answer is lost
					return nil, true, api.Errorf(api.ErrUnavailable, "dead")
				}
				return result, false, err
			}
			_, err := c.run("", call("a", "from", "counter.transfer", `{"to": "to", "group": "b", "amount": 3}`))
			c.forward = nil
			if cleanerFirst {
				c.tidyAfter(abandonedAfter)
			}
			to, _ := c.run("", call("b", "to", "counter.get", ""))
			from, _ := c.run("", get("a", "from"))
			state := from + "+" + to
			if applied := state == "7+3"; !applied && (state != "10+0" || err == nil) || applied && err != nil && api.Code(err) != api.Code(api.ErrUnknown) {
				t.Errorf("after %d commands the transfer gave %v and left %s", commands, err, state)
			}
			outcomes[fmt.Sprint(state, api.Code(err))] = true
			c.tidyAfter(abandonedAfter)
			if c.keys("a", recordPrefix)+c.keys("b", markPrefix) > 0 {
				t.Errorf("after %d commands a record or a mark stays", commands)
			}
		}
	}
	if len(outcomes) != 3 {
		t.Errorf("want a transfer refused, one in doubt and one done, not %v", outcomes)
	}
}

func TestARunOnAStaleCopyIsDiscardedWithItsError(t *testing.T) {
	var c *cluster
	runs := 0
	c = newCluster(t, map[string]types.Op{"test.need": func(o types.Object, _ []byte) ([]byte, error) {
		value, err := o.Invoke("b", "n", "counter.get", nil)
		runs++
		if string(value) == "0" {
			c.gives("", put("b", "n", "5", 0))
			return nil, errors.New("it is zero")
		}
		return value, err
	}})
	c.gives("5", call("a", "x", "test.need", ""))
	if runs != 2 {
		t.Errorf("it ran %d times", runs)
	}
}

func TestOperationsThatGoWrong(t *testing.T) {
	c := newCluster(t, map[string]types.Op{
		"test.panic": func(o types.Object, _ []byte) ([]byte, error) { o.SetState([]byte("x")); panic("oops") },
		"test.loop":  func(o types.Object, _ []byte) ([]byte, error) { return o.Invoke("", o.Name(), "test.loop", nil) },
		"test.huge": func(o types.Object, _ []byte) ([]byte, error) {
			o.SetState(make([]byte, api.MaxValueBytes+1))
			return nil, nil
		},
		"test.doubt": func(types.Object, []byte) ([]byte, error) { return nil, api.Errorf(api.ErrUnknown, "who knows") },
		"test.catch": func(o types.Object, _ []byte) ([]byte, error) {
			o.Delete()
			_, err := o.Invoke("b", "other", "test.panic", nil)
			return []byte(err.Error()), nil
		},
	})
	c.gives("", put("a", "x", "kept", 0))
	for op, want := range map[string]string{"panic": "oops", "loop": "nested", "huge": "4 MiB", "doubt": "who knows", "none": "no operation"} {
		if _, err := c.run("", call("a", "x", "test."+op, "")); !strings.Contains(fmt.Sprint(err), want) || errors.Is(err, api.ErrUnknown) {
			t.Errorf("%s gave %v", op, err)
		}
	}
	c.gives("kept", get("a", "x"))
	c.gives("test.panic panicked: oops", call("a", "x", "test.catch", ""))
	if left := c.keys("a", UserPrefix) + c.keys("b", UserPrefix); left != 0 {
		t.Errorf("%d objects are left", left)
	}
}

// lateLibrary has the operation "late.name", unless it is in trouble.
type lateLibrary struct{ trouble error }

func (l *lateLibrary) Pin(context.Context) ([]byte, error) { return []byte("pin"), l.trouble }

func (l *lateLibrary) Open([]byte) (map[string]Operation, error) {
	name := func(o types.Object, _ []byte) ([]byte, error) { return []byte(o.Name()), nil }
	return map[string]Operation{"late.name": {Op: name, Version: "1"}}, nil
}

func TestALibrarysFailureIsNotTheResult(t *testing.T) {
	c, library := newCluster(t, nil), &lateLibrary{errors.New("the module is out of reach")}
	c.Operations.SetLibrary(library)
	if _, err := c.run("id", call("a", "x", "late.name", "")); !errors.Is(err, api.ErrUnavailable) {
		t.Errorf("got %v", err)
	}
	library.trouble = nil
	if got, err := c.run("id", call("a", "x", "late.name", "")); got != "x" {
		t.Errorf("the repeat gave %q, %v", got, err)
	}
}

func TestTimeToLive(t *testing.T) {
	for _, group := range []string{"a", "b"} {
		c := newCluster(t, nil)
		for range 5 {
			c.gives("", put(group, "renewed", "1", time.Hour), put(group, "kept", "1", time.Hour))
			c.tidyAfter(59 * time.Minute)
		}
		c.gives("2", put(group, "kept", "1", 0), call(group, "renewed", "counter.add", "1"))
		if entries := c.keys(group, expiryPrefix); entries != 1 {
			t.Errorf("one object is to expire, and %d entries say so", entries)
		}
		c.tidyAfter(2 * time.Minute)
		c.gives("", get(group, "renewed"))
		c.gives("1", get(group, "kept"))
	}
}

func TestTheLargestTransactionCanBeRenewed(t *testing.T) {
	for _, nameBytes := range []int{maxEagerKey - 1, api.MaxNameBytes} {
		c := newCluster(t, nil)
		for _, ttl := range []time.Duration{time.Hour, 2 * time.Hour} {
			steps := make([]*kithv1.Step, api.MaxTxnObjects)
			for i := range steps {
				steps[i] = put("a", fmt.Sprintf("%0*d", nameBytes, i), strings.Repeat("v", 1100), ttl)
			}
			if _, err := c.run("", steps...); err != nil {
				t.Fatalf("with names of %d bytes and %v to live: %v", nameBytes, ttl, err)
			}
		}
	}
}
