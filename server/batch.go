package server

import (
	"context"
	"sync"
	"sync/atomic"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
)

// batchWorkers is how many of a batch's requests are under way at once. Those
// share their commits, as any concurrent requests do.
const batchWorkers = 256

func (s objectService) Batch(ctx context.Context, req *kithv1.BatchRequest) (*kithv1.BatchResponse, error) {
	items := req.GetItems()
	if len(items) > api.MaxTxnObjects {
		return nil, errLongBatch(len(items))
	}
	results := make([]*kithv1.BatchResult, len(items))
	var next, size atomic.Int64
	var workers sync.WaitGroup
	for range min(len(items), batchWorkers) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(items)); i = next.Add(1) - 1 {
				result, err := s.runItem(ctx, items[i])
				if err == nil && len(result.Value) > 0 && size.Add(int64(len(result.Value))) > api.MaxTxnBytes {
					err = errNoRoom(items[i])
				}
				results[i] = result
				if err != nil {
					results[i] = failedItem(err)
				}
			}
		})
	}
	workers.Wait()
	return &kithv1.BatchResponse{Results: results}, nil
}

func (s objectService) runItem(ctx context.Context, item *kithv1.BatchItem) (_ *kithv1.BatchResult, err error) {
	defer contain(&err)
	switch request := item.GetRequest().(type) {
	case *kithv1.BatchItem_Put:
		res, err := s.Put(ctx, request.Put)
		return &kithv1.BatchResult{Version: res.GetVersion()}, err
	case *kithv1.BatchItem_Get:
		res, err := s.Get(ctx, request.Get)
		return &kithv1.BatchResult{Version: res.GetVersion(), Value: res.GetValue()}, err
	case *kithv1.BatchItem_Delete:
		_, err := s.Delete(ctx, request.Delete)
		return &kithv1.BatchResult{}, err
	case *kithv1.BatchItem_Call:
		res, err := s.Call(ctx, request.Call)
		return &kithv1.BatchResult{Value: res.GetResult()}, err
	}
	return nil, api.Errorf(api.ErrInvalid, "the item holds no request; give put, get, delete or call")
}

func failedItem(err error) *kithv1.BatchResult {
	coded := encodeError(err)
	return &kithv1.BatchResult{Code: uint32(coded.Code()), Error: coded.Message()}
}

func errLongBatch(items int) error {
	return api.Errorf(api.ErrInvalid, "the batch has %d requests; the limit is 1,000", items)
}

func errNoRoom(item *kithv1.BatchItem) error {
	if item.GetCall() != nil {
		return api.Errorf(api.ErrUnknown, "the call was applied, but the batch's results are past the limit of 16 MiB; a repeat under its request id returns it")
	}
	return api.Errorf(api.ErrInvalid, "the batch's results are past the limit of 16 MiB; get this object by itself")
}
