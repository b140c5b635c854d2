package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
	"github.com/dgraph-io/badger/v4/table"
	"github.com/dgraph-io/ristretto/v2/z"
	"golang.org/x/sync/errgroup"
)

// ErrDamaged means that the store's files do not hold what was written.
var ErrDamaged = errors.New("the store is damaged")

var errBadValue = fmt.Errorf("%w: a value fails its checksum", ErrDamaged)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// seal appends a checksum of key and value. Badger returns an unreadable
// value as an empty one, without an error.
func seal(key, value []byte) []byte {
	sealed := append(make([]byte, 0, len(value)+crc32.Size), value...)
	return binary.BigEndian.AppendUint32(sealed, checksum(key, value))
}

func checksum(key, value []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value)
}

// unseal returns an item's value, or false for a grave.
func unseal(item *badger.Item) ([]byte, bool, error) {
	var sealed []byte
	err := guarded(func() (err error) {
		sealed, err = item.ValueCopy(nil)
		return err
	})
	end := len(sealed) - crc32.Size
	if end == 0 && bytes.Equal(sealed, grave(item.Key())) {
		return nil, false, nil
	}
	if err != nil || end < 0 || binary.BigEndian.Uint32(sealed[end:]) != checksum(item.Key(), sealed[:end]) {
		return nil, false, errBadValue
	}
	return sealed[:end:end], true, nil
}

// guarded turns the panics of Badger's parsers on damaged bytes into errors,
// and the faults of reading a mapped file that is cut short or unreadable.
func guarded(parse func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("%w: a table or log cannot be parsed", ErrDamaged)
		}
	}()
	return parse()
}

// verifyTables checks every table before Badger opens them. Badger would panic
// on a bad index, and would treat the keys of a bad block as absent.
// Without a manifest it would delete them all, so a store that is not new needs one.
func verifyTables(opts badger.Options, used bool) error {
	file, err := os.Open(filepath.Join(opts.Dir, badger.ManifestFilename))
	if errors.Is(err, fs.ErrNotExist) && !used {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	return guarded(func() error {
		manifest, _, err := badger.ReplayManifestFile(file, opts.ExternalMagicVersion, opts)
		if err != nil {
			return fmt.Errorf("the manifest: %w", err)
		}
		var checks errgroup.Group
		checks.SetLimit(runtime.GOMAXPROCS(0))
		for id := range manifest.Tables {
			checks.Go(func() error {
				if err := guarded(func() error { return verifyTable(table.NewFilename(id, opts.Dir)) }); err != nil {
					return fmt.Errorf("table %d: %w", id, err)
				}
				return nil
			})
		}
		return checks.Wait()
	})
}

func verifyTable(path string) error {
	file, err := z.OpenMmapFile(path, os.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close(-1) }()
	opened, err := table.OpenTable(file, table.Options{ChkMode: options.NoVerification})
	if err != nil {
		return err
	}
	return opened.VerifyChecksum()
}

// Damaged delivers the cause when damage shows while the store is open. The
// receiver must stop relying on the contents, and call Replace.
func (s *Store) Damaged() <-chan error { return s.damaged }

// noteDamage returns err. The caller holds mu.
func (s *Store) noteDamage(err error) error {
	if errors.Is(err, ErrDamaged) {
		cause := err
		s.db.damage.CompareAndSwap(nil, &cause)
		select {
		case s.damaged <- err:
		default:
		}
	}
	return err
}

// Replace sets the damaged files aside, and goes on with an empty store.
func (s *Store) Replace(cause error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.db == nil {
		return ErrClosed
	}
	damaged := s.db
	s.db = nil
	if err := damaged.abandon(); err != nil {
		return errors.Join(cause, err)
	}
	select {
	case <-s.damaged:
	default:
	}
	var err error
	s.db, err = s.replaceDamaged(cause)
	return err
}

// abandon closes a damaged database, and fails only if that does not end: a
// fault in reading the value log leaves one of Badger's locks held.
func (db *database) abandon() error {
	const patience = 20 * time.Second
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		db.awaitFlush()
		_ = guarded(db.Close)
		_ = errors.Join(db.mark.close(), db.log.close())
	}()
	select {
	case <-closed:
		return nil
	case <-time.After(patience):
		return errors.New("its files stay locked until this process ends")
	}
}

func (s *Store) replaceDamaged(cause error) (*database, error) {
	old, err := openWatermark(s.dir)
	if err != nil {
		return nil, err
	}
	if err := old.close(); err != nil {
		return nil, err
	}
	aside := s.dir + ".damaged"
	for n := 2; exists(aside); n++ {
		aside = fmt.Sprintf("%s.damaged%d", s.dir, n)
	}
	if err := os.Rename(s.dir, aside); err != nil {
		return nil, errors.Join(cause, err)
	}
	s.log.Error("starting with an empty store: replicas are rebuilt from the other peers, and resources must be added again",
		"cause", cause, "old_files", aside)
	if err := os.Mkdir(s.dir, 0o700); err != nil {
		return nil, err
	}
	// The count of openings lives on, since others may remember it.
	mark, err := openWatermark(s.dir)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(mark.record(0, old.boots, 0), mark.close()); err != nil {
		return nil, err
	}
	return openDatabase(s.dir, s.log)
}

// SetAside returns the directories of the damaged stores that this one replaced.
func (s *Store) SetAside() (dirs []string) {
	entries, _ := os.ReadDir(filepath.Dir(s.dir))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), filepath.Base(s.dir)+".damaged") {
			dirs = append(dirs, filepath.Join(filepath.Dir(s.dir), entry.Name()))
		}
	}
	return dirs
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
