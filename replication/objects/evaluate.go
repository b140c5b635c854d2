package objects

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	pb "example.com/kith/replication/objects/objectpb"
)

var errReadTooMuch = api.Errorf(api.ErrInvalid, "the transaction returns more than the limit of 16 MiB")

// effects runs the transaction on a private copy, and fails if that could not be
// read. The reply is the transaction's own failure, if it has one, and then there
// are no changes. Whether the copy was current is for the commit to find out.
func (e *evaluation) effects() (*pb.Effects, error) {
	err := e.run()
	return e.copy.Effects(&pb.Reply{Results: e.results}, e.blanks, err), e.copy.Err
}

type evaluation struct {
	ctx     context.Context
	ops     Operations
	txn     *kithv1.TxnRequest
	now     time.Time
	copy    *Copy
	paged   paged
	results []*kithv1.StepResult
	blanks  []*pb.Blank
	// versions are those of the library's operations that have run.
	versions    map[string]string
	checkpoints checkpoints
}

func (e *evaluation) run() error {
	for _, condition := range e.txn.GetConditions() {
		if err := e.check(condition); err != nil {
			return err
		}
	}
	size := 0
	for i, step := range e.txn.GetSteps() {
		result, err := e.take(step)
		if err != nil && len(e.txn.Steps) > 1 {
			return fmt.Errorf("step %d, on %q: %w", i+1, step.GetName(), err)
		}
		if err != nil {
			return err
		}
		size += len(result.Value)
		if size > api.MaxTxnBytes {
			return errReadTooMuch
		}
		e.results = append(e.results, result)
	}
	return nil
}

func (e *evaluation) check(c *kithv1.Condition) error {
	if test, ok := c.GetTest().(*kithv1.Condition_Fence); ok {
		return e.checkFence(cmp.Or(c.GetGroup(), e.txn.Group), c.GetName(), test.Fence)
	}
	entry, err := e.copy.Get(cmp.Or(c.GetGroup(), e.txn.Group), UserPrefix+c.GetName())
	if err != nil {
		return err
	}
	exists, wantExists := entry.Version != 0, true
	var mismatch string
	switch test := c.GetTest().(type) {
	case *kithv1.Condition_Exists:
		wantExists = test.Exists
	case *kithv1.Condition_Version:
		wantExists = test.Version != 0
		if entry.Version != test.Version {
			mismatch = fmt.Sprintf("has version %d, not %d", entry.Version, test.Version)
		}
	case *kithv1.Condition_Value:
		if err := RefuseLarge(c.GetName(), entry); err != nil {
			return err
		}
		if !bytes.Equal(entry.Value, test.Value) {
			mismatch = "has another value"
		}
	}
	switch {
	case exists && !wantExists:
		mismatch = fmt.Sprintf("exists, with version %d", entry.Version)
	case !exists && wantExists:
		mismatch = "does not exist"
	}
	if mismatch != "" {
		return api.Errorf(api.ErrCondition, "the condition does not hold: %q %s", c.GetName(), mismatch)
	}
	return nil
}

func (e *evaluation) take(step *kithv1.Step) (*kithv1.StepResult, error) {
	group, key := cmp.Or(step.GetGroup(), e.txn.Group), UserPrefix+step.GetName()
	blank := func() {
		e.blanks = append(e.blanks, &pb.Blank{Result: uint32(len(e.results)), Group: group, Key: []byte(key)})
	}
	if put := step.GetPut(); put != nil {
		change := &pb.Change{Key: []byte(key), Value: put.Value, Expires: ExpiresAfter(e.now, put.Ttl.AsDuration())}
		blank()
		return &kithv1.StepResult{}, e.copy.Change(group, change)
	}
	if l := e.paged.find(key); l != nil {
		if _, err := e.copy.slot(group, key); err != nil { // it counts as touched
			return nil, err
		}
		value, err := l.call(e.ops.known[step.GetCall().Op].OnItems, step.GetCall().Args)
		return &kithv1.StepResult{Value: value}, err
	}
	if call := step.GetCall(); call != nil {
		value, err := e.invoke(group, step.Name, call.Op, call.Args, 0)
		return &kithv1.StepResult{Value: value}, err
	}
	entry, err := e.copy.Get(group, key)
	if err != nil || entry.Version == 0 {
		return &kithv1.StepResult{}, err
	}
	if step.GetDelete() != nil {
		return &kithv1.StepResult{Found: true}, e.copy.Change(group, &pb.Change{Key: []byte(key), Delete: true})
	}
	if entry.Version == uncommitted {
		blank()
	}
	return &kithv1.StepResult{Found: true, Value: entry.Value, Version: entry.Version, Expires: Expiry(entry)}, RefuseLarge(step.Name, entry)
}

// ExpiresAfter returns a change's Expires for a time to live, which is 0 for none.
func ExpiresAfter(now time.Time, ttl time.Duration) int64 {
	if ttl <= 0 {
		return 0
	}
	return now.Add(ttl + time.Millisecond).UnixMilli() // rounded up
}

// Expiry returns when an object expires, or nil.
func Expiry(entry *pb.Entry) *timestamppb.Timestamp {
	if entry.GetExpires() == 0 {
		return nil
	}
	return timestamppb.New(time.UnixMilli(entry.Expires))
}

// fillBlanks returns the reply with the versions that were written in a group.
func fillBlanks(reply *pb.Reply, blanks []*pb.Blank, group string, written []*pb.Entry) *pb.Reply {
	// A command can run several times, and so must stay as it is.
	filled := &pb.Reply{Code: reply.GetCode(), Error: reply.GetError(), Results: append([]*kithv1.StepResult(nil), reply.GetResults()...)}
	versions := make(map[string]uint64, len(written))
	for _, entry := range written {
		versions[string(entry.Key)] = entry.Version
	}
	for _, blank := range blanks {
		if i := blank.GetResult(); blank.GetGroup() == group && int64(i) < int64(len(filled.Results)) {
			r := filled.Results[i]
			filled.Results[i] = &kithv1.StepResult{Found: r.GetFound(), Value: r.GetValue(), Expires: r.GetExpires(), Version: versions[string(blank.Key)]}
		}
	}
	return filled
}
