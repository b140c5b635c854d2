package fragments

import (
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"slices"
	"sync"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/run"
	pb "example.com/kith/replication/fragments/fragmentpb"
	"example.com/kith/replication/internal/peers"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/routing"
)

// An upload is pending while its record exists. The record is written before
// the first fragment, and deleted by the transaction that commits the manifest, or
// else by its time to live. That transaction needs the record, so a holder that
// finds neither record nor manifest may drop the fragments, whatever the clocks say.
const (
	uploadLife  = 2 * time.Minute
	renewUpload = uploadLife / 6
)

func uploadKey(upload *pb.Upload) string { return objects.UploadPrefix + string(upload.Id) }

// NewUpload names a value that is about to be written.
func NewUpload(group, name string) *pb.Upload {
	id := make([]byte, IDBytes)
	_, _ = rand.Read(id) // it cannot fail
	return &pb.Upload{Id: id, Group: group, Name: name}
}

var errUploadExpired = api.Errorf(api.ErrUnavailable, "the group was out of reach for so long that it gave up on the value; put it again")

// Uploader puts large values.
type Uploader struct {
	Peers     *peers.View
	Client    *objects.Client
	Liveness  *routing.Liveness
	Fragments *Service
}

// Put writes a value as fragments, and runs a put with their manifest. It gives
// up after idle without progress.
func (u *Uploader) Put(ctx context.Context, txn *kithv1.TxnRequest, value io.Reader, idle time.Duration) (*objectpb.Reply, error) {
	step := txn.Steps[0]
	upload := NewUpload(txn.Group, step.Name)
	defer u.Client.Cluster.Background(func(ctx context.Context) { _ = u.changeUpload(ctx, upload, false, 0) }) // or it expires
	manifest, err := u.writeFragments(ctx, upload, value, idle)
	if err != nil {
		return nil, err
	}
	// The hashes stand in for the value, so that a repeat is known as one.
	step.GetPut().Value = slices.Concat(manifest.Hashes...)
	ctx, cancel := context.WithTimeout(ctx, idle)
	defer cancel()
	return u.Client.Retry(ctx, u.Client.RequestFor(txn), txn.Group, func() (*objectpb.Effects, error) {
		return u.manifestEffects(ctx, txn, upload, manifest)
	})
}

func (u *Uploader) writeFragments(ctx context.Context, upload *pb.Upload, value io.Reader, idleTimeout time.Duration) (*objectpb.Manifest, error) {
	extend := func(ctx context.Context, mustExist bool) error {
		ctx, cancel := context.WithTimeout(ctx, idleTimeout)
		defer cancel()
		return u.changeUpload(ctx, upload, mustExist, uploadLife)
	}
	if err := extend(ctx, false); api.Code(err) == api.Code(api.ErrUnknown) { // only the record is in doubt
		return nil, u.Liveness.ErrNoQuorum(upload.Group)
	} else if err != nil {
		return nil, err
	}
	renewing, stop := context.WithCancel(ctx)
	var renewer sync.WaitGroup
	defer renewer.Wait()
	defer stop()
	renewer.Go(func() {
		for run.Sleep(renewing, renewUpload) {
			_ = extend(renewing, true) // the commit finds out if the record has expired
		}
	})
	return u.Fragments.Write(ctx, upload, value, idleTimeout)
}

// changeUpload gives an upload's record a time to live, or with 0 deletes it.
func (u *Uploader) changeUpload(ctx context.Context, upload *pb.Upload, mustExist bool, life time.Duration) error {
	_, err := objects.Results(u.Client.Retry(ctx, u.Client.NewRequest(), upload.Group, func() (*objectpb.Effects, error) {
		run := objects.NewCopy(u.Client.Reader(ctx))
		record, err := run.Get(upload.Group, uploadKey(upload))
		if err == nil && record.Version == 0 && (mustExist || life == 0) {
			err = errUploadExpired
		}
		change := &objectpb.Change{Key: []byte(uploadKey(upload)), Delete: life == 0, Expires: u.Peers.Time.Latest().Add(life).UnixMilli()}
		err = cmp.Or(err, run.Change(upload.Group, change))
		return run.Effects(&objectpb.Reply{}, nil, nil), err
	}))
	return err
}

// manifestEffects runs a put, with a manifest for its value and the end of the upload.
func (u *Uploader) manifestEffects(ctx context.Context, txn *kithv1.TxnRequest, upload *pb.Upload, manifest *objectpb.Manifest) (*objectpb.Effects, error) {
	read, key := u.Client.Reader(ctx), uploadKey(upload)
	record, err := read(txn.Group, key)
	if err != nil {
		return nil, err
	}
	if record.Version == 0 {
		return nil, errUploadExpired
	}
	effects, err := u.Client.Evaluate(ctx, txn, read)
	for _, part := range effects.GetParts() {
		if part.Group != txn.Group { // that of a guarding lock
			continue
		}
		for _, change := range part.Changes {
			if string(change.Key) == objects.UserPrefix+upload.Name {
				change.Value, change.Manifest = nil, manifest
			}
		}
		part.Expects = append(part.Expects, &objectpb.Expectation{Key: []byte(key), Version: record.Version})
		part.Changes = append(part.Changes, &objectpb.Change{Key: []byte(key), Delete: true})
	}
	return effects, err
}
