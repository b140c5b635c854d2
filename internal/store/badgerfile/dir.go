// Package badgerfile reads and writes Badger's files without opening the
// database, which changes them and gives up at the first bad byte.
package badgerfile

import (
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/dgraph-io/ristretto/v2/z"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Kind is the extension of a kind of numbered file.
type Kind string

// The kinds.
const (
	Table    Kind = ".sst"
	Log      Kind = ".mem" // of a memtable
	ValueLog Kind = ".vlog"
)

// Path returns the path of a file in dir.
func (k Kind) Path(dir string, id uint64) string {
	digits := 6
	if k == Log {
		digits = 5
	}
	return filepath.Join(dir, fmt.Sprintf("%0*d%s", digits, id, k))
}

// Listing has the numbers of a directory's files, in order.
type Listing map[Kind][]uint64

// List reads a directory.
func List(dir string) (Listing, error) {
	entries, err := os.ReadDir(dir)
	files := Listing{}
	for _, entry := range entries {
		ext := filepath.Ext(entry.Name())
		if id, err := strconv.ParseUint(strings.TrimSuffix(entry.Name(), ext), 10, 64); err == nil {
			files[Kind(ext)] = append(files[Kind(ext)], id)
		}
	}
	for _, ids := range files {
		slices.Sort(ids)
	}
	return files, err
}

// Last returns the highest number of a kind, or 0.
func (l Listing) Last(k Kind) uint64 {
	if len(l[k]) == 0 {
		return 0
	}
	return l[k][len(l[k])-1]
}

// Mapping is a file's bytes, read-only.
type Mapping struct {
	Data []byte
	file *os.File
}

// Map maps a file. Its errors never concern the contents.
func Map(path string) (*Mapping, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	m := &Mapping{file: file}
	info, err := file.Stat()
	if err == nil && info.Size() > 0 {
		m.Data, err = z.Mmap(file, false, info.Size())
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("mapping %s: %w", path, err), file.Close())
	}
	return m, nil
}

// Close makes Data invalid.
func (m *Mapping) Close() {
	// Nothing was written, so neither can fail in a way that matters.
	if len(m.Data) > 0 {
		_ = z.Munmap(m.Data)
	}
	_ = m.file.Close()
}
