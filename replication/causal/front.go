package causal

import (
	"cmp"
	"context"
	"encoding/base64"
	"io"
	"strings"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/replication"
	pb "example.com/kith/replication/causal/causalpb"
)

const maxListPage = 1000

// Front is replication's part of the control API, with the requests for weak groups
// served from this peer's copies.
type Front struct {
	*replication.Service
	weak *Service
}

// Front returns the handlers of the control API.
func (s *Service) Front() Front { return Front{s.strict, s} }

func (h *holding) refuse(what string) error {
	return replication.ErrWeak(h.group.Name, api.Consistency(h.group.Consistency), what)
}

func (h *holding) errNoObject(name string) error {
	return api.Errorf(api.ErrNotFound, "there is no object %q in this peer's copy of the group %q", name, h.group.Name)
}

func (h *holding) submit(ch *change, ifVersion *uint64, guard *kithv1.Fence) (*pb.Receipt, error) {
	switch err := api.CheckName("object", ch.name); {
	case err != nil:
		return nil, err
	case ifVersion != nil || guard != nil:
		return nil, h.refuse("a condition")
	case len(ch.value) > api.MaxValueBytes:
		return nil, h.refuse("a value of more than 4 MiB")
	case len(ch.requestID) > api.MaxNameBytes:
		return nil, api.Errorf(api.ErrInvalid, "a request id must be UTF-8 text of at most 1 KiB")
	}
	receipt, err := h.write(ch)
	if err == nil {
		h.announce()
	}
	return receipt, err
}

func (h *holding) put(req *kithv1.PutRequest, value []byte) (version uint64, err error) {
	if req.Ttl.AsDuration() != 0 {
		return 0, h.refuse("a time to live")
	}
	receipt, err := h.submit(&change{name: req.Name, requestID: req.RequestId, value: value}, req.IfVersion, req.Guard)
	return receipt.GetVersion(), err
}

func (h *holding) read(name string) (*pb.Write, error) {
	if err := api.CheckName("object", name); err != nil {
		return nil, err
	}
	w, err := h.get(name)
	if err == nil && !exists(w) {
		err = h.errNoObject(name)
	}
	return w, err
}

// Put stores a value.
func (f Front) Put(ctx context.Context, req *kithv1.PutRequest) (*kithv1.PutResponse, error) {
	h, err := f.weak.open(ctx, req.Group)
	if err != nil {
		return nil, err
	}
	if h == nil {
		return f.Service.Put(ctx, req)
	}
	version, err := h.put(req, req.Value)
	return &kithv1.PutResponse{Version: version}, err
}

// Get returns an object.
func (f Front) Get(ctx context.Context, req *kithv1.GetRequest) (*kithv1.GetResponse, error) {
	h, err := f.weak.open(ctx, req.Group)
	if err != nil {
		return nil, err
	}
	if h == nil {
		return f.Service.Get(ctx, req)
	}
	w, err := h.read(req.Name)
	return &kithv1.GetResponse{Value: w.GetValue(), Version: w.GetVersion()}, err
}

// Delete removes an object.
func (f Front) Delete(ctx context.Context, req *kithv1.DeleteRequest) (*kithv1.DeleteResponse, error) {
	h, err := f.weak.open(ctx, req.Group)
	if err != nil {
		return nil, err
	}
	if h == nil {
		return f.Service.Delete(ctx, req)
	}
	receipt, err := h.submit(&change{name: req.Name, requestID: req.RequestId, delete: true}, req.IfVersion, req.Guard)
	if err == nil && !receipt.Found {
		err = h.errNoObject(req.Name)
	}
	return &kithv1.DeleteResponse{}, err
}

func (f Front) openWithin(ctx context.Context, patience time.Duration, group string) (*holding, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return f.weak.open(ctx, group)
}

// Upload is Put for a stream.
func (f Front) Upload(ctx context.Context, req *kithv1.PutRequest, value io.Reader, patience time.Duration) (version uint64, err error) {
	h, err := f.openWithin(ctx, patience, req.GetGroup())
	if err != nil {
		return 0, err
	}
	if h == nil {
		return f.Service.Upload(ctx, req, value, patience)
	}
	whole, err := io.ReadAll(io.LimitReader(value, api.MaxValueBytes+1))
	if err != nil {
		return 0, err
	}
	return h.put(req, whole)
}

