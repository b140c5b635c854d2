package store

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"github.com/dgraph-io/badger/v4"
	"golang.org/x/sync/errgroup"

	"example.com/kith/internal/durable"
	"example.com/kith/internal/store/badgerfile"
)

// fileCheck is what a look at a store's files, which changes none, has found to
// count. Only its checks and those of the data say that a store is damaged:
// Badger's errors do not tell damage from a limit of the machine.
type fileCheck struct {
	dir   string
	files badgerfile.Listing
	// state is the checkpoint, or stands in for one.
	state        checkpoint
	isCheckpoint bool
	tornManifest bool
}

func newFileCheck(dir string, mark *watermark) (*fileCheck, error) {
	files, err := badgerfile.List(dir)
	if err != nil {
		return nil, err
	}
	saved, err := readCheckpoint(dir, mark)
	if err != nil {
		return nil, err
	}
	s := &fileCheck{dir: dir, files: files}
	// Badger may have compacted between its opening and the first pin.
	if saved != nil && (saved.lastLog > 0 || !s.lacksAny(saved.tables)) {
		s.state, s.isCheckpoint = *saved, true
		return s, nil
	}
	manifest, err := readIfExists(filepath.Join(dir, badger.ManifestFilename))
	tables, whole := badgerfile.ParseManifest(manifest)
	s.tornManifest = !whole
	s.state = checkpoint{
		boots: mark.boots, commit: mark.commit, digest: mark.digest, tables: tables,
		lastLog: files.Last(badgerfile.Log), lastValueLog: files.Last(badgerfile.ValueLog),
	}
	return s, err
}

func (s *fileCheck) isEmpty(kind badgerfile.Kind, id uint64) bool {
	info, err := os.Stat(kind.Path(s.dir, id))
	return errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 // Badger empties a file before it removes it
}

func (s *fileCheck) lacksAny(tables badgerfile.Levels) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(tables)), func(id uint64) bool { return s.isEmpty(badgerfile.Table, id) })
}

// logs returns the memtables' logs that count. Badger turns them into tables in
// order, so one that a checkpoint lacks is in its tables, with all before it.
func (s *fileCheck) logs() (ids []uint64) {
	if !s.isCheckpoint {
		return s.files[badgerfile.Log]
	}
	for id := s.state.lastLog; id > 0 && !s.isEmpty(badgerfile.Log, id); id-- {
		ids = append(ids, id)
	}
	slices.Reverse(ids)
	return ids
}

