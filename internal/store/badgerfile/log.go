package badgerfile

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"iter"

	"github.com/dgraph-io/badger/v4/y"
)

// LogHeaderBytes is where the entries of either kind of log begin.
const LogHeaderBytes = 20

const (
	metaDeleted byte = 1 << 0
	metaPointer byte = 1 << 1
	metaInTxn   byte = 1 << 6
	metaEndsTxn byte = 1 << 7

	versionBytes = 8
	maxKeyBytes  = 1 << 16
	// So many zeros are the part of a log that has not been written yet.
	unusedBytes = 1 << 20
)

// Entry is one version of a key. Its slices point into the file.
type Entry struct {
	// stamped is the key followed by its version.
	stamped []byte
	meta    byte
	Value   []byte
}

// Key returns the key.
func (e Entry) Key() []byte { return y.ParseKey(e.stamped) }

// Version returns the number of the commit that wrote it.
func (e Entry) Version() uint64 { return y.ParseTs(e.stamped) }

// Deleted reports whether it is a tombstone.
func (e Entry) Deleted() bool { return e.meta&metaDeleted != 0 }

// Pointer returns where the value is, if that is in the value log.
func (e Entry) Pointer() (file uint64, offset int64, ok bool) {
	if e.meta&metaPointer == 0 || len(e.Value) != 12 {
		return 0, 0, false
	}
	return uint64(binary.NativeEndian.Uint32(e.Value)), int64(binary.NativeEndian.Uint32(e.Value[8:])), true
}

// ParseEntry returns the entry of a log at the start of raw and its size, or 0
// unless there is a sound one.
func ParseEntry(raw []byte) (Entry, int) {
	if len(raw) < 2 || raw[0]&^(metaDeleted|metaPointer|metaInTxn|metaEndsTxn) != 0 || raw[1] != 0 {
		return Entry{}, 0
	}
	at := 2
	var numbers [3]uint64
	for i := range numbers {
		number, n := binary.Uvarint(raw[at:])
		if n <= 0 || number > uint64(len(raw)) {
			return Entry{}, 0
		}
		numbers[i], at = number, at+n
	}
	key, value, expiry := numbers[0], numbers[1], numbers[2]
	if key <= versionBytes || key > maxKeyBytes || expiry != 0 || key+value+crc32.Size > uint64(len(raw)-at) {
		return Entry{}, 0
	}
	end := at + int(key+value)
	if binary.BigEndian.Uint32(raw[end:]) != crc32.Checksum(raw[:end], castagnoli) {
		return Entry{}, 0
	}
	return Entry{stamped: raw[at:][:key], meta: raw[0], Value: raw[at+int(key) : end]}, end + crc32.Size
}

type span struct{ start, end int }

// entries yields the sound entries of a log, also those after damage.
func entries(log []byte) iter.Seq2[Entry, span] {
	return func(yield func(Entry, span) bool) {
		for at := LogHeaderBytes; at < len(log); {
			e, size := ParseEntry(log[at:])
			if size > 0 {
				if !yield(e, span{at, at + size}) {
					return
				}
				at += size
				continue
			}
			zeros := leadingZeros(log[at:min(at+unusedBytes, len(log))])
			if zeros == unusedBytes {
				return
			}
			at += max(zeros-2, 1) // an entry may begin with two
		}
	}
}

func leadingZeros(raw []byte) int { return len(raw) - len(bytes.TrimLeft(raw, "\x00")) }

// UsedBytes returns where the last sound entry of a log ends.
func UsedBytes(log []byte) int64 {
	end := LogHeaderBytes
	for _, at := range entries(log) {
		end = at.end
	}
	return int64(end)
}

// Batch is a transaction, or a value that the collector has moved.
type Batch struct {
	Entries []Entry
	// Commit is 0 for a moved value.
	Commit uint64
	// AfterHole says that unreadable bytes come before it, or in it.
	AfterHole bool
}

// Batches yields what a memtable's log holds, without an unfinished transaction at its end.
func Batches(log []byte) iter.Seq[Batch] {
	return func(yield func(Batch) bool) {
		b, end := Batch{}, LogHeaderBytes
		for e, at := range entries(log) {
			b.AfterHole, end = b.AfterHole || at.start != end, at.end
			if e.meta&metaEndsTxn != 0 {
				b.Commit = e.Version()
			} else {
				b.Entries = append(b.Entries, e)
			}
			if e.meta&metaInTxn != 0 {
				continue
			}
			if !yield(b) {
				return
			}
			b = Batch{}
		}
	}
}
