package objects

import (
	"cmp"
	"context"
	"time"
	"unicode/utf8"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
)

const maxGroupNameBytes = 128

// MaxTTL is the longest time to live.
const MaxTTL = 100 * 365 * 24 * time.Hour

// GroupName returns the group that a request means.
func GroupName(name string) (string, error) {
	if len(name) > maxGroupNameBytes {
		return "", api.Errorf(api.ErrInvalid, "the group name has %d bytes; the limit is %d", len(name), maxGroupNameBytes)
	}
	name = cmp.Or(name, api.MainGroup)
	return name, api.CheckName("group", name)
}

// CheckRequestID accepts an empty id.
func CheckRequestID(id string) error {
	if len(id) > api.MaxNameBytes || !utf8.ValidString(id) {
		return api.Errorf(api.ErrInvalid, "a request id must be UTF-8 text of at most 1 KiB")
	}
	return nil
}

// CheckPrefix accepts what an object's name may begin with.
func CheckPrefix(prefix string) error {
	if prefix == "" {
		return nil
	}
	return api.CheckName("object", prefix)
}

// CheckTxn refuses a transaction that is malformed or past a limit, and otherwise
// fills in its group.
func CheckTxn(txn *kithv1.TxnRequest) error {
	if txn == nil {
		return api.Errorf(api.ErrInvalid, "the transaction is missing")
	}
	group, err := GroupName(txn.Group)
	if err = cmp.Or(err, CheckRequestID(txn.RequestId)); err != nil {
		return err
	}
	if len(txn.Conditions) > api.MaxTxnObjects || len(txn.Steps) > api.MaxTxnObjects {
		return api.Errorf(api.ErrInvalid, "the transaction has more than the limit of 1,000 conditions or steps")
	}
	size := 0
	for _, condition := range txn.Conditions {
		if condition.GetTest() == nil {
			return api.Errorf(api.ErrInvalid, "the condition on %q tests nothing; give a version, a value or whether it exists", condition.GetName())
		}
		size += len(condition.GetValue())
		err = cmp.Or(err, checkObject(condition.Group, condition.Name, condition.GetValue()))
	}
	for _, step := range txn.Steps {
		size += len(step.GetPut().GetValue()) + len(step.GetCall().GetArgs())
		err = cmp.Or(err, checkStep(step))
	}
	if err != nil {
		return err
	}
	if size > api.MaxTxnBytes {
		return api.Errorf(api.ErrInvalid, "the transaction has %d bytes of values; the limit is 16 MiB", size)
	}
	txn.Group = group
	return nil
}

// CheckCalls refuses a transaction that calls an operation which ctx's computation lacks.
func (ops Operations) CheckCalls(ctx context.Context, txn *kithv1.TxnRequest) error {
	for _, step := range txn.Steps {
		if call := step.GetCall(); call != nil {
			if _, err := ops.Find(ctx, call.Op); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkStep(step *kithv1.Step) error {
	switch action := step.GetAction().(type) {
	case nil:
		return api.Errorf(api.ErrInvalid, "the step on %q does nothing; give get, put, delete or call", step.GetName())
	case *kithv1.Step_Call:
		return checkObject(step.Group, step.Name, action.Call.GetArgs())
	case *kithv1.Step_Put:
		if ttl := action.Put.GetTtl().AsDuration(); ttl < 0 || ttl > MaxTTL {
			return api.Errorf(api.ErrInvalid, "a time to live must be positive, and at most 100 years")
		}
	}
	return checkObject(step.Group, step.Name, step.GetPut().GetValue())
}

func checkObject(group, name string, value []byte) error {
	if len(value) > api.MaxValueBytes {
		return api.Errorf(api.ErrInvalid, "the value has %d bytes; the limit is 4 MiB", len(value))
	}
	_, err := GroupName(group)
	return cmp.Or(err, api.CheckName("object", name))
}
