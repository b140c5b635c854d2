package store

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"

	"example.com/kith/internal/store/badgerfile"
)

// Remains is what can be read in a store that may be damaged. Reading changes no file.
type Remains struct {
	// Unreadable has the keys, in order, whose newest value fails its checksum.
	Unreadable [][]byte
	// Gaps are where keys may be missing, or have an older value than they should.
	Gaps []Gap

	dir  string
	mark *watermark
	// keys has the newest version of each key that exists and is readable, in order.
	keys      []version
	files     []*badgerfile.Mapping
	valueLogs map[uint64][]byte
}

// Gap is a part of a store that cannot be read.
type Gap struct {
	Cause string
	// Its keys lie from From to To. Nil stands for no bound.
	From, To []byte
}

type version struct {
	key    []byte
	commit uint64
	entry  badgerfile.Entry
	// logged is set, in place of entry, for a write in the redo log.
	logged *Op
}

// IsStore reports whether dir has the files of a store.
func IsStore(dir string) bool {
	files, _ := badgerfile.List(dir)
	return len(files) > 0 || exists(filepath.Join(dir, watermarkFile))
}

// ReadRemains reads the store in dir, and keeps peers out of it until Close.
func ReadRemains(dir string) (*Remains, error) {
	if err := checkFormat(readFormatFile(dir)); err != nil {
		return nil, err
	}
	r := &Remains{dir: dir, mark: &watermark{}, valueLogs: map[uint64][]byte{}}
	file, err := os.Open(filepath.Join(dir, watermarkFile))
	if err == nil {
		r.mark, err = readWatermark(file)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err := r.read(); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Close releases the files.
func (r *Remains) Close() {
	for _, file := range r.files {
		file.Close()
	}
	_ = r.mark.close() // it was only read, or is missing
}

func (r *Remains) read() error {
	s, err := newFileCheck(r.dir, r.mark)
	if err != nil {
		return err
	}
	for _, id := range s.files[badgerfile.ValueLog] {
		if r.valueLogs[id], err = r.mapFile(badgerfile.ValueLog.Path(r.dir, id)); err != nil {
			return err
		}
	}
	if err := cmp.Or(r.readTables(s), r.readMemtables(s)); err != nil {
		return err
	}
	r.keepNewest()
	if err := r.readRedoLog(); err != nil {
		return err
	}
	r.keepNewest()
	r.keys = slices.DeleteFunc(r.keys, func(v version) bool {
		_, exists, err := r.valueOf(v)
		if err != nil {
			r.Unreadable = append(r.Unreadable, v.key)
		}
		return !exists
	})
	return nil
}

func (r *Remains) mapFile(path string) ([]byte, error) {
	file, err := badgerfile.Map(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	r.files = append(r.files, file)
	return file.Data, nil
}

func (r *Remains) add(entries []badgerfile.Entry) {
	for _, e := range entries {
		r.keys = append(r.keys, version{key: e.Key(), commit: e.Version(), entry: e})
	}
}

// readTables goes from the oldest copy of a version to the newest, which alone
// is sure to point to the right place in the value log.
func (r *Remains) readTables(s *fileCheck) error {
	ids := slices.Collect(maps.Keys(s.state.tables))
	if !s.isCheckpoint { // the manifest may have lost its end
		lastListed := slices.Max(append(ids, 0))
		later := slices.DeleteFunc(slices.Clone(s.files[badgerfile.Table]), func(id uint64) bool { return id <= lastListed })
		ids = append(ids, later...)
	}
	slices.SortFunc(ids, func(a, b uint64) int {
		return cmp.Or(cmp.Compare(s.state.tables[b], s.state.tables[a]), cmp.Compare(a, b))
	})
	for _, id := range ids {
		path := badgerfile.Table.Path(r.dir, id)
		raw, err := r.mapFile(path)
		if err != nil {
			return err
		}
		r.readTable(filepath.Base(path), raw)
	}
	return nil
}

func (r *Remains) readTable(name string, raw []byte) {
	gap, inGap := Gap{Cause: name + " is damaged"}, false
	if len(raw) == 0 {
		gap.Cause = name + " is missing or empty"
	}
	err := guarded(func() error {
		for entries := range badgerfile.Blocks(raw) {
			if len(entries) == 0 {
				inGap = true
				continue
			}
			if inGap {
				r.Gaps = append(r.Gaps, Gap{gap.Cause, gap.From, entries[0].Key()})
			}
			gap.From, inGap = entries[len(entries)-1].Key(), false
			r.add(entries)
		}
		return nil
	})
	if inGap || err != nil {
		r.Gaps = append(r.Gaps, gap)
	}
}

func (r *Remains) readMemtables(s *fileCheck) error {
	var newest uint64
	for _, v := range r.keys {
		newest = max(newest, v.commit)
	}
	var logs memtables
	err := guarded(func() error { return s.readLogs(&logs, newest) })
	r.files = append(r.files, logs.files...)
	if err != nil && !errors.Is(err, ErrDamaged) {
		return err
	}
	r.add(logs.entries)
	for _, name := range logs.holes {
		r.Gaps = append(r.Gaps, Gap{Cause: name + " is damaged"})
	}
	// A damaged block may be where the newest commit was.
	if len(r.Gaps) == 0 && (err != nil || slices.Max(append(logs.commits, newest)) < s.state.commit) {
		r.Gaps = append(r.Gaps, Gap{Cause: "the last commits are missing"})
	}
	return nil
}

// readRedoLog also takes the records that come after a damaged one.
func (r *Remains) readRedoLog() error {
	var records []logRecord
	for i := range 2 {
		raw, err := readIfExists(redoPath(r.dir, i))
		if err != nil {
			return err
		}
		records = append(records, allRecords(raw)...)
	}
	slices.SortFunc(records, func(a, b logRecord) int { return cmp.Compare(a.number, b.number) })
	last, known := r.lastFlushed()
	if !known {
		last = startOfLastRun(records, r.mark.logged)
	}
	missing := uint64(0)
	for _, record := range records {
		if record.number <= last {
			continue
		}
		missing, last = missing+record.number-last-1, record.number
		for _, op := range record.ops {
			r.keys = append(r.keys, version{key: op.Key, commit: math.MaxUint64, logged: &op})
		}
	}
	missing += max(r.mark.logged, last) - last
	if missing > 0 {
		r.Gaps = append(r.Gaps, Gap{Cause: fmt.Sprintf("the redo log has lost %d of the last writes", missing)})
	}
	return nil
}

// lastFlushed returns the last record of the redo log that Badger has. That is not
// known if damage may have hit flushedKey.
func (r *Remains) lastFlushed() (record uint64, known bool) {
	if slices.ContainsFunc(r.Gaps, func(g Gap) bool { return g.Overlaps(flushedKey, append(slices.Clip(flushedKey), 0)) }) {
		return 0, false
	}
	raw, _, err := r.Get(flushedKey)
	if len(raw) == 8 {
		record = binary.BigEndian.Uint64(raw)
	}
	return record, err == nil
}

// startOfLastRun returns the number before the records that lead without a break
// to the last. It does no harm to replay those that Badger has.
func startOfLastRun(records []logRecord, synced uint64) uint64 {
	if len(records) == 0 || records[len(records)-1].number < synced {
		return synced
	}
	i := len(records) - 1
	for i > 0 && records[i-1].number+1 == records[i].number {
		i--
	}
	return records[i].number - 1
}

// keepNewest sorts the keys. Of two copies of a version, the later counts.
func (r *Remains) keepNewest() {
	slices.Reverse(r.keys)
	slices.SortStableFunc(r.keys, func(a, b version) int { return cmp.Or(bytes.Compare(a.key, b.key), cmp.Compare(b.commit, a.commit)) })
	r.keys = slices.CompactFunc(r.keys, func(a, b version) bool { return bytes.Equal(a.key, b.key) })
}

func (r *Remains) valueOf(v version) (value []byte, exists bool, err error) {
	if v.logged != nil {
		return v.logged.Value, !v.logged.Delete, nil
	}
	if v.entry.Deleted() || bytes.Equal(v.key, decoyKey) {
		return nil, false, nil
	}
	err = guarded(func() (err error) {
		sealed := v.entry.Value
		if id, offset, ok := v.entry.Pointer(); ok {
			log := r.valueLogs[id]
			stored, _ := badgerfile.ParseEntry(log[min(offset, int64(len(log))):])
			sealed = stored.Value
		}
		value, exists, err = unsealBytes(v.key, bytes.Clone(sealed))
		return err
	})
	return value, exists, err
}

func (r *Remains) seek(key []byte) (int, bool) {
	return slices.BinarySearchFunc(r.keys, key, func(v version, key []byte) int { return bytes.Compare(v.key, key) })
}

// Get is like Store.Get. An unreadable key is absent.
func (r *Remains) Get(key []byte) (value []byte, found bool, err error) {
	if i, found := r.seek(key); found {
		return r.valueOf(r.keys[i])
	}
	return nil, false, nil
}

// Scan is like Store.Scan, but visit may use r.
func (r *Remains) Scan(prefix, from []byte, visit func(key, value []byte) bool) error {
	if bytes.Compare(from, prefix) < 0 {
		from = prefix
	}
	for i, _ := r.seek(from); i < len(r.keys) && bytes.HasPrefix(r.keys[i].key, prefix); i++ {
		value, _, err := r.valueOf(r.keys[i])
		if err != nil || !visit(bytes.Clone(r.keys[i].key), value) {
			return err
		}
	}
	return nil
}

// Overlaps reports whether the gap may have held a key in [start, end).
func (g Gap) Overlaps(start, end []byte) bool {
	return bytes.Compare(g.From, end) < 0 && (g.To == nil || bytes.Compare(g.To, start) >= 0)
}
