package client

import (
	"cmp"
	"context"
	"errors"

	"connectrpc.com/connect/v2"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
)

// Batch gathers up to 1,000 requests for RunBatch. Its methods take the options
// of the Client's methods of the same name. The zero value is an empty batch.
type Batch struct {
	items []*kithv1.BatchItem
	err   error
}

// BatchResult is the outcome of one request of a batch.
type BatchResult struct {
	// Version is set for Put and Get, and Value for Get and Call.
	Version uint64
	Value   []byte
	Err     error
}

func (b *Batch) add(item *kithv1.BatchItem, err error) {
	b.items, b.err = append(b.items, item), cmp.Or(b.err, err)
}

// Put adds a request to store a value.
func (b *Batch) Put(name string, value []byte, opts ...Option) {
	o, err := gather("Put", opts, optInGroup, optRequestID, optIfVersion, optTTL, optGuard)
	b.add(&kithv1.BatchItem{Request: &kithv1.BatchItem_Put{Put: o.putRequest(name, value)}}, err)
}

// Get adds a request to read an object.
func (b *Batch) Get(name string, opts ...Option) {
	o, err := gather("Get", opts, optInGroup)
	b.add(&kithv1.BatchItem{Request: &kithv1.BatchItem_Get{Get: &kithv1.GetRequest{Name: name, Group: o.group}}}, err)
}

// Delete adds a request to remove an object.
func (b *Batch) Delete(name string, opts ...Option) {
	o, err := gather("Delete", opts, optInGroup, optRequestID, optIfVersion, optGuard)
	b.add(&kithv1.BatchItem{Request: &kithv1.BatchItem_Delete{Delete: o.deleteRequest(name)}}, err)
}

// Call adds a request to run an operation.
func (b *Batch) Call(name, op string, args []byte, opts ...Option) {
	o, err := gather("Call", opts, optInGroup, optRequestID, optThreads, optDecentralised, optGuard)
	b.add(&kithv1.BatchItem{Request: &kithv1.BatchItem_Call{Call: o.callRequest(name, op, args)}}, err)
}

// RunBatch makes the requests as if at the same time, and returns a result for
// each, in the order in which they were added. Some may fail while others
// succeed; for all or nothing, see Txn. An error concerns the whole batch.
func (c *Client) RunBatch(ctx context.Context, b *Batch) ([]BatchResult, error) {
	if b.err != nil {
		return nil, b.err
	}
	res, err := write(ctx, kithv1connect.NewBatchServiceClient(c.rpc).Batch, &kithv1.BatchRequest{Items: b.items})
	if err != nil {
		return nil, err
	}
	if len(res.GetResults()) != len(b.items) {
		return nil, errors.New("the peer answered with the wrong number of results")
	}
	results := make([]BatchResult, len(b.items))
	for i, r := range res.GetResults() {
		doubt := api.ErrUnknown
		if b.items[i].GetGet() != nil {
			doubt = api.ErrUnavailable
		}
		if results[i] = (BatchResult{Version: r.GetVersion(), Value: r.GetValue()}); r.GetCode() != 0 {
			results[i].Err = verdict(connect.NewError(connect.Code(r.GetCode()), r.GetError()), doubt)
		}
	}
	return results, nil
}
