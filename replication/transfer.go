package replication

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
	"example.com/kith/replication/fragments"
	"example.com/kith/replication/fragments/fragmentpb"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
)

// An upload is pending while its record exists. The record is written before
// the first fragment, and deleted by the transaction that commits the manifest, or
// else by its time to live. That transaction needs the record, so a holder that
// finds neither record nor manifest may drop the fragments, whatever the clocks say.
const (
	uploadLife  = 2 * time.Minute
	renewUpload = uploadLife / 6
)

func uploadKey(upload *fragmentpb.Upload) string { return objects.UploadPrefix + string(upload.Id) }

func newUpload(group, name string) *fragmentpb.Upload {
	id := make([]byte, fragments.IDBytes)
	_, _ = rand.Read(id) // it cannot fail
	return &fragmentpb.Upload{Id: id, Group: group, Name: name}
}

var errUploadExpired = api.Errorf(api.ErrUnavailable, "the group was out of reach for so long that it gave up on the value; put it again")

// putLarge writes a value as fragments, and runs a put with their manifest. It gives
// up after idle without progress.
func (s *Service) putLarge(ctx context.Context, txn *kithv1.TxnRequest, value io.Reader, idle time.Duration) (*objectpb.Reply, error) {
	step := txn.Steps[0]
	upload := newUpload(txn.Group, step.Name)
	defer router{s}.Background(func(ctx context.Context) { _ = s.changeUpload(ctx, upload, false, 0) }) // or it expires
	manifest, err := s.writeFragments(ctx, upload, value, idle)
	if err != nil {
		return nil, err
	}
	// The hashes stand in for the value, so that a repeat is known as one.
	step.GetPut().Value = slices.Concat(manifest.Hashes...)
	ctx, cancel := context.WithTimeout(ctx, idle)
	defer cancel()
	return s.client.Retry(ctx, s.client.RequestFor(txn), txn.Group, func() (*objectpb.Effects, error) {
		return s.manifestEffects(ctx, txn, upload, manifest)
	})
}

func (s *Service) writeFragments(ctx context.Context, upload *fragmentpb.Upload, value io.Reader, patience time.Duration) (*objectpb.Manifest, error) {
	extend := func(ctx context.Context, mustExist bool) error {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		return s.changeUpload(ctx, upload, mustExist, uploadLife)
	}
	if err := extend(ctx, false); api.Code(err) == api.Code(api.ErrUnknown) { // only the record is in doubt
		return nil, s.errNoQuorum(upload.Group)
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
	return s.fragments.Write(ctx, upload, value, patience)
}

// changeUpload gives an upload's record a time to live, or with 0 deletes it.
func (s *Service) changeUpload(ctx context.Context, upload *fragmentpb.Upload, mustExist bool, life time.Duration) error {
	_, err := objects.Results(s.client.Retry(ctx, s.client.NewRequest(), upload.Group, func() (*objectpb.Effects, error) {
		run := objects.NewCopy(s.client.Reader(ctx))
		record, err := run.Get(upload.Group, uploadKey(upload))
		if err == nil && record.Version == 0 && (mustExist || life == 0) {
			err = errUploadExpired
		}
		change := &objectpb.Change{Key: []byte(uploadKey(upload)), Delete: life == 0, Expires: s.Monitor.Time.Latest().Add(life).UnixMilli()}
		err = cmp.Or(err, run.Change(upload.Group, change))
		return run.Effects(&objectpb.Reply{}, nil, nil), err
	}))
	return err
}

// manifestEffects runs a put, with a manifest for its value and the end of the upload.
func (s *Service) manifestEffects(ctx context.Context, txn *kithv1.TxnRequest, upload *fragmentpb.Upload, manifest *objectpb.Manifest) (*objectpb.Effects, error) {
	read, key := s.client.Reader(ctx), uploadKey(upload)
	record, err := read(txn.Group, key)
	if err != nil {
		return nil, err
	}
	if record.Version == 0 {
		return nil, errUploadExpired
	}
	effects, err := s.client.Evaluate(ctx, txn, read)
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
