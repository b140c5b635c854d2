package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
)

const (
	optPatience     = "Patience"
	defaultPatience = 10 * time.Second
	uploadChunk     = 256 << 10
	// midway is the multiple of Patience for which a transfer under way may stand still.
	// The peer moves several fragments at once, and says itself when it gives up.
	midway = 6
)

// Patience is how long Upload or Download may go without progress: ten seconds
// by default. Time spent waiting for the caller does not count.
func Patience(d time.Duration) Option {
	return Option{optPatience, func(o *options) { o.patience = d }}
}

// transfer ends a stream whose peer has stopped answering.
type transfer struct {
	ctx      context.Context
	cancel   context.CancelCauseFunc
	patience time.Duration
}

var errStalled = errors.New("the peer did not answer in time; check that its process is not stopped or overloaded")

func newTransfer(ctx context.Context, o options) *transfer {
	ctx, cancel := context.WithCancelCause(ctx)
	return &transfer{ctx, cancel, min(cmp.Or(max(o.patience, 0), defaultPatience), 24*time.Hour)}
}

// step makes one exchange of a stream, as call does, within a multiple of Patience.
func (t *transfer) step(req proto.Message, times time.Duration, doubt error, exchange func() error) error {
	stalled := time.AfterFunc(times*t.patience, func() { t.cancel(errStalled) })
	defer stalled.Stop()
	_, err := call(t.ctx, func(context.Context, proto.Message) (struct{}, error) { return struct{}{}, exchange() }, req, doubt)
	if err != nil && errors.Is(context.Cause(t.ctx), errStalled) {
		return api.Errorf(doubt, "%w", errStalled)
	}
	return err
}

// Upload is Put for a value of up to 1 GiB, which it reads to its end in bounded
// memory. Nothing is stored if value fails. It takes Put's options, and Patience.
func (c *Client) Upload(ctx context.Context, name string, value io.Reader, opts ...Option) (version uint64, err error) {
	o, err := gather("Upload", opts, optInGroup, optRequestID, optIfVersion, optTTL, optGuard, optPatience)
	if err != nil {
		return 0, err
	}
	t := newTransfer(ctx, o)
	defer t.cancel(nil)
	req := &kithv1.UploadRequest{Put: o.putRequest(name, nil), Patience: durationpb.New(t.patience)}
	var stream kithv1connect.TransferServiceUploadClientStream
	err = t.step(req, 1, api.ErrUnavailable, func() (err error) {
		stream, err = kithv1connect.NewTransferServiceClient(c.rpc).Upload(t.ctx)
		return err
	})
	// Until the last message is on its way, nothing can have been stored.
	for doubt := api.ErrUnavailable; err == nil; req = (&kithv1.UploadRequest{}) {
		if req.Chunk, err = io.ReadAll(io.LimitReader(value, uploadChunk)); err != nil {
			return 0, fmt.Errorf("cannot read the value: %w", err)
		}
		if req.Last = len(req.Chunk) < uploadChunk; req.Last {
			doubt = api.ErrUnknown
		}
		var res *kithv1.UploadResponse
		err = t.step(req, midway, doubt, func() error {
			err := stream.Send(req)
			if err == nil && req.Last || errors.Is(err, io.EOF) { // EOF: the peer has answered early
				res, err = stream.CloseAndReceive()
			}
			return err
		})
		if res != nil {
			return res.Version, err
		}
	}
	return 0, err
}

// Download is one version of an object, to be read as a stream and closed.
type Download struct {
	Version uint64
	Size    int64
	// Expires is when it is to be deleted, if it was put with a TTL.
	Expires time.Time

	transfer *transfer
	stream   kithv1connect.TransferServiceDownloadClientStream
	chunk    []byte
	left     int64 // not counting chunk
	err      error
}

// Download is Get for a value of any size. It takes InGroup and Patience.
func (c *Client) Download(ctx context.Context, name string, opts ...Option) (*Download, error) {
	o, err := gather("Download", opts, optInGroup, optPatience)
	if err != nil {
		return nil, err
	}
	t := newTransfer(ctx, o)
	d := &Download{transfer: t}
	req := &kithv1.DownloadRequest{Get: &kithv1.GetRequest{Name: name, Group: o.group}, Patience: durationpb.New(t.patience)}
	var first *kithv1.DownloadResponse
	err = t.step(req, 1, api.ErrUnavailable, func() (err error) {
		if d.stream, err = kithv1connect.NewTransferServiceClient(c.rpc).Download(t.ctx, req); err != nil {
			return err
		}
		if first, err = d.stream.Receive(); err != nil {
			_ = d.stream.Close() // err says more
		}
		return err
	})
	if err != nil {
		t.cancel(nil)
		return nil, err
	}
	d.Version, d.Size, d.chunk = first.Version, int64(first.Size), first.Chunk
	d.Expires = timeOrZero(first.Expires)
	d.left = d.Size - int64(len(d.chunk))
	return d, nil
}

// Read returns io.EOF only after the whole value.
func (d *Download) Read(p []byte) (int, error) {
	for len(d.chunk) == 0 {
		if d.left <= 0 {
			return 0, io.EOF
		}
		if d.err != nil {
			return 0, d.err
		}
		d.err = d.transfer.step(&kithv1.DownloadRequest{}, midway, api.ErrUnavailable, func() error {
			res, err := d.stream.Receive()
			d.chunk, d.left = res.GetChunk(), d.left-int64(len(res.GetChunk()))
			if errors.Is(err, io.EOF) {
				err = errors.New("the value was cut short")
			}
			return err
		})
	}
	n := copy(p, d.chunk)
	d.chunk = d.chunk[n:]
	return n, nil
}

// Close ends the download, whether or not all has been read.
func (d *Download) Close() error {
	d.transfer.cancel(nil)
	_ = d.stream.Close() // it only reports that cancellation
	return nil
}
