package server

import (
	"context"
	"sync"
	"sync/atomic"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/replication/objects"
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
	b := &batch{service: s}
	b.reading, b.stopReading = context.WithCancel(ctx)
	defer b.stopReading()
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(len(items), batchWorkers) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(items)); i = next.Add(1) - 1 {
				result, err := b.run(ctx, items[i])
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

// batch keeps the results of its requests within the limit.
type batch struct {
	service objectService
	size    atomic.Int64
	// reading ends once the limit is passed, so that nothing more is read in vain.
	reading     context.Context
	stopReading context.CancelFunc
}

func (b *batch) isFull() bool { return b.size.Load() > api.MaxTxnBytes }

func (b *batch) run(ctx context.Context, item *kithv1.BatchItem) (*kithv1.BatchResult, error) {
	onlyReads := item.GetGet() != nil
	if call := item.GetCall(); call != nil {
		txn, err := objects.CallTxn(call)
		onlyReads = err == nil && b.service.kinds.strict.OnlyReads(txn)
	}
	if onlyReads {
		ctx = b.reading
	}
	if onlyReads && b.isFull() {
		return nil, errNoRoomToRead
	}
	result, err := b.service.runItem(ctx, item)
	if err == nil && len(result.Value) > 0 && b.size.Add(int64(len(result.Value))) > api.MaxTxnBytes {
		b.stopReading()
		err = errNoRoomForResult
	}
	if err != nil && onlyReads && b.isFull() {
		err = errNoRoomToRead
	}
	return result, err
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

var (
	errNoRoomForResult = api.Errorf(api.ErrUnknown, "the call was applied, but the batch's results are past the limit of 16 MiB; a repeat under its request id returns it")
	errNoRoomToRead    = api.Errorf(api.ErrInvalid, "the batch's results are past the limit of 16 MiB; get this object by itself")
)
