package replication

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/internal/run"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
)

// Put stores a value.
func (s *Service) Put(ctx context.Context, req *kithv1.PutRequest) (*kithv1.PutResponse, error) {
	step := &kithv1.Step{Name: req.Name, Action: &kithv1.Step_Put{Put: &kithv1.PutStep{Value: req.Value, Ttl: req.Ttl}}}
	result, err := only(s.Txn(ctx, oneStep(req.Group, req.RequestId, step, req.IfVersion, req.Guard)))
	if err != nil {
		return nil, err
	}
	return &kithv1.PutResponse{Version: result.Version}, nil
}

// Get returns an object's latest state.
func (s *Service) Get(ctx context.Context, req *kithv1.GetRequest) (*kithv1.GetResponse, error) {
	group, err := groupName(req.Group)
	if err = cmp.Or(err, api.CheckName("object", req.Name)); err != nil {
		return nil, err
	}
	entry, err := s.client.Reader(ctx)(group, objects.UserPrefix+req.Name)
	if err != nil {
		return nil, err
	}
	if entry.Version == 0 {
		return nil, errNoObject(group, req.Name)
	}
	if err := objects.RefuseLarge(req.Name, entry); err != nil {
		return nil, err
	}
	return &kithv1.GetResponse{Value: entry.Value, Version: entry.Version, Expires: objects.Expiry(entry)}, nil
}

// Delete removes an object.
func (s *Service) Delete(ctx context.Context, req *kithv1.DeleteRequest) (*kithv1.DeleteResponse, error) {
	step := &kithv1.Step{Name: req.Name, Action: &kithv1.Step_Delete{Delete: &kithv1.DeleteStep{}}}
	result, err := only(s.Txn(ctx, oneStep(req.Group, req.RequestId, step, req.IfVersion, req.Guard)))
	if err != nil {
		return nil, err
	}
	if !result.Found {
		return nil, errNoObject(cmp.Or(req.Group, api.MainGroup), req.Name)
	}
	return &kithv1.DeleteResponse{}, nil
}

// Call runs an operation as a PET computation.
func (s *Service) Call(ctx context.Context, req *kithv1.CallRequest) (*kithv1.CallResponse, error) {
	step := &kithv1.Step{Name: req.Name, Action: &kithv1.Step_Call{Call: &kithv1.CallStep{Op: req.Op, Args: req.Args}}}
	ctx = objects.WithComputation(ctx, nil)
	txn, err := s.checked(ctx, oneStep(req.Group, req.RequestId, step, nil, req.Guard))
	if err != nil {
		return nil, err
	}
	if req.Threads > maxThreads {
		return nil, api.Errorf(api.ErrInvalid, "a call may have at most %d threads, not %d", maxThreads, req.Threads)
	}
	result, err := only(response(s.compute(ctx, txn, int(req.Threads), req.Decentralised)))
	if err != nil {
		return nil, err
	}
	return &kithv1.CallResponse{Result: result.Value}, nil
}

// Txn checks conditions and takes steps, all or nothing.
func (s *Service) Txn(ctx context.Context, req *kithv1.TxnRequest) (*kithv1.TxnResponse, error) {
	ctx = objects.WithComputation(ctx, nil)
	txn, err := s.checked(ctx, req)
	if err != nil {
		return nil, err
	}
	return response(s.client.Txn(ctx, s.client.RequestFor(txn), txn))
}

// GetResult returns what the write with a request id returned.
func (s *Service) GetResult(ctx context.Context, req *kithv1.GetResultRequest) (*kithv1.GetResultResponse, error) {
	group, err := groupName(req.Group)
	if err = cmp.Or(err, checkRequestID(req.RequestId)); err != nil {
		return nil, err
	}
	reply, err := s.client.Recall(ctx, group, req.RequestId)
	for pause := retryEvery; req.Wait && reply == nil && err == nil && run.Sleep(ctx, pause); pause = min(2*pause, recallEvery/2) {
		if reply, err = s.client.Recall(ctx, group, req.RequestId); errors.Is(err, api.ErrUnavailable) && nearlyOver(ctx) {
			err = nil // the wait ran out, not the quorum
		}
	}
	if reply == nil && err == nil {
		err = api.Errorf(api.ErrNotFound, "no request with the id %q has committed in the group %q in the last 24 hours; it may still be running", req.RequestId, group)
	}
	res, err := response(reply, err)
	if err != nil {
		return nil, err
	}
	return &kithv1.GetResultResponse{Results: res.Results}, nil
}

