package client

import (
	"cmp"
	"context"
	"slices"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
)

// Txn is a transaction: conditions, and steps that are taken only if all of the
// conditions hold. Each step sees the steps before it, and if one fails, none
// is applied. The zero value is an empty transaction.
//
// Its methods add to it and return it. Each takes InGroup, without which it
// means the group given to Client.Txn. Values are not copied.
type Txn struct {
	conditions []*kithv1.Condition
	steps      []*kithv1.Step
	size       int
	err        error
}

// StepResult is the result of one step of a transaction.
type StepResult struct {
	// Found says whether the object of a Get or a Delete existed.
	Found bool `json:"found"`
	// Value is what a Get read, or a Call returned.
	Value []byte `json:"value"`
	// Version is what a Get read, or a Put left.
	Version uint64 `json:"version,string"`
	// Expires is set if a Get read an object that has a time to live.
	Expires time.Time `json:"expires,omitzero"`
}

// IfVersion requires an object to have this version; with 0, not to exist.
func (t *Txn) IfVersion(name string, version uint64, opts ...Option) *Txn {
	return t.require(&kithv1.Condition{Name: name, Test: &kithv1.Condition_Version{Version: version}}, opts)
}

// IfExists requires an object to exist.
func (t *Txn) IfExists(name string, opts ...Option) *Txn {
	return t.require(&kithv1.Condition{Name: name, Test: &kithv1.Condition_Exists{Exists: true}}, opts)
}

// IfAbsent requires an object not to exist.
func (t *Txn) IfAbsent(name string, opts ...Option) *Txn { return t.IfVersion(name, 0, opts...) }

// IfValue requires an object to exist and to have this value.
func (t *Txn) IfValue(name string, value []byte, opts ...Option) *Txn {
	return t.require(&kithv1.Condition{Name: name, Test: &kithv1.Condition_Value{Value: value}}, opts)
}

func (t *Txn) require(condition *kithv1.Condition, opts []Option) *Txn {
	condition.Group = t.admit("a condition", condition.GetValue(), opts, optInGroup).group
	t.conditions = append(t.conditions, condition)
	return t
}

// Get reads an object, which need not exist.
func (t *Txn) Get(name string, opts ...Option) *Txn {
	o := t.admit("Get", nil, opts, optInGroup)
	return t.take(&kithv1.Step{Name: name, Group: o.group, Action: &kithv1.Step_Get{Get: &kithv1.GetStep{}}})
}

// Put stores a value. It also takes TTL.
func (t *Txn) Put(name string, value []byte, opts ...Option) *Txn {
	o := t.admit("Put", value, opts, optInGroup, optTTL)
	return t.take(&kithv1.Step{Name: name, Group: o.group, Action: &kithv1.Step_Put{Put: &kithv1.PutStep{Value: value, Ttl: o.ttl}}})
}

// Delete removes an object, which need not exist.
func (t *Txn) Delete(name string, opts ...Option) *Txn {
	o := t.admit("Delete", nil, opts, optInGroup)
	return t.take(&kithv1.Step{Name: name, Group: o.group, Action: &kithv1.Step_Delete{Delete: &kithv1.DeleteStep{}}})
}

// Call runs an operation such as "counter.add" on an object.
func (t *Txn) Call(name, op string, args []byte, opts ...Option) *Txn {
	o := t.admit("Call", args, opts, optInGroup)
	return t.take(&kithv1.Step{Name: name, Group: o.group, Action: &kithv1.Step_Call{Call: &kithv1.CallStep{Op: op, Args: args}}})
}

func (t *Txn) take(step *kithv1.Step) *Txn {
	t.steps = append(t.steps, step)
	return t
}

// admit checks what is being added, and keeps the first error for Err.
func (t *Txn) admit(what string, value []byte, opts []Option, allowed ...string) options {
	o, err := gather(what, opts, allowed...)
	t.err = cmp.Or(t.err, err, checkSize(value))
	t.size += len(value)
	return o
}

// Err returns why what has been added so far would be refused unsent: a wrong
// option, or a limit. Client.Txn returns it too.
func (t *Txn) Err() error {
	switch {
	case t.err != nil:
		return t.err
	case max(len(t.conditions), len(t.steps)) > api.MaxTxnObjects:
		return api.Errorf(api.ErrInvalid, "the transaction has more than the limit of 1,000 conditions or steps")
	case t.size > api.MaxTxnBytes:
		return api.Errorf(api.ErrInvalid, "the transaction has more than the limit of 16 MiB of values")
	}
	return nil
}

// Txn runs a transaction, all or nothing, and returns a result for each step.
// If a condition does not hold, it fails with api.ErrCondition. It takes InGroup,
// RequestID and Guard.
func (c *Client) Txn(ctx context.Context, txn *Txn, opts ...Option) ([]StepResult, error) {
	o, err := gather("Txn", opts, optInGroup, optRequestID, optGuard)
	if err = cmp.Or(err, txn.Err()); err != nil {
		return nil, err
	}
	doubt := api.ErrUnavailable
	for _, step := range txn.steps {
		if step.GetGet() == nil {
			doubt = api.ErrUnknown
		}
	}
	req := &kithv1.TxnRequest{Conditions: txn.conditions, Steps: txn.steps, Group: o.group, RequestId: o.requestID}
	if g := o.guard; g != nil {
		req.Conditions = slices.Concat(new(Txn).IfLock(g.Lock, g.Token, InGroup(g.Group)).conditions, req.Conditions)
	}
	res, err := call(ctx, c.objects().Txn, req, doubt)
	if err != nil {
		return nil, err
	}
	return convertAll(res.GetResults(), toStepResult), nil
}

// Result returns what the write with a request id returned, through whichever
// peer it was made: one result for a Put, Delete or Call, one for each step of a
// Txn, or the write's error. It fails with api.ErrNotFound if no such write has
// committed in the last 24 hours. It takes InGroup and Wait.
func (c *Client) Result(ctx context.Context, requestID string, opts ...Option) ([]StepResult, error) {
	o, err := gather("Result", opts, optInGroup, optWait)
	if err != nil {
		return nil, err
	}
	if requestID == "" {
		return nil, api.Errorf(api.ErrInvalid, "the request id is empty")
	}
	res, err := read(ctx, c.objects().GetResult, &kithv1.GetResultRequest{RequestId: requestID, Group: o.group, Wait: o.wait})
	if err != nil {
		return nil, err
	}
	return convertAll(res.GetResults(), toStepResult), nil
}

func toStepResult(r *kithv1.StepResult) StepResult {
	return StepResult{Found: r.GetFound(), Value: nonNilBytes(r.GetValue()), Version: r.GetVersion(), Expires: timeOrZero(r.GetExpires())}
}
