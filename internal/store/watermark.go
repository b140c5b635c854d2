package store

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
)

// watermark is a file that holds the number of the last synced commit. Badger
// takes damage in its log for the end of the log, and silently drops the rest;
// the mark shows that. It needs no sync, since a stale mark is only too low.
type watermark struct {
	file *os.File
	// These are as found on opening. digest is that of the census at the commit.
	commit, boots, digest uint64
}

const watermarkBytes = 24 + crc32.Size

var errInUse = errors.New("another process is using it")

// openWatermark also locks the store. Badger's own lock comes too late: the
// tables are checked before it, and another process's compaction would look like damage.
func openWatermark(dir string) (*watermark, error) {
	file, err := os.OpenFile(filepath.Join(dir, "WATERMARK"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := lock(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	w := &watermark{file: file}
	var raw [watermarkBytes]byte
	if n, _ := file.ReadAt(raw[:], 0); n == len(raw) && binary.BigEndian.Uint32(raw[24:]) == checksum(nil, raw[:24]) {
		w.commit, w.boots = binary.BigEndian.Uint64(raw[:]), binary.BigEndian.Uint64(raw[8:])
		w.digest = binary.BigEndian.Uint64(raw[16:])
	}
	return w, nil
}

func (w *watermark) record(commit, boots, digest uint64) error {
	raw := binary.BigEndian.AppendUint64(make([]byte, 0, watermarkBytes), commit)
	raw = binary.BigEndian.AppendUint64(raw, boots)
	raw = binary.BigEndian.AppendUint64(raw, digest)
	_, err := w.file.WriteAt(binary.BigEndian.AppendUint32(raw, checksum(nil, raw)), 0)
	return err
}

func (w *watermark) close() error { return w.file.Close() }