func damagef(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// verifyTable returns a table's newest commit. Badger would panic on a bad
// index, and would treat the keys of a bad block as absent.
func (s *fileCheck) verifyTable(id uint64) (newest uint64, err error) {
	path := badgerfile.Table.Path(s.dir, id)
	if s.isEmpty(badgerfile.Table, id) {
		return 0, damagef("%s is missing or empty", filepath.Base(path))
	}
	file, err := badgerfile.Map(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	if guarded(func() (err error) { newest, err = file.Verify(); return err }) != nil {
		return 0, damagef("%s fails its checksum", filepath.Base(path))
	}
	return newest, nil
}

func (s *fileCheck) verifyTables() (newest uint64, err error) {
	if s.state.tables == nil && len(s.files[badgerfile.Table]) > 0 {
		return 0, damagef("its manifest is missing or unreadable")
	}
	var mu sync.Mutex
	var checks errgroup.Group
	checks.SetLimit(runtime.GOMAXPROCS(0))
	for id := range s.state.tables {
		checks.Go(func() error {
			commit, err := s.verifyTable(id)
			mu.Lock()
			defer mu.Unlock()
			newest = max(newest, commit)
			return err
		})
	}
	err = checks.Wait()
	return newest, err
}

// verifyUnlisted fails if a table that the manifest lacks has commits that are
// nowhere else. Then its record was no torn tail, and Badger would delete it.
func (s *fileCheck) verifyUnlisted(newestListed uint64, logged []uint64) error {
	lastListed := slices.Max(slices.AppendSeq([]uint64{0}, maps.Keys(s.state.tables)))
	for _, id := range s.files[badgerfile.Table] {
		if _, listed := s.state.tables[id]; listed || s.isCheckpoint || id < lastListed && !s.tornManifest {
			continue
		}
		newest, err := s.verifyTable(id)
		if err != nil && !errors.Is(err, ErrDamaged) {
			return err
		}
		if newest > newestListed && !slices.Contains(logged, newest) {
			return damagef("its manifest has lost the record of table %d", id)
		}
	}
	return nil
}

// memtables is what the logs hold, in order.
type memtables struct {
	entries []badgerfile.Entry
	commits []uint64
	// holes names the logs in which something that counts is unreadable.
	holes []string
	files []*badgerfile.Mapping
}

func (m *memtables) reaches(commit uint64) bool {
	return len(m.commits) > 0 && m.commits[len(m.commits)-1] >= commit
}

func (m *memtables) close() {
	for _, file := range m.files {
		file.Close()
	}
}

// readLogs goes on from the commit reached. It stops at the checkpoint's commit
// or, if there is no checkpoint, at a torn tail.
func (s *fileCheck) readLogs(into *memtables, reached uint64) error {
	for _, id := range s.logs() {
		path := badgerfile.Log.Path(s.dir, id)
		file, err := badgerfile.Map(path)
		if err != nil {
			return err
		}
		into.files = append(into.files, file)
		for batch := range badgerfile.Batches(file.Data) {
			torn := batch.AfterHole && id == s.state.lastLog && reached >= s.state.commit
			if torn || s.isCheckpoint && into.reaches(s.state.commit) {
				break
			}
			if batch.AfterHole && !slices.Contains(into.holes, filepath.Base(path)) {
				into.holes = append(into.holes, filepath.Base(path))
			}
			into.entries = append(into.entries, batch.Entries...)
			if batch.Commit > 0 {
				reached, into.commits = max(reached, batch.Commit), append(into.commits, batch.Commit)
			}
		}
	}
	return nil
}

// verify checks the files, and returns a table of what the logs hold, if anything.
func (s *fileCheck) verify() (table []byte, err error) {
	inTables, err := s.verifyTables()
	if err != nil {
		return nil, err
	}
	var logs memtables
	defer logs.close()
	if err := guarded(func() error { return s.readLogs(&logs, inTables) }); err != nil {
		return nil, err
	}
	if len(logs.holes) > 0 {
		return nil, damagef("%s fails its checksum", logs.holes[0])
	}
	if newest := slices.Max(append(logs.commits, inTables)); newest < s.state.commit {
		return nil, damagef("its last %d commits are missing", s.state.commit-newest)
	}
	if err := s.verifyUnlisted(inTables, logs.commits); err != nil || len(logs.entries) == 0 {
		return nil, err
	}
	return badgerfile.BuildTable(logs.entries), nil
}

// recoverFiles leaves Badger a database that needs no recovery: tables, the
// value log, and a checkpoint of them. A crash at any step loses nothing.
func recoverFiles(dir string, mark *watermark) (checkpoint, error) {
	s, err := newFileCheck(dir, mark)
	if err != nil {
		return checkpoint{}, err
	}
	table, err := s.verify()
	if err != nil {
		return checkpoint{}, err
	}
	state := s.state
	state.tables, state.lastLog = badgerfile.Levels{}, 0
	maps.Copy(state.tables, s.state.tables)
	if table != nil {
		id := s.files.Last(badgerfile.Table) + 1
		state.tables[id] = 0
		if err := durable.WriteFile(badgerfile.Table.Path(dir, id), table); err != nil {
			return state, err
		}
	}
	if err := state.write(dir); err != nil {
		return state, err
	}
	if err := errors.Join(s.removeUncounted(), s.endValueLog()); err != nil {
		return state, err
	}
	// While there is a checkpoint, the manifest needs no sync.
	return state, os.WriteFile(filepath.Join(dir, badger.ManifestFilename), state.tables.Manifest(), 0o600)
}

func (s *fileCheck) removeUncounted() (err error) {
	for _, id := range s.files[badgerfile.Log] {
		err = errors.Join(err, os.Remove(badgerfile.Log.Path(s.dir, id)))
	}
	for _, id := range s.files[badgerfile.ValueLog] {
		if id > s.state.lastValueLog || s.isEmpty(badgerfile.ValueLog, id) {
			err = errors.Join(err, os.Remove(badgerfile.ValueLog.Path(s.dir, id)))
		}
	}
	// Without encryption the registry holds nothing, and Badger makes a new one.
	registry := filepath.Join(s.dir, badger.KeyRegistryFileName)
	if raw, readErr := os.ReadFile(registry); readErr == nil && !badgerfile.IsKeyRegistry(raw) {
		err = errors.Join(err, os.Remove(registry))
	}
	return err
}

// endValueLog adds an empty file, since Badger would cut its last one off at the
// first bad value, with all the good ones after it.
func (s *fileCheck) endValueLog() error {
	for _, id := range s.files[badgerfile.ValueLog] {
		if err := tidyValueLog(badgerfile.ValueLog.Path(s.dir, id)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if s.state.lastValueLog == 0 {
		return nil
	}
	return os.WriteFile(badgerfile.ValueLog.Path(s.dir, s.state.lastValueLog+1), make([]byte, badgerfile.LogHeaderBytes), 0o600)
}

// tidyValueLog cuts off the unused part of a file that a crash has left open. It
// also mends the header, which says only that nothing is encrypted.
func tidyValueLog(path string) error {
	file, err := badgerfile.Map(path)
	if err != nil {
		return err
	}
	noKey := make([]byte, 8)
	size, used, soundHeader := int64(len(file.Data)), int64(len(file.Data)), false
	err = guarded(func() error {
		soundHeader = bytes.HasPrefix(file.Data, noKey)
		if size == openValueLogBytes {
			used = badgerfile.UsedBytes(file.Data)
		}
		return nil
	})
	file.Close()
	if err != nil || used == size && soundHeader {
		return err
	}
	out, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	_, err = out.WriteAt(noKey, 0)
	// Without a journal, a truncation that is half on the disk can cost the file its end.
	return errors.Join(err, out.Truncate(used), durable.SyncData(out), out.Close())
}
