package store

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"

	"example.com/kith/internal/durable"
	"example.com/kith/internal/store/badgerfile"
)

const checkpointFile = "CHECKPOINT"

// checkpoint names a state of Badger's files that Kith itself has synced, and
// keeps Badger from deleting. A start after a crash goes back to it and replays
// the redo log, so nothing rests on what Badger has written or synced since.
//
// A store that was closed has none: there, Badger's manifest is the truth.
type checkpoint struct {
	boots uint64
	// commit is the last that it holds, and digest that of the key index there.
	commit, digest uint64
	// lastLog is the memtable's log that holds that commit, or 0 if a table does.
	lastLog, lastValueLog uint64
	tables                badgerfile.Levels
}

func (c *checkpoint) numbers() []*uint64 {
	return []*uint64{&c.boots, &c.commit, &c.digest, &c.lastLog, &c.lastValueLog}
}

// write stores the numbers, a manifest of the tables, and a checksum.
func (c *checkpoint) write(dir string) error {
	var raw []byte
	for _, number := range c.numbers() {
		raw = binary.BigEndian.AppendUint64(raw, *number)
	}
	raw = append(raw, c.tables.Manifest()...)
	return durable.WriteFile(filepath.Join(dir, checkpointFile), binary.BigEndian.AppendUint32(raw, checksum(nil, raw)))
}

// readCheckpoint returns nil if there is none, if it is garbled, or if a release
// that keeps none has opened the store since.
func readCheckpoint(dir string, mark *watermark) (*checkpoint, error) {
	raw, err := readIfExists(filepath.Join(dir, checkpointFile))
	c, end := &checkpoint{}, len(raw)-crc32.Size
	if err != nil || end < 8*len(c.numbers()) || binary.BigEndian.Uint32(raw[end:]) != checksum(nil, raw[:end]) {
		return nil, err
	}
	raw = raw[:end]
	for _, number := range c.numbers() {
		*number, raw = binary.BigEndian.Uint64(raw), raw[8:]
	}
	c.tables, _ = badgerfile.ParseManifest(raw)
	if c.boots < mark.boots {
		return nil, nil
	}
	return c, nil
}

func readIfExists(path string) ([]byte, error) {
	raw, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return raw, err
}
