package server

import (
	"context"
	"io"
	"time"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
)

// Transferrer puts and gets values as streams, and gives up after patience
// without progress.
type Transferrer interface {
	Upload(ctx context.Context, req *kithv1.PutRequest, value io.Reader, patience time.Duration) (version uint64, err error)
	Download(ctx context.Context, req *kithv1.GetRequest, patience time.Duration, send func(*kithv1.DownloadResponse) error) error
}

// Transfers serves kith.v1.TransferService.
func Transfers(t Transferrer) Service {
	return func(s *connect.Server) { kithv1connect.RegisterTransferServiceHandler(s, transfers{t}) }
}

type transfers struct{ to Transferrer }

// patienceOf leaves the caller time to hear why the peer gave up.
func patienceOf(asked *durationpb.Duration) time.Duration {
	if d := min(asked.AsDuration(), 24*time.Hour); d > 0 {
		return d - min(d/5, maxReplyMargin)
	}
	return defaultTimeout
}

func (t transfers) Upload(ctx context.Context, stream kithv1connect.TransferServiceUploadServerStream) (*kithv1.UploadResponse, error) {
	first, err := stream.Receive()
	if err != nil || first.Put == nil || len(first.Put.Value) > 0 {
		return nil, api.Errorf(api.ErrInvalid, "an upload must begin with a put, and have its value in chunks")
	}
	version, err := t.to.Upload(ctx, first.Put, &uploadReader{stream, first}, patienceOf(first.Patience))
	if err != nil {
		return nil, err
	}
	return &kithv1.UploadResponse{Version: version}, nil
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

func (t transfers) Download(ctx context.Context, req *kithv1.DownloadRequest, stream kithv1connect.TransferServiceDownloadServerStream) error {
	return t.to.Download(ctx, req.Get, patienceOf(req.Patience), stream.Send)
}
