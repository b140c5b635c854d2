package fragments

import (
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"slices"
	"strings"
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

func objectKey(upload *pb.Upload) string {
	if upload.Internal {
		return objects.SpacePrefix + upload.Name
	}
	return objects.UserPrefix + upload.Name
}

// UploadOf names the upload with an id, for the object under a key of a group.
func UploadOf(id []byte, group, key string) *pb.Upload {
	return &pb.Upload{Id: id, Group: group, Name: objects.NameOfKey([]byte(key)), Internal: strings.HasPrefix(key, objects.SpacePrefix)}
}

// NewUpload names a value that is about to be written under a key.
func NewUpload(group, key string) *pb.Upload {
	id := make([]byte, IDBytes)
	_, _ = rand.Read(id) // it cannot fail
	return UploadOf(id, group, key)
}

// ErrUploadExpired means that an upload's record is gone, and so perhaps its fragments.
var ErrUploadExpired = api.Errorf(api.ErrUnavailable, "the group was out of reach for so long that it gave up on the value; put it again")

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
	staged, err := u.Stage(ctx, txn.Group, objects.UserPrefix+step.Name, value, idle)
	if err != nil {
		return nil, err
	}
	defer staged.Close()
	// The hashes stand in for the value, so that a repeat is known as one.
	step.GetPut().Value = slices.Concat(staged.Manifest.Hashes...)
	ctx, cancel := context.WithTimeout(ctx, idle)
	defer cancel()
	return u.Client.Retry(ctx, u.Client.RequestFor(txn), txn.Group, func() (*objectpb.Effects, error) {
		return u.manifestEffects(ctx, txn, staged.upload, staged.Manifest)
	})
}

// Staged is a value whose fragments are in place. They are collected after Close,
// unless a transaction has stored the manifest and deleted the upload's record.
type Staged struct {
	Manifest *objectpb.Manifest
	upload   *pb.Upload
	uploader *Uploader
	renewer  *run.Group
}

// RecordKey is the key of the upload's record, in the group of the value.
func (s *Staged) RecordKey() string { return uploadKey(s.upload) }

// Close ends the upload.
func (s *Staged) Close() {
	_ = s.renewer.Close() // it never fails
	u := s.uploader
	u.Client.Cluster.Background(func(ctx context.Context) { _ = u.changeUpload(ctx, s.upload, false, 0) }) // or it expires
}

// Stage writes the fragments of the value for a key. It gives up after idle without progress.
func (u *Uploader) Stage(ctx context.Context, group, key string, value io.Reader, idle time.Duration) (_ *Staged, err error) {
	renewer, renewing := run.NewGroup()
	s := &Staged{upload: NewUpload(group, key), uploader: u, renewer: renewer}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	extend := func(ctx context.Context, mustExist bool) error {
		ctx, cancel := context.WithTimeout(ctx, idle)
		defer cancel()
		return u.changeUpload(ctx, s.upload, mustExist, uploadLife)
	}
	if err := extend(ctx, false); api.Code(err) == api.Code(api.ErrUnknown) { // only the record is in doubt
		return nil, u.Liveness.ErrNoQuorum(group)
	} else if err != nil {
		return nil, err
	}
	renewer.Go(func() {
		for run.Sleep(renewing, renewUpload) {
			_ = extend(renewing, true) // the commit finds out if the record has expired
		}
	})
	if s.Manifest, err = u.Fragments.Write(ctx, s.upload, value, idle); err != nil {
		return nil, err
	}
	return s, nil
}

// changeUpload gives an upload's record a time to live, or with 0 deletes it.
func (u *Uploader) changeUpload(ctx context.Context, upload *pb.Upload, mustExist bool, life time.Duration) error {
	_, err := objects.Results(u.Client.Retry(ctx, u.Client.NewRequest(), upload.Group, func() (*objectpb.Effects, error) {
		run := objects.NewCopy(u.Client.Reader(ctx))
		record, err := run.Get(upload.Group, uploadKey(upload))
		if err == nil && record.Version == 0 && (mustExist || life == 0) {
			err = ErrUploadExpired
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
		return nil, ErrUploadExpired
	}
	effects, err := u.Client.Evaluate(ctx, txn, read)
	for _, part := range effects.GetParts() {
		if part.Group != txn.Group { // that of a guarding lock
			continue
		}
		for _, change := range part.Changes {
			if string(change.Key) == objectKey(upload) {
				change.Value, change.Manifest = nil, manifest
			}
		}
		part.Expects = append(part.Expects, &objectpb.Expectation{Key: []byte(key), Version: record.Version})
		part.Changes = append(part.Changes, &objectpb.Change{Key: []byte(key), Delete: true})
	}
	return effects, err
}
