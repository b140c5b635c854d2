package badgerfile

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"iter"
	"slices"

	"github.com/dgraph-io/badger/v4/options"
	"github.com/dgraph-io/badger/v4/table"
	"github.com/dgraph-io/badger/v4/y"
	"github.com/dgraph-io/ristretto/v2/z"
)

func (m *Mapping) table() (*table.Table, error) {
	return table.OpenTable(&z.MmapFile{Data: m.Data, Fd: m.file}, table.Options{ChkMode: options.NoVerification})
}

// EachKey visits the keys that exist in some tables together, with the commit
// that last wrote each. It may panic on damage.
func EachKey(dir string, tables Levels, visit func(key []byte, commit uint64)) error {
	var iterators []y.Iterator
	for id := range tables {
		file, err := Map(Table.Path(dir, id))
		if err != nil {
			return err
		}
		defer file.Close()
		opened, err := file.table()
		if err != nil {
			return err
		}
		iterators = append(iterators, opened.NewIterator(table.NOCACHE))
	}
	if len(iterators) == 0 {
		return nil
	}
	merged := table.NewMergeIterator(iterators, false)
	var last []byte
	for merged.Rewind(); merged.Valid(); merged.Next() {
		if e := (Entry{stamped: merged.Key(), meta: merged.Value().Meta}); !bytes.Equal(e.Key(), last) {
			last = append(last[:0], e.Key()...)
			if !e.Deleted() {
				visit(last, e.Version())
			}
		}
	}
	return merged.Close()
}

// Verify checks a mapped table, and returns its newest commit. It may panic on damage.
func (m *Mapping) Verify() (newest uint64, err error) {
	opened, err := m.table()
	if err != nil {
		return 0, err
	}
	return opened.MaxVersion(), opened.VerifyChecksum()
}

// BuildTable returns a table with the entries, which it reorders. Of two with
// one key and version, the later counts.
func BuildTable(entries []Entry) []byte {
	slices.Reverse(entries)
	slices.SortStableFunc(entries, func(a, b Entry) int { return y.CompareKeys(a.stamped, b.stamped) })
	builder := table.NewTableBuilder(table.Options{BlockSize: 4 << 10, BloomFalsePositive: 0.01, TableSize: 1 << 20})
	defer builder.Close()
	for _, e := range slices.CompactFunc(entries, func(a, b Entry) bool { return bytes.Equal(a.stamped, b.stamped) }) {
		builder.Add(e.stamped, y.ValueStruct{Meta: e.meta, Value: e.Value}, 0)
	}
	return builder.Finish()
}

// Blocks yields the entries of each sound block of a table, and nil for each
// stretch that is unreadable. It needs no index: it goes by the blocks' checksums.
func Blocks(raw []byte) iter.Seq[[]Entry] {
	return func(yield func([]Entry) bool) {
		// A block begins at the end of the last sound one, or of a damaged one after that.
		starts := []int{0}
		for at, sum := range checksums(raw) {
			if at.start < starts[len(starts)-1] {
				continue
			}
			matches := func(end int) int {
				return slices.IndexFunc(starts, func(start int) bool { return start < end && crc32.Checksum(raw[start:end], castagnoli) == sum })
			}
			if at.end == len(raw) { // the index, whose length follows it
				if matches(at.start-4) != 0 {
					yield(nil)
				}
				return
			}
			i := matches(at.start)
			if i < 0 {
				starts = append(starts, at.end)
				continue
			}
			if i > 0 && !yield(nil) || !yield(parseBlock(raw[starts[i]:at.start])) {
				return
			}
			starts = []int{at.end}
		}
		yield(nil)
	}
}

// checksums yields whatever looks like the end of a block: a checksum as field 2
// of a protobuf message, and that message's length.
func checksums(raw []byte) iter.Seq2[span, uint32] {
	return func(yield func(span, uint32) bool) {
		for at, b := range raw {
			if b != 0x10 {
				continue
			}
			sum, n := binary.Uvarint(raw[at+1:])
			end := at + 1 + n + 4
			if n > 0 && end <= len(raw) && binary.BigEndian.Uint32(raw[end-4:]) == uint32(n+1) && !yield(span{at, end}, uint32(sum)) {
				return
			}
		}
	}
}

// parseBlock trusts the block, whose checksum holds. Its entries are followed by
// their offsets and their number, and each key may begin like the first.
func parseBlock(block []byte) []Entry {
	entries := make([]Entry, binary.BigEndian.Uint32(block[len(block)-4:]))
	end := len(block) - 4 - 4*len(entries)
	offsets := block[end:]
	first := block[4:]
	for i := range slices.Backward(entries) {
		start := int(binary.NativeEndian.Uint32(offsets[4*i:]))
		raw := block[start:end]
		shared, own := int(binary.NativeEndian.Uint16(raw)), int(binary.NativeEndian.Uint16(raw[2:]))
		var value y.ValueStruct
		value.Decode(raw[4+own:])
		entries[i], end = Entry{stamped: slices.Concat(first[:shared], raw[4:4+own]), meta: value.Meta, Value: value.Value}, start
	}
	return entries
}
