package store

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"example.com/kith/internal/durable"
)

// redoLog makes writes durable before Badger has them: its sync is all that an
// acknowledgement rests on. Its two files take turns, and are overwritten in
// place: one is written while the other's records move to Badger.
//
// A record is a checksum (4 bytes), the length of the ops (4), its number (8),
// and the ops. Each op is the length of its key as a varint, the key, the length
// of its value plus one (0 for a deletion), and the value.
type redoLog struct {
	files   [2]*os.File
	sizes   [2]int64
	current int
	offset  int64
	last    uint64 // the number of the last record
}

const (
	recordHeaderBytes = 16
	// Files grow in steps, since a sync is slow when it has to record a new size.
	logStepBytes = 256 << 10
)

func redoPath(dir string, i int) string { return filepath.Join(dir, fmt.Sprint("REDO", i)) }

// open may create the files, whose names the next checkpoint syncs.
func (l *redoLog) open(dir string) (err error) {
	for i := range l.files {
		if l.files[i], err = os.OpenFile(redoPath(dir, i), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// append syncs the batches as one record, and returns the ops as they lie in it.
func (l *redoLog) append(batches [][]Op, bytes int) ([]Op, error) {
	record := make([]byte, recordHeaderBytes, recordHeaderBytes+bytes)
	for _, ops := range batches {
		for _, op := range ops {
			record = append(binary.AppendUvarint(record, uint64(len(op.Key))), op.Key...)
			if op.Delete {
				record = append(record, 0)
			} else {
				record = append(binary.AppendUvarint(record, uint64(len(op.Value)+1)), op.Value...)
			}
		}
	}
	binary.BigEndian.PutUint32(record[4:], uint32(len(record)-recordHeaderBytes))
	binary.BigEndian.PutUint64(record[8:], l.last+1)
	binary.BigEndian.PutUint32(record, checksum(nil, record[4:]))

	file, end := l.files[l.current], l.offset+int64(len(record))
	if size := &l.sizes[l.current]; end > *size {
		grown := (end/logStepBytes + 1) * logStepBytes
		if _, err := file.WriteAt(make([]byte, grown-end), end); err != nil {
			return nil, err
		}
		*size = grown
	}
	if _, err := file.WriteAt(record, l.offset); err != nil {
		return nil, err
	}
	if err := durable.SyncData(file); err != nil {
		return nil, err
	}
	l.offset, l.last = end, l.last+1
	ops, _ := decodeOps(record[recordHeaderBytes:])
	return ops, nil
}

// shrink empties a file that a large write has stretched, once Badger has its records.
func (l *redoLog) shrink(i int) {
	if l.sizes[i] > 2*maxLogBytes && l.files[i].Truncate(0) == nil {
		l.sizes[i] = 0
	}
}

// turn goes on in the other file, whose records a checkpoint must hold.
func (l *redoLog) turn() { l.current, l.offset = 1-l.current, 0 }

type logRecord struct {
	number uint64
	ops    []Op
}

// replay returns the ops of the records after the one numbered flushed. It fails
// unless they are all there, and reach the one numbered synced.
func (l *redoLog) replay(flushed, synced uint64) (ops []Op, err error) {
	var records []logRecord
	for i, file := range l.files {
		raw, err := io.ReadAll(file)
		if err != nil {
			return nil, err
		}
		l.sizes[i], records = int64(len(raw)), append(records, leadingRecords(raw)...)
	}
	slices.SortFunc(records, func(a, b logRecord) int { return cmp.Compare(a.number, b.number) })
	l.last = flushed
	for _, r := range records {
		synced = max(synced, r.number)
		if r.number == l.last+1 {
			l.last, ops = r.number, append(ops, r.ops...)
		}
	}
	if l.last < synced {
		return nil, fmt.Errorf("%w: its last %d writes are missing", ErrDamaged, synced-l.last)
	}
	return ops, nil
}

// leadingRecords stops at a torn record, and at those of the file's earlier turns.
func leadingRecords(raw []byte) (records []logRecord) {
	for {
		r, size := parseRecord(raw)
		if size == 0 || len(records) > 0 && r.number != records[len(records)-1].number+1 {
			return records
		}
		records, raw = append(records, r), raw[size:]
	}
}

// allRecords goes on after damage.
func allRecords(raw []byte) (records []logRecord) {
	for len(raw) >= recordHeaderBytes {
		size := 0
		if number := binary.BigEndian.Uint64(raw[8:]); number > 0 && number < 1<<40 { // which spares most checksums
			var r logRecord
			r, size = parseRecord(raw)
			if size > 0 {
				records = append(records, r)
			}
		}
		raw = raw[max(size, 1):]
	}
	return records
}

// parseRecord returns the record at the start of raw and its size, or 0 unless there is a sound one.
func parseRecord(raw []byte) (logRecord, int) {
	if len(raw) < recordHeaderBytes {
		return logRecord{}, 0
	}
	end := recordHeaderBytes + int64(binary.BigEndian.Uint32(raw[4:]))
	if end > int64(len(raw)) || binary.BigEndian.Uint32(raw) != checksum(nil, raw[4:end]) {
		return logRecord{}, 0
	}
	ops, ok := decodeOps(raw[recordHeaderBytes:end])
	if !ok {
		return logRecord{}, 0
	}
	return logRecord{binary.BigEndian.Uint64(raw[8:]), ops}, int(end)
}

func decodeOps(raw []byte) (ops []Op, ok bool) {
	for len(raw) > 0 {
		keyBytes, n := binary.Uvarint(raw)
		if n <= 0 || keyBytes > uint64(len(raw)-n) {
			return nil, false
		}
		op := Op{Key: raw[n:][:keyBytes]}
		raw = raw[n:][keyBytes:]
		valueBytes, n := binary.Uvarint(raw)
		op.Delete = valueBytes == 0
		if !op.Delete {
			valueBytes--
		}
		if n <= 0 || valueBytes > uint64(len(raw)-n) {
			return nil, false
		}
		op.Value, raw = raw[n:][:valueBytes], raw[n:][valueBytes:]
		ops = append(ops, op)
	}
	return ops, true
}

func (l *redoLog) close() (err error) {
	for _, file := range l.files {
		if file != nil {
			err = errors.Join(err, file.Close())
		}
	}
	return err
}
