package server

import (
	"cmp"
	"context"
	"encoding/base64"
	"strconv"
	"strings"

	"connectrpc.com/connect/v2"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/replication"
	"example.com/kith/replication/causal"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/ordered"
)

// Objects serves kith.v1.ObjectService, BatchService and TransferService.
func Objects(groups *replication.Service, weak *causal.Service) Service {
	logs := &ordered.Service{Client: groups.Client, Router: groups.Router, Budget: groups.WithinBudget}
	handler := objectService{kinds{groups, groups.Objects(), logs, weak}}
	return func(s *connect.Server) {
		kithv1connect.RegisterObjectServiceHandler(s, handler)
		kithv1connect.RegisterBatchServiceHandler(s, handler)
		kithv1connect.RegisterTransferServiceHandler(s, handler)
	}
}

// objectService takes each request the same way: it checks it, opens its group, and
// hands it down.
type objectService struct{ kinds kinds }

func (s objectService) Put(ctx context.Context, req *kithv1.PutRequest) (*kithv1.PutResponse, error) {
	txn, err := objects.PutTxn(req)
	if err != nil {
		return nil, err
	}
	store, err := s.kinds.open(ctx, txn.Group)
	if err != nil {
		return nil, err
	}
	version, err := store.Put(ctx, txn)
	return &kithv1.PutResponse{Version: version}, err
}

func (s objectService) Delete(ctx context.Context, req *kithv1.DeleteRequest) (*kithv1.DeleteResponse, error) {
	txn, err := objects.DeleteTxn(req)
	if err != nil {
		return nil, err
	}
	store, err := s.kinds.open(ctx, txn.Group)
	if err != nil {
		return nil, err
	}
	return &kithv1.DeleteResponse{}, store.Delete(ctx, txn)
}

// checkGet returns the request's group.
func checkGet(req *kithv1.GetRequest) (group string, err error) {
	group, err = objects.GroupName(req.GetGroup())
	return group, cmp.Or(err, api.CheckName("object", req.GetName()))
}

func (s objectService) Get(ctx context.Context, req *kithv1.GetRequest) (*kithv1.GetResponse, error) {
	group, err := checkGet(req)
	if err != nil {
		return nil, err
	}
	if req.Revision != 0 {
		store, err := s.kinds.openOrdered(ctx, group, req.Revision)
		if err != nil {
			return nil, err
		}
		return store.Get(ctx, group, req.Name, req.Revision)
	}
	store, err := s.kinds.open(ctx, group)
	if err != nil {
		return nil, err
	}
	return store.Get(ctx, group, req.Name)
}

func (s objectService) Call(ctx context.Context, req *kithv1.CallRequest) (*kithv1.CallResponse, error) {
	txn, err := objects.CallTxn(req)
	if err != nil {
		return nil, err
	}
	store, err := s.kinds.openStrict("an operation", txn.Group)
	if err != nil {
		return nil, err
	}
	result, err := store.Call(ctx, txn, req.Threads, req.Decentralised)
	return &kithv1.CallResponse{Result: result}, err
}

func (s objectService) Txn(ctx context.Context, txn *kithv1.TxnRequest) (*kithv1.TxnResponse, error) {
	if err := objects.CheckTxn(txn); err != nil {
		return nil, err
	}
	store, err := s.kinds.openStrict("a transaction", groupsOf(txn)...)
	if err != nil {
		return nil, err
	}
	results, err := store.Txn(ctx, txn)
	return &kithv1.TxnResponse{Results: results}, err
}

// groupsOf returns the groups that a transaction names, some perhaps several times.
func groupsOf(txn *kithv1.TxnRequest) []string {
	groups := []string{txn.Group}
	for _, condition := range txn.Conditions {
		if condition.Group != "" {
			groups = append(groups, condition.Group)
		}
	}
	for _, step := range txn.Steps {
		if step.Group != "" {
			groups = append(groups, step.Group)
		}
	}
	return groups
}

func (s objectService) GetResult(ctx context.Context, req *kithv1.GetResultRequest) (*kithv1.GetResultResponse, error) {
	group, err := objects.GroupName(req.Group)
	if err := cmp.Or(err, objects.CheckRequestID(req.RequestId)); err != nil {
		return nil, err
	}
	store, err := s.kinds.open(ctx, group)
	if err != nil {
		return nil, err
	}
	results, err := store.Result(ctx, group, req.RequestId, req.Wait)
	return &kithv1.GetResultResponse{Results: results}, err
}

func (s objectService) List(ctx context.Context, req *kithv1.ListRequest) (*kithv1.ListResponse, error) {
	group, err := objects.GroupName(req.Group)
	if err := cmp.Or(err, objects.CheckPrefix(req.Prefix), objects.CheckPrefix(req.After)); err != nil {
		return nil, err
	}
	from, revision, err := listFrom(req)
	if err != nil {
		return nil, err
	}
	store, err := s.kinds.open(ctx, group)
	if err != nil {
		return nil, err
	}
	snapshot := &snapshotStore{s.kinds.strict, s.kinds.ordered, revision}
	if s.kinds.isOrdered(group) {
		store = snapshot
	}
	page, next, err := granted(ctx, store).List(ctx, group, req.Prefix, from, req.PageSize)
	res := &kithv1.ListResponse{Objects: page, NextPageToken: base64.RawURLEncoding.EncodeToString([]byte(next)), Revision: snapshot.revision}
	if next != "" && res.Revision != 0 {
		res.NextPageToken += "." + strconv.FormatInt(res.Revision, 10)
	}
	return res, err
}

// listFrom returns the name at which a page begins, and in an ordered group the revision of the first page.
func listFrom(req *kithv1.ListRequest) (string, int64, error) {
	name, suffix, _ := strings.Cut(req.PageToken, ".")
	from, err := base64.RawURLEncoding.DecodeString(name)
	revision, badRevision := strconv.ParseUint(cmp.Or(suffix, "0"), 10, 63)
	if err != nil || badRevision != nil || revision == 0 && len(from) > api.MaxNameBytes+1 { // a page may begin just after the longest name, and etcd's keys are longer
		return "", 0, api.Errorf(api.ErrInvalid, "the page token is not one that a list returned")
	}
	if req.After != "" {
		return max(string(from), req.After+"\x00"), int64(revision), nil
	}
	return string(from), int64(revision), nil
}

func (s objectService) Watch(ctx context.Context, req *kithv1.WatchRequest, stream kithv1connect.ObjectServiceWatchServerStream) error {
	group, err := objects.GroupName(req.Group)
	if err := cmp.Or(err, objects.CheckPrefix(req.Prefix)); err != nil {
		return err
	}
	store, err := s.kinds.openWithin(ctx, defaultTimeout, group)
	if err != nil {
		return err
	}
	if req.AfterRevision != nil || s.kinds.isOrdered(group) {
		return s.watchOrdered(ctx, group, req, eventsInParts(stream.Send))
	}
	return granted(ctx, store).Watch(ctx, group, req.Prefix, eventsInParts(stream.Send))
}
