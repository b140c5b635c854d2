package replication

import (
	"context"

	kithv1 "example.com/kith/api/kith/v1"
)

func (s *Service) checkedCall(ctx context.Context, req *kithv1.CallRequest) (*kithv1.TxnRequest, error) {
	step := &kithv1.Step{Name: req.Name, Action: &kithv1.Step_Call{Call: &kithv1.CallStep{Op: req.Op, Args: req.Args}}}
	return s.checked(ctx, oneStep(req.Group, req.RequestId, step, nil, req.Guard))
}

// CheckCall refuses a call that is malformed, or whose operation or group does not exist.
func (s *Service) CheckCall(ctx context.Context, req *kithv1.CallRequest) error {
	txn, err := s.checkedCall(ctx, req)
	if err == nil {
		_, err = s.locate(ctx, txn.Group)
	}
	return err
}

// CallHere is Call with one thread, whose home is this peer.
func (s *Service) CallHere(ctx context.Context, req *kithv1.CallRequest) ([]byte, error) {
	txn, err := s.checkedCall(ctx, req)
	if err != nil {
		return nil, err
	}
	request := s.client.RequestFor(txn)
	reply, err := s.earlierReply(ctx, request, txn)
	if reply == nil && err == nil {
		reply, err = s.client.Txn(ctx, request, txn)
	}
	result, err := only(response(reply, err))
	return result.GetValue(), err
}
