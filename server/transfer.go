package server

import (
	"context"
	"io"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/replication/objects"
)

var errNoPut = api.Errorf(api.ErrInvalid, "an upload must begin with a put, and have its value in chunks")

// idleTimeout is how long a transfer may make no progress. It leaves the caller time to hear why the peer gave up.
func idleTimeout(asked *durationpb.Duration) time.Duration {
	if d := min(asked.AsDuration(), 24*time.Hour); d > 0 {
		return d - min(d/5, maxReplyMargin)
	}
	return defaultTimeout
}

func (s objectService) Upload(ctx context.Context, stream kithv1connect.TransferServiceUploadServerStream) (*kithv1.UploadResponse, error) {
	first, err := stream.Receive()
	if err != nil || first.Put == nil || len(first.Put.Value) > 0 {
		return nil, errNoPut
	}
	txn, err := objects.PutTxn(first.Put)
	if err != nil {
		return nil, err
	}
	idle := idleTimeout(first.Patience)
	store, err := s.kinds.openWithin(ctx, idle, txn.Group)
	if err != nil {
		return nil, err
	}
	var value io.Reader = &uploadReader{stream, first}
	if s.kinds.isOrdered(txn.Group) {
		value = &loggedValue{value, api.MaxValueBytes}
	}
	version, err := store.Upload(ctx, txn, value, idle)
	return &kithv1.UploadResponse{Version: version}, err
}

type uploadReader struct {
	stream  kithv1connect.TransferServiceUploadServerStream
	current *kithv1.UploadRequest
}

func (r *uploadReader) Read(p []byte) (int, error) {
	for len(r.current.Chunk) == 0 {
		if r.current.Last {
			return 0, io.EOF
		}
		next, err := r.stream.Receive()
		if err != nil {
			return 0, api.Errorf(api.ErrUnavailable, "the value was cut short, and is not stored")
		}
		r.current = next
	}
	n := copy(p, r.current.Chunk)
	r.current.Chunk = r.current.Chunk[n:]
	return n, nil
}

func (s objectService) Download(ctx context.Context, req *kithv1.DownloadRequest, stream kithv1connect.TransferServiceDownloadServerStream) error {
	group, err := checkGet(req.Get)
	if req.Get.GetRevision() != 0 {
		err = api.Errorf(api.ErrInvalid, "a download is always of the latest value; ask Get for an earlier one")
	}
	if err != nil {
		return err
	}
	idle := idleTimeout(req.Patience)
	store, err := s.kinds.openWithin(ctx, idle, group)
	if err != nil {
		return err
	}
	return store.Download(ctx, group, req.Get.Name, idle, stream.Send)
}
