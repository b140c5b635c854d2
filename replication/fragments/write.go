package fragments

import (
	"context"
	"errors"
	"io"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"example.com/kith/api"
	"example.com/kith/consensus/quorum"
	"example.com/kith/internal/run"
	pb "example.com/kith/replication/fragments/fragmentpb"
	"example.com/kith/replication/objects/objectpb"
)

// window is how many fragments of one value are under way at once.
const window = 4

// ErrTooLarge refuses a value past api.MaxLargeValueBytes.
var ErrTooLarge = api.Errorf(api.ErrInvalid, "the value is larger than the limit of 1 GiB")

// Write cuts a value into fragments, and returns their manifest once each is
// synced on a write quorum. The upload must be Pending. It gives up when no
// fragment has been placed for idleTimeout, not counting waits for value.
func (s *Service) Write(ctx context.Context, upload *pb.Upload, value io.Reader, idleTimeout time.Duration) (*objectpb.Manifest, error) {
	w := &writer{transport: s.transport, transfers: s.transfers, upload: upload, idleTimeout: idleTimeout}
	manifest := &objectpb.Manifest{Upload: upload.Id}
	placing, ctx := errgroup.WithContext(ctx)
	placing.SetLimit(window)
	var err error
	for err == nil && ctx.Err() == nil {
		var data []byte
		data, err = readFragment(value)
		if len(data) == 0 {
			continue
		}
		manifest.Size += uint64(len(data))
		if manifest.Size > api.MaxLargeValueBytes && !upload.Internal { // a feature has limits of its own
			err = ErrTooLarge
			break
		}
		hash := hashOf(data)
		manifest.Hashes = append(manifest.Hashes, hash)
		placing.Go(func() error { return w.place(ctx, hash, data) })
	}
	if failed := placing.Wait(); failed != nil {
		return nil, failed
	}
	if err == nil {
		err = api.Errorf(api.ErrUnavailable, "the put was interrupted")
	}
	if err != io.EOF { //nolint:errorlint // an error that wraps EOF is a value that was cut short
		return nil, err
	}
	return manifest, nil
}

// readFragment returns io.EOF with the last one, which may be empty. Unlike
// io.ReadFull it keeps the end of a value apart from a reader's unexpected EOF.
func readFragment(value io.Reader) (data []byte, err error) {
	data = make([]byte, 0, Size)
	for len(data) < Size && err == nil {
		var n int
		n, err = value.Read(data[len(data):Size])
		data = data[:len(data)+n]
	}
	return data, err
}

// writer is one Write.
type writer struct {
	*transport
	transfers   *semaphore.Weighted
	upload      *pb.Upload
	idleTimeout time.Duration

	mu     run.Mutex
	layout Layout
	asOf   time.Time
}

const (
	layoutLife = 2 * time.Second
	retryAfter = 250 * time.Millisecond
)

func (w *writer) currentLayout(ctx context.Context) (Layout, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.asOf) > layoutLife {
		layout, err := w.cluster.Layout(ctx, w.upload.Group)
		if err != nil {
			return layout, err
		}
		w.layout, w.asOf = layout, time.Now()
	}
	return w.layout, nil
}

func (w *writer) place(ctx context.Context, hash, data []byte) error {
	if w.transfers.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer w.transfers.Release(1)
	ctx, cancel := w.whileCarrying(ctx, w.idleTimeout)
	defer cancel()
	began := time.Now()
	for {
		asking, stop := context.WithTimeout(ctx, w.idleTimeout)
		layout, err := w.currentLayout(asking)
		stop()
		if err != nil {
			return err
		}
		if err = w.placeIn(ctx, layout, hash, data); err == nil {
			return nil
		}
		if time.Since(began)+retryAfter > w.idleTimeout || !run.Sleep(ctx, retryAfter) {
			return api.Errorf(api.ErrUnavailable, "too few replicas of group %q can store the value (%v); `peer group show` says which are down", w.upload.Group, err)
		}
	}
}

// placeIn turns to the next members when some fail.
func (w *writer) placeIn(ctx context.Context, layout Layout, hash, data []byte) error {
	var have quorum.Set
	usable, failure := w.membersAt(layout, Up), errors.New("they do not answer")
	for {
		holders, possible := layout.holders(hash, usable, have)
		if !possible {
			return failure
		}
		if holders&^have == 0 {
			return nil
		}
		stored, err := w.storeAt(ctx, layout, holders&^have, w.upload, data)
		have |= stored
		if err != nil {
			usable, failure = usable&^(holders&^have), err
		}
	}
}
