// Package backupdir keeps a backup of all groups in a directory: a file for each, and a
// manifest that names them. Replacing the manifest replaces the backup, so one that
// is interrupted leaves the one before it whole.
package backupdir

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/durable"
	"example.com/kith/internal/plaintext"
)

const (
	manifestName     = "manifest.json"
	manifestFormat   = 1
	maxManifestBytes = 16 << 20
	// unfinished begins a file's name until all are whole, so that the next backup
	// knows what a killed one has left.
	unfinished = ".kith-unfinished-"
)

// Entry is one group's file.
type Entry struct {
	Group       string          `json:"group"`
	Consistency api.Consistency `json:"consistency"`
	File        string          `json:"file"`
	SHA256      string          `json:"sha256"`
}

type manifest struct {
	Format int       `json:"kith_backup"`
	Made   time.Time `json:"made"`
	Groups []Entry   `json:"groups"`
}

// Writer makes a backup. Close it, whether or not it was committed.
type Writer struct {
	dir    string
	unlock func()
	manifest
	// unwanted are the named files that Close removes: these until the manifest is
	// written, and then those that they replace.
	unwanted []Entry
}

// Create begins a backup in dir, which it makes if need be.
func Create(dir string, now time.Time) (*Writer, error) {
	if dir == "" { // a script's unset variable
		return nil, api.Errorf(api.ErrInvalid, "the directory's name is empty")
	}
	if err := durable.MkdirAll(dir); err != nil {
		return nil, api.Errorf(api.ErrInvalid, "cannot create the directory: %w", err)
	}
	unlock, free := lock(dir, true)
	if !free {
		return nil, api.Errorf(api.ErrUnavailable, "another backup or a restore is using %s; try again when it has ended", dir)
	}
	// Somebody else's manifest.json must not be replaced.
	if _, err := readManifest(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		unlock()
		return nil, err
	}
	removeUnfinished(dir)
	return &Writer{dir: dir, unlock: unlock, manifest: manifest{Format: manifestFormat, Made: now.UTC().Truncate(time.Second)}}, nil
}

func removeUnfinished(dir string) {
	files, _ := os.ReadDir(dir) // they only take up room
	for _, file := range files {
		if strings.HasPrefix(file.Name(), unfinished) {
			_ = os.Remove(filepath.Join(dir, file.Name()))
		}
	}
}

var unfitForFileName = regexp.MustCompile(`[^A-Za-z0-9_-]+`)

// Save adds a group's file.
func (w *Writer) Save(group string, consistency api.Consistency, fill func(io.Writer) error) error {
	ending := ".kith"
	if consistency.Weak() {
		ending = ".jsonl"
	}
	name := fmt.Sprintf("%.60s.%.12s%s", unfitForFileName.ReplaceAllString(group, "_"), strings.ToLower(rand.Text()), ending)
	file, err := os.OpenFile(filepath.Join(w.dir, unfinished+name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return api.Errorf(api.ErrInvalid, "cannot create a file in %s: %w", w.dir, errors.Unwrap(err))
	}
	defer file.Close()
	entry, sum := Entry{Group: group, Consistency: consistency, File: name}, sha256.New()
	if err := fill(io.MultiWriter(file, sum)); err != nil {
		return err
	}
	entry.SHA256 = hex.EncodeToString(sum.Sum(nil))
	w.Groups = append(w.Groups, entry)
	return durable.SyncData(file)
}

// Commit makes this the directory's backup.
func (w *Writer) Commit() error {
	older, _ := readManifest(w.dir) // there may be none
	text, err := json.MarshalIndent(w.manifest, "", "  ")
	if err != nil {
		return err
	}
	w.unwanted = w.Groups
	for _, entry := range w.Groups { // the manifest must not reach the disk before these names
		if err := durable.Rename(filepath.Join(w.dir, unfinished+entry.File), filepath.Join(w.dir, entry.File)); err != nil {
			return err
		}
	}
	// After a failure either manifest may be in place, so all files stay.
	w.unwanted = nil
	if err := durable.WriteFile(filepath.Join(w.dir, manifestName), append(text, '\n')); err != nil {
		return err
	}
	w.unwanted = older.Groups
	return nil
}

// Spare lets keep move away the file of a group that Commit has replaced, if there was one.
// stem is its path without the part that differs between backups. If keep fails, all older files stay.
func (w *Writer) Spare(group string, keep func(path, stem string) error) error {
	i := slices.IndexFunc(w.unwanted, func(e Entry) bool { return e.Group == group })
	if i < 0 {
		return nil
	}
	stem, _, _ := strings.Cut(w.unwanted[i].File, ".")
	err := keep(filepath.Join(w.dir, w.unwanted[i].File), filepath.Join(w.dir, stem))
	if err != nil {
		w.unwanted = nil
	}
	return err
}

// Close removes the files that are not part of the directory's backup.
func (w *Writer) Close() {
	defer w.unlock()
	removeUnfinished(w.dir)
	for _, entry := range w.unwanted {
		_ = os.Remove(filepath.Join(w.dir, entry.File)) // it only takes up room
	}
}

// Open returns a backup's files, in the order of their saving, once it has checked them
// all. No backup replaces them until release is called.
func Open(dir string) (entries []Entry, release func(), err error) {
	release, free := lock(dir, false)
	if !free {
		return nil, nil, api.Errorf(api.ErrUnavailable, "a backup is being written to %s, and will replace the one that is there; stop it, or wait for it", dir)
	}
	if entries, err = read(dir); err != nil {
		release()
		return nil, nil, err
	}
	return entries, release, nil
}

func read(dir string) ([]Entry, error) {
	m, err := readManifest(dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = api.Errorf(api.ErrInvalid, "%s has no %s, so `peer backup --all` did not write it, or did not finish", dir, manifestName)
	}
	for _, entry := range m.Groups {
		if err == nil {
			err = entry.check(dir)
		}
	}
	return m.Groups, err
}

func (e Entry) check(dir string) error {
	file, err := os.Open(filepath.Join(dir, e.File))
	if err != nil {
		return api.Errorf(api.ErrInvalid, "cannot read the backup of the group %q: %w", e.Group, err)
	}
	defer file.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, file); err != nil {
		return api.Errorf(api.ErrInvalid, "cannot read the backup of the group %q: %w", e.Group, err)
	}
	if hex.EncodeToString(sum.Sum(nil)) != e.SHA256 {
		return api.Errorf(api.ErrInvalid, "%s, the backup of the group %q, is damaged: its checksum does not match", file.Name(), e.Group)
	}
	return nil
}

func readManifest(dir string) (manifest, error) {
	path := filepath.Join(dir, manifestName)
	file, err := os.Open(path)
	if err != nil {
		return manifest{}, err
	}
	defer file.Close()
	var m manifest
	err = json.NewDecoder(plaintext.Reader(io.LimitReader(file, maxManifestBytes))).Decode(&m)
	switch {
	case err != nil || m.Format == 0 || len(m.Groups) == 0 || slices.ContainsFunc(m.Groups, Entry.liesOutside):
		return manifest{}, api.Errorf(api.ErrInvalid, "%s is damaged, or is not from `peer backup --all`", path)
	case m.Format > manifestFormat:
		return manifest{}, api.Errorf(api.ErrInvalid, "%s has format %d, and this release reads up to %d; run a newer peer", path, m.Format, manifestFormat)
	}
	return m, nil
}

func (e Entry) liesOutside() bool {
	return !filepath.IsLocal(e.File) || filepath.Base(e.File) != e.File
}
