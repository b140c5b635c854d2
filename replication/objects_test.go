package replication

import (
	"cmp"
	"context"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/replication/objects"
)

func (p *testPeer) Put(ctx context.Context, req *kithv1.PutRequest) (version uint64, err error) {
	txn, err := objects.PutTxn(req)
	if err != nil {
		return 0, err
	}
	return p.Objects().Put(ctx, txn)
}

func (p *testPeer) Get(ctx context.Context, req *kithv1.GetRequest) (*kithv1.GetResponse, error) {
	return p.Objects().Get(ctx, cmp.Or(req.Group, api.MainGroup), req.Name)
}

func (p *testPeer) Call(ctx context.Context, req *kithv1.CallRequest) (*kithv1.CallResponse, error) {
	txn, err := objects.CallTxn(req)
	if err != nil {
		return nil, err
	}
	result, err := p.Objects().Call(ctx, txn, req.Threads, req.Decentralised)
	return &kithv1.CallResponse{Result: result}, err
}