// Download is Get for a stream.
func (f Front) Download(ctx context.Context, req *kithv1.GetRequest, patience time.Duration, send func(*kithv1.DownloadResponse) error) error {
	h, err := f.openWithin(ctx, patience, req.GetGroup())
	if err != nil {
		return err
	}
	if h == nil {
		return f.Service.Download(ctx, req, patience, send)
	}
	w, err := h.read(req.Name)
	if err != nil {
		return err
	}
	return send(&kithv1.DownloadResponse{Chunk: w.Value, Version: w.Version, Size: w.Size})
}

// refuseWeak says at once what a replica would, if one could be reached.
func (f Front) refuseWeak(group, what string) error {
	if h := f.weak.current(group); h != nil {
		return h.refuse(what)
	}
	return nil
}

// Call runs an operation, in a strict group.
func (f Front) Call(ctx context.Context, req *kithv1.CallRequest) (*kithv1.CallResponse, error) {
	if err := f.refuseWeak(req.Group, "an operation"); err != nil {
		return nil, err
	}
	return f.Service.Call(ctx, req)
}

// Txn runs a transaction, in strict groups.
func (f Front) Txn(ctx context.Context, req *kithv1.TxnRequest) (*kithv1.TxnResponse, error) {
	const what = "a transaction"
	err := f.refuseWeak(req.Group, what)
	for _, condition := range req.Conditions {
		err = cmp.Or(err, f.refuseWeak(condition.GetGroup(), what))
	}
	for _, step := range req.Steps {
		err = cmp.Or(err, f.refuseWeak(step.GetGroup(), what))
	}
	if err != nil {
		return nil, err
	}
	return f.Service.Txn(ctx, req)
}

// GetResult returns what the write with a request id returned.
func (f Front) GetResult(ctx context.Context, req *kithv1.GetResultRequest) (*kithv1.GetResultResponse, error) {
	h, err := f.weak.open(ctx, req.Group)
	if err != nil {
		return nil, err
	}
	if h == nil || len(req.RequestId) > api.MaxNameBytes {
		return f.Service.GetResult(ctx, req)
	}
	for {
		_, changed := h.state()
		switch receipt, err := h.result(req.RequestId); {
		case err != nil || receipt != nil:
			return &kithv1.GetResultResponse{Results: []*kithv1.StepResult{{Version: receipt.GetVersion(), Found: receipt.GetFound()}}}, err
		case !req.Wait || ctx.Err() != nil:
			return nil, api.Errorf(api.ErrNotFound, "no request with the id %q has reached this peer's copy of the group %q in the last 24 hours", req.RequestId, req.Group)
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// List returns one page of the objects under a prefix.
func (f Front) List(ctx context.Context, req *kithv1.ListRequest) (*kithv1.ListResponse, error) {
	h, err := f.weak.open(ctx, req.Group)
	if err != nil {
		return nil, err
	}
	from, malformed := base64.RawURLEncoding.DecodeString(req.PageToken)
	if h == nil || malformed != nil || max(len(req.Prefix), len(req.After), len(from)) > api.MaxNameBytes { // which it refuses
		return f.Service.List(ctx, req)
	}
	if req.After != "" {
		from = []byte(max(string(from), req.After+"\x00"))
	}
	page, next, err := h.list(req.Prefix, string(from), int(min(cmp.Or(req.PageSize, maxListPage), maxListPage)))
	res := &kithv1.ListResponse{NextPageToken: base64.RawURLEncoding.EncodeToString([]byte(next))}
	for _, w := range page {
		res.Objects = append(res.Objects, &kithv1.ListedObject{Name: nameOf(w), Version: w.Version, Size: w.Size})
	}
	return res, err
}

func nameOf(w *pb.Write) string { return strings.TrimPrefix(string(w.Key), objectPrefix) }
