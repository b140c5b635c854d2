package store

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
)

// watermark is a file that holds the number of the last synced commit, and
// that of the last record. Damage at the end of a log looks like a torn tail;
// the mark tells them apart. It needs no sync, since a stale mark is only too low.
type watermark struct {
	file *os.File
	// These are as found on opening. digest is that of the key index at the commit.
	commit, boots, digest uint64
	// logged is the number of the last synced record of the redo log.
	logged uint64
}

const (
	watermarkFile = "WATERMARK"
	loggedOffset  = 24 + crc32.Size
)

var errInUse = errors.New("another process is using it")

// openWatermark also locks the store. Badger's own lock comes too late: the
// tables are checked before it, and another process's compaction would look like damage.
func openWatermark(dir string) (*watermark, error) {
	file, err := os.OpenFile(filepath.Join(dir, watermarkFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	return readWatermark(file)
}

func readWatermark(file *os.File) (*watermark, error) {
	if err := lock(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	w := &watermark{file: file}
	w.read(0, &w.commit, &w.boots, &w.digest)
	w.read(loggedOffset, &w.logged)
	return w, nil
}

// read leaves the numbers as they are unless their checksum holds.
func (w *watermark) read(offset int64, numbers ...*uint64) {
	end := 8 * len(numbers)
	raw := make([]byte, end+crc32.Size)
	if n, _ := w.file.ReadAt(raw, offset); n == len(raw) && binary.BigEndian.Uint32(raw[end:]) == checksum(nil, raw[:end]) {
		for i, number := range numbers {
			*number = binary.BigEndian.Uint64(raw[8*i:])
		}
	}
}

func (w *watermark) write(offset int64, numbers ...uint64) error {
	raw := make([]byte, 0, loggedOffset)
	for _, number := range numbers {
		raw = binary.BigEndian.AppendUint64(raw, number)
	}
	_, err := w.file.WriteAt(binary.BigEndian.AppendUint32(raw, checksum(nil, raw)), offset)
	return err
}

func (w *watermark) record(commit, boots, digest uint64) error {
	return w.write(0, commit, boots, digest)
}

func (w *watermark) recordLogged(record uint64) error { return w.write(loggedOffset, record) }

func (w *watermark) close() error { return w.file.Close() }
