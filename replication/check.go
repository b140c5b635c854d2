package replication

import (
	"cmp"
	"context"
	"time"
	"unicode/utf8"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
)

const (
	maxGroupNameBytes = 128
	maxTTL            = 100 * 365 * 24 * time.Hour
)

// groupName returns the group that a request means.
func groupName(name string) (string, error) {
	if len(name) > maxGroupNameBytes {
		return "", api.Errorf(api.ErrInvalid, "the group name has %d bytes; the limit is %d", len(name), maxGroupNameBytes)
	}
	name = cmp.Or(name, api.MainGroup)
	return name, api.CheckName("group", name)
}

func checkRequestID(id string) error {
	if len(id) > api.MaxNameBytes || !utf8.ValidString(id) {
		return api.Errorf(api.ErrInvalid, "a request id must be UTF-8 text of at most 1 KiB")
	}
	return nil
}

func checkPrefix(prefix string) error {
	if prefix == "" {
		return nil
	}
	return api.CheckName("object", prefix)
}

// checked returns the transaction with its group filled in, or refuses it.
func (s *Service) checked(ctx context.Context, txn *kithv1.TxnRequest) (*kithv1.TxnRequest, error) {
	group, err := groupName(txn.GetGroup())
	if err = cmp.Or(err, checkRequestID(txn.GetRequestId())); err != nil {
		return nil, err
	}
	if len(txn.GetConditions()) > api.MaxTxnObjects || len(txn.GetSteps()) > api.MaxTxnObjects {
		return nil, api.Errorf(api.ErrInvalid, "the transaction has more than the limit of 1,000 conditions or steps")
	}
	size := 0
	for _, condition := range txn.GetConditions() {
		if condition.GetTest() == nil {
			return nil, api.Errorf(api.ErrInvalid, "the condition on %q tests nothing; give a version, a value or whether it exists", condition.GetName())
		}
		size += len(condition.GetValue())
		err = cmp.Or(err, checkObject(condition.Group, condition.Name, condition.GetValue()))
	}
	for _, step := range txn.GetSteps() {
		size += len(step.GetPut().GetValue()) + len(step.GetCall().GetArgs())
		if err == nil {
			err = s.checkStep(ctx, step)
		}
	}
	if err == nil && size > api.MaxTxnBytes {
		err = api.Errorf(api.ErrInvalid, "the transaction has %d bytes of values; the limit is 16 MiB", size)
	}
	return &kithv1.TxnRequest{Group: group, RequestId: txn.GetRequestId(), Conditions: txn.GetConditions(), Steps: txn.GetSteps()}, err
}

func (s *Service) checkStep(ctx context.Context, step *kithv1.Step) error {
	switch action := step.GetAction().(type) {
	case nil:
		return api.Errorf(api.ErrInvalid, "the step on %q does nothing; give get, put, delete or call", step.GetName())
	case *kithv1.Step_Call:
		_, err := s.client.Operations.Find(ctx, action.Call.GetOp())
		return cmp.Or(checkObject(step.Group, step.Name, action.Call.GetArgs()), err)
	case *kithv1.Step_Put:
		if ttl := action.Put.GetTtl().AsDuration(); ttl < 0 || ttl > maxTTL {
			return api.Errorf(api.ErrInvalid, "a time to live must be positive, and at most 100 years")
		}
	}
	return checkObject(step.Group, step.Name, step.GetPut().GetValue())
}

func checkObject(group, name string, value []byte) error {
	if len(value) > api.MaxValueBytes {
		return api.Errorf(api.ErrInvalid, "the value has %d bytes; the limit is 4 MiB", len(value))
	}
	_, err := groupName(group)
	return cmp.Or(err, api.CheckName("object", name))
}
