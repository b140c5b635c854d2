// Package backupdir keeps a backup of all groups in a directory: a file for each, and a
// manifest that names them. Replacing the manifest replaces the backup, so one that
// is interrupted leaves the one before it whole.
package backupdir

import (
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
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/durable"
	"example.com/kith/internal/plaintext"
)

const (
	manifestName     = "manifest.json"
	manifestFormat   = 1
	maxManifestBytes = 16 << 20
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
	dir string
	manifest
	// unwanted are the files that Close removes: these until the commit, and then those that they replace.
	unwanted []Entry
}

// Create begins a backup in dir, which it makes if need be.
func Create(dir string, now time.Time) (*Writer, error) {
	if err := durable.MkdirAll(dir); err != nil {
		return nil, api.Errorf(api.ErrInvalid, "cannot create the directory: %w", err)
	}
	// Somebody else's manifest.json must not be replaced.
	if _, err := readManifest(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return &Writer{dir: dir, manifest: manifest{Format: manifestFormat, Made: now.UTC().Truncate(time.Second)}}, nil
}

var unfitForFileName = regexp.MustCompile(`[^A-Za-z0-9_-]+`)

// Save adds a group's file.
func (w *Writer) Save(group string, consistency api.Consistency, fill func(io.Writer) error) error {
	ending := ".kith"
	if consistency.Weak() {
		ending = ".jsonl"
	}
	file, err := os.CreateTemp(w.dir, fmt.Sprintf("%.60s.*%s", unfitForFileName.ReplaceAllString(group, "_"), ending))
	if err != nil {
		return api.Errorf(api.ErrInvalid, "cannot create a file in %s: %w", w.dir, errors.Unwrap(err))
	}
	defer file.Close()
	entry, sum := Entry{Group: group, Consistency: consistency, File: filepath.Base(file.Name())}, sha256.New()
	w.unwanted = append(w.unwanted, entry)
	if err := fill(io.MultiWriter(file, sum)); err != nil {
		return err
	}
	entry.SHA256 = hex.EncodeToString(sum.Sum(nil))
	w.Groups = append(w.Groups, entry)
	return durable.SyncData(file) // its name is synced with the manifest's
}

// Commit makes this the directory's backup.
func (w *Writer) Commit() error {
	older, _ := readManifest(w.dir) // there may be none
	text, err := json.MarshalIndent(w.manifest, "", "  ")
	if err != nil {
		return err
	}
	// After a failure either manifest may be in place, so all files stay.
	w.unwanted = nil
	if err := durable.WriteFile(filepath.Join(w.dir, manifestName), append(text, '\n')); err != nil {
		return err
	}
	w.unwanted = older.Groups
	return nil
}

// Close removes the files that are not part of the directory's backup.
func (w *Writer) Close() {
	for _, entry := range w.unwanted {
		_ = os.Remove(filepath.Join(w.dir, entry.File)) // it only takes up room
	}
}

// Read returns a backup's files, in the order of their saving, once it has checked them all.
func Read(dir string) ([]Entry, error) {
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
