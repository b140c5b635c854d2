package fragments

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/durable"
	pb "example.com/kith/replication/fragments/fragmentpb"
)

// shelf is a directory with one for each upload, which holds a file for each
// fragment. Plain files keep large values out of the store's memory and logs,
// and give their space back at once.
type shelf string

const (
	uploadFile = "upload"
	tempPrefix = "new-"
)

var errMissing = api.Errorf(api.ErrNotFound, "it does not hold the fragment")

func hashOf(data []byte) []byte {
	hash := sha256.Sum256(data)
	return hash[:]
}

func (s shelf) dir(id []byte) string { return filepath.Join(string(s), hex.EncodeToString(id)) }

func (s shelf) path(id, hash []byte) string {
	return filepath.Join(s.dir(id), hex.EncodeToString(hash))
}

// open returns the uploads, and removes what a crash left half written.
func (s shelf) open(log *slog.Logger) (uploads []*pb.Upload, err error) {
	entries, err := os.ReadDir(string(s))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		path, upload := filepath.Join(string(s), entry.Name()), &pb.Upload{}
		if strings.HasPrefix(entry.Name(), tempPrefix) {
			err = errors.Join(err, os.RemoveAll(path))
			continue
		}
		raw, readErr := os.ReadFile(filepath.Join(path, uploadFile))
		// A wrong name would have the fragments collected, so it has a checksum.
		if end := len(raw) - sha256.Size; end < 0 || !bytes.Equal(hashOf(raw[:end]), raw[end:]) ||
			proto.Unmarshal(raw[:end], upload) != nil || s.dir(upload.Id) != path {
			log.Warn("ignoring a damaged directory of fragments; it may be deleted", "dir", path, "err", readErr)
			continue
		}
		uploads = append(uploads, upload)
	}
	return uploads, err
}

func (s shelf) create(upload *pb.Upload) error {
	raw, err := proto.Marshal(upload)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(s.dir(upload.Id), 0o700); err != nil {
		return err
	}
	return errors.Join(
		s.write(filepath.Join(s.dir(upload.Id), uploadFile), append(raw, hashOf(raw)...)),
		durable.SyncDir(string(s)), durable.SyncDir(filepath.Dir(string(s))))
}

func (s shelf) put(id, data []byte) error { return s.write(s.path(id, hashOf(data)), data) }

// write makes a file appear whole and synced, or not at all.
func (s shelf) write(path string, data []byte) error {
	f, err := os.CreateTemp(string(s), tempPrefix)
	if err != nil {
		return err
	}
	if _, err = f.Write(data); err == nil {
		err = durable.Commit(f, path)
	}
	if err != nil {
		_, _ = f.Close(), os.Remove(f.Name()) // or else at the next start
	}
	return err
}

// get returns a fragment that matches its hash, and removes one that does not.
func (s shelf) get(id, hash []byte) (data []byte, damaged bool, err error) {
	data, err = os.ReadFile(s.path(id, hash))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, false, errMissing
	case err != nil:
		return nil, false, err
	case !bytes.Equal(hashOf(data), hash):
		return nil, true, errors.Join(errMissing, s.drop(id, hash))
	}
	return data, false, nil
}

func (s shelf) has(id, hash []byte) bool {
	info, err := os.Stat(s.path(id, hash))
	return err == nil && info.Mode().IsRegular()
}

func (s shelf) hashes(id []byte) (hashes [][]byte, err error) {
	entries, err := os.ReadDir(s.dir(id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if hash, err := hex.DecodeString(entry.Name()); err == nil && len(hash) == sha256.Size {
			hashes = append(hashes, hash)
		}
	}
	return hashes, err
}

func (s shelf) drop(id, hash []byte) error { return os.Remove(s.path(id, hash)) }

// discard moves an upload's directory out of the way in one step, and returns
// where it is to be deleted.
func (s shelf) discard(id []byte) (trash string, err error) {
	if trash, err = os.MkdirTemp(string(s), tempPrefix); errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil { // a disk too full for a directory still needs its space back
		return "", os.RemoveAll(s.dir(id))
	}
	if err = os.Rename(s.dir(id), filepath.Join(trash, "old")); errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return trash, err
}
