package replication

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"sync/atomic"
	"time"

	"example.com/kith/api"
	"example.com/kith/replication/fragments"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
)

// maxInline is the largest staged value that travels in the transaction itself.
const maxInline = 256 << 10

// Staged is a value of any size that is ready for Tx.PutStaged. It must be closed.
type Staged struct {
	key     Key
	inline  []byte
	large   *fragments.Staged
	expired atomic.Bool
}

// Stage reads a value for a Key in a space, in bounded memory. The caller bounds
// its size. It gives up after idle without progress.
func (s *Service) Stage(ctx context.Context, k Key, value io.Reader, idle time.Duration) (*Staged, error) {
	group, key, err := k.storedObject()
	if err != nil {
		return nil, err
	}
	head, err := io.ReadAll(io.LimitReader(value, maxInline+1))
	if err != nil {
		return nil, err
	}
	if len(head) <= maxInline {
		return &Staged{key: k, inline: head}, nil
	}
	large, err := s.uploader.Stage(ctx, group, key, io.MultiReader(bytes.NewReader(head), value), idle)
	if err != nil {
		return nil, err
	}
	return &Staged{key: k, large: large}, nil
}

// Size returns that of the value.
func (s *Staged) Size() uint64 {
	if s.large != nil {
		return s.large.Manifest.Size
	}
	return uint64(len(s.inline))
}

// Expired reports whether the latest PutStaged found that the group had given up on the
// value, after minutes without contact. It must then be staged again.
func (s *Staged) Expired() bool { return s.expired.Load() }

// Close drops the value, unless a transaction has stored it.
func (s *Staged) Close() {
	if s.large != nil {
		s.large.Close()
	}
}

// PutStaged is Put for a staged value, which only one transaction may store. Only Stream can read it.
func (tx *Tx) PutStaged(s *Staged, ttl time.Duration) {
	if s.large == nil {
		tx.Put(s.key, s.inline, ttl)
		return
	}
	change := &objectpb.Change{Manifest: s.large.Manifest, Expires: objects.ExpiresAfter(tx.now, min(ttl, objects.MaxTTL))}
	group := tx.change(s.key, change)
	tx.puts = append(tx.puts, &objectpb.Blank{Result: uint32(len(tx.puts)), Group: group, Key: change.Key})
	record, err := tx.copy.Get(group, s.large.RecordKey())
	s.expired.Store(err == nil && record.Version == 0)
	if s.Expired() {
		err = fragments.ErrUploadExpired
	}
	tx.err = cmp.Or(tx.err, err, tx.copy.Change(group, &objectpb.Change{Key: []byte(s.large.RecordKey()), Delete: true}))
}

// Stream passes an object's value to emit in parts of up to 4 MiB. It fails with
// api.ErrNotFound if there is none, and gives up after idle without progress.
func (s *Service) Stream(ctx context.Context, k Key, idle time.Duration, emit func([]byte) error) error {
	group, key, err := k.storedObject()
	if err != nil {
		return err
	}
	reading, cancel := context.WithTimeout(ctx, idle)
	defer cancel()
	entry, err := s.Client.Reader(reading)(group, key)
	switch {
	case err != nil:
		return err
	case entry.Version == 0:
		return api.Errorf(api.ErrNotFound, "it is not stored")
	case entry.Manifest == nil:
		return emit(entry.Value)
	}
	return s.uploader.Fragments.Read(ctx, fragments.UploadOf(entry.Manifest.Upload, group, key), entry.Manifest.Hashes, idle, emit)
}