// nearlyOver reports whether too little time is left to ask a replica anything.
func nearlyOver(ctx context.Context) bool {
	deadline, _ := ctx.Deadline()
	return time.Until(deadline) < minHedgeDelay
}

// List returns one page of the objects under a prefix.
func (s *Service) List(ctx context.Context, req *kithv1.ListRequest) (*kithv1.ListResponse, error) {
	group, err := groupName(req.Group)
	if err = cmp.Or(err, checkPrefix(req.Prefix), checkPrefix(req.After)); err != nil {
		return nil, err
	}
	from, err := base64.RawURLEncoding.DecodeString(req.PageToken)
	if err != nil || len(from) > api.MaxNameBytes+1 { // a page may begin just after the longest name
		return nil, api.Errorf(api.ErrInvalid, "the page token is not one that a list returned")
	}
	if req.After != "" {
		from = []byte(max(string(from), req.After+"\x00"))
	}
	result, err := s.client.Once(ctx, group, listCommand(objects.UserPrefix+req.Prefix, objects.UserPrefix+string(from), req.PageSize, false))
	if err != nil {
		return nil, err
	}
	res := &kithv1.ListResponse{NextPageToken: base64.RawURLEncoding.EncodeToString([]byte(nameOfKey(result.Next)))}
	for _, entry := range result.Entries {
		res.Objects = append(res.Objects, &kithv1.ListedObject{Name: nameOfKey(entry.Key), Version: entry.Version, Size: entry.Size, Expires: objects.Expiry(entry)})
	}
	return res, nil
}

func listCommand(prefix, from string, limit uint32, values bool) *objectpb.Command {
	list := &objectpb.List{Start: []byte(max(prefix, from)), End: []byte(commit.PrefixEnd(prefix)), Limit: limit, Values: values}
	return &objectpb.Command{Action: &objectpb.Command_List{List: list}}
}

// listAll returns the objects under a prefix with their values, page by page.
func (s *Service) listAll(ctx context.Context, group, prefix string) (entries []*objectpb.Entry, err error) {
	for from := prefix; from != ""; {
		result, err := s.client.Once(ctx, group, listCommand(prefix, from, 0, true))
		if err != nil {
			return nil, err
		}
		entries, from = append(entries, result.Entries...), string(result.Next)
	}
	return entries, nil
}

// nameOfKey strips the byte that says which namespace a key is in.
func nameOfKey(key []byte) string { return string(key[min(len(key), 1):]) }

func oneStep(group, requestID string, step *kithv1.Step, ifVersion *uint64, guard *kithv1.Fence) *kithv1.TxnRequest {
	txn := &kithv1.TxnRequest{Group: group, RequestId: requestID, Steps: []*kithv1.Step{step}}
	if ifVersion != nil {
		txn.Conditions = []*kithv1.Condition{{Name: step.Name, Test: &kithv1.Condition_Version{Version: *ifVersion}}}
	}
	if guard != nil {
		held := &kithv1.Condition{Name: guard.Lock, Group: cmp.Or(guard.Group, api.MainGroup), Test: &kithv1.Condition_Fence{Fence: guard.Token}}
		txn.Conditions = append(txn.Conditions, held)
	}
	return txn
}

func response(reply *objectpb.Reply, err error) (*kithv1.TxnResponse, error) {
	if err = cmp.Or(err, objects.ReplyError(reply)); err != nil {
		return nil, err
	}
	return &kithv1.TxnResponse{Results: reply.GetResults()}, nil
}

func only(res *kithv1.TxnResponse, err error) (*kithv1.StepResult, error) {
	if err == nil && len(res.Results) != 1 {
		err = errors.New("a replica answered with the wrong number of results")
	}
	if err != nil {
		return nil, err
	}
	return res.Results[0], nil
}

func errNoObject(group, name string) error {
	return api.Errorf(api.ErrNotFound, "there is no object %q in the group %q", name, group)
}
