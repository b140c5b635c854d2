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

// disk is a directory with one for each upload, which holds a file for each
// fragment. Plain files keep large values out of the store's memory and logs,
// and give their space back at once.
type disk string

const (
	uploadFile = "upload"
	tempPrefix = "new-"
)

var errMissing = api.Errorf(api.ErrNotFound, "it does not hold the fragment")

func hashOf(data []byte) []byte {
	hash := sha256.Sum256(data)
	return hash[:]
}

func (d disk) dir(id []byte) string { return filepath.Join(string(d), hex.EncodeToString(id)) }

func (d disk) path(id, hash []byte) string {
	return filepath.Join(d.dir(id), hex.EncodeToString(hash))
}

// open returns the uploads, and removes what a crash left half written.
func (d disk) open(log *slog.Logger) (uploads []*pb.Upload, err error) {
	entries, err := os.ReadDir(string(d))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		path, upload := filepath.Join(string(d), entry.Name()), &pb.Upload{}
		if strings.HasPrefix(entry.Name(), tempPrefix) {
			err = errors.Join(err, os.RemoveAll(path))
			continue
		}
		raw, readErr := os.ReadFile(filepath.Join(path, uploadFile))
		// A wrong name would have the fragments collected, so it has a checksum.
		if end := len(raw) - sha256.Size; end < 0 || !bytes.Equal(hashOf(raw[:end]), raw[end:]) ||
			proto.Unmarshal(raw[:end], upload) != nil || d.dir(upload.Id) != path {
			log.Warn("ignoring a damaged directory of fragments; it may be deleted", "dir", path, "err", readErr)
			continue
		}
		uploads = append(uploads, upload)
	}
	return uploads, err
}

func (d disk) create(upload *pb.Upload) error {
	raw, err := proto.Marshal(upload)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(d.dir(upload.Id), 0o700); err != nil {
		return err
	}
	return errors.Join(
		d.write(filepath.Join(d.dir(upload.Id), uploadFile), append(raw, hashOf(raw)...)),
		durable.SyncDir(string(d)), durable.SyncDir(filepath.Dir(string(d))))
}

func (d disk) put(id, data []byte) error { return d.write(d.path(id, hashOf(data)), data) }

// write makes a file appear whole and synced, or not at all.
func (d disk) write(path string, data []byte) error {
	f, err := os.CreateTemp(string(d), tempPrefix)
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
func (d disk) get(id, hash []byte) (data []byte, damaged bool, err error) {
	data, err = os.ReadFile(d.path(id, hash))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, false, errMissing
	case err != nil:
		return nil, false, err
	case !bytes.Equal(hashOf(data), hash):
		return nil, true, errors.Join(errMissing, d.drop(id, hash))
	}
	return data, false, nil
}

func (d disk) has(id, hash []byte) bool {
	info, err := os.Stat(d.path(id, hash))
	return err == nil && info.Mode().IsRegular()
}

func (d disk) hashes(id []byte) (hashes [][]byte, err error) {
	entries, err := os.ReadDir(d.dir(id))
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

func (d disk) drop(id, hash []byte) error { return os.Remove(d.path(id, hash)) }

// discard moves an upload's directory out of the way in one step, and returns
// where it is to be deleted.
func (d disk) discard(id []byte) (trash string, err error) {
	if trash, err = os.MkdirTemp(string(d), tempPrefix); errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil { // a disk too full for a directory still needs its space back
		return "", os.RemoveAll(d.dir(id))
	}
	if err = os.Rename(d.dir(id), filepath.Join(trash, "old")); errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return trash, err
}
