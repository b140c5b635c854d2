package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"example.com/kith/internal/durable"
)

const onlyCopiesFile = "ONLYCOPIES"

// onlyCopies lists the groups that no other peer holds. It has a file of its own
// because it is needed when the store cannot be read.
type onlyCopies struct {
	mu  sync.Mutex
	dir string
	// groups is nil if they are unknown.
	groups  []string
	unsaved bool
}

func (o *onlyCopies) load() {
	raw, err := os.ReadFile(filepath.Join(o.dir, onlyCopiesFile))
	if err != nil || json.Unmarshal(raw, &o.groups) != nil {
		o.groups = nil
	}
}

// begin writes the list of an empty store.
func (o *onlyCopies) begin() error {
	o.mu.Lock()
	o.groups, o.unsaved = []string{}, true
	o.mu.Unlock()
	return o.save()
}

func (o *onlyCopies) set(groups []string) error {
	groups = append([]string{}, groups...)
	slices.Sort(groups)
	o.mu.Lock()
	if o.groups == nil || !slices.Equal(groups, o.groups) {
		o.groups, o.unsaved = groups, true
	}
	o.mu.Unlock()
	return o.save()
}

func (o *onlyCopies) save() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.unsaved {
		return nil
	}
	raw, err := json.Marshal(o.groups)
	if err == nil {
		err = durable.WriteFile(filepath.Join(o.dir, onlyCopiesFile), raw)
	}
	o.unsaved = err != nil
	return err
}

// veto returns why a damaged store must stay where it is, or nil.
func (o *onlyCopies) veto(damage error) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	what := "it may hold the only copy of a group"
	switch {
	case len(o.groups) == 1:
		what = fmt.Sprintf("it holds the only copy of the group %q", o.groups[0])
	case len(o.groups) > 1:
		what = fmt.Sprintf("it holds the only copies of the groups %q", o.groups)
	case o.groups != nil:
		return nil
	}
	return fmt.Errorf("%w; %s, so it stays where it is. `peer salvage %s FILE` saves what can be read, and with --set-aside lets the peer start without it",
		damage, what, o.dir)
}

// SetOnlyCopies names the groups that no other peer holds. While there is one,
// damage stops the store, which is not set aside. After an error it keeps trying.
func (s *Store) SetOnlyCopies(groups []string) error { return s.onlyCopies.set(groups) }

// SetAside renames the store in dir, which must not be open, and returns its new
// name. The next opening finds an empty one.
func SetAside(dir string) (aside string, err error) {
	old, err := openWatermark(dir)
	if err != nil {
		return "", err
	}
	saved, err := readCheckpoint(dir, old)
	if err := errors.Join(err, old.close()); err != nil {
		return "", err
	}
	if saved != nil {
		old.boots = saved.boots
	}
	aside = dir + ".damaged"
	for n := 2; exists(aside); n++ {
		aside = fmt.Sprintf("%s.damaged%d", dir, n)
	}
	if err := os.Rename(dir, aside); err != nil {
		return "", err
	}
	if err := durable.MkdirAll(dir); err != nil {
		return aside, err
	}
	// The count of openings lives on, since others may remember it.
	if err := (&checkpoint{boots: old.boots}).write(dir); err != nil {
		return aside, err
	}
	return aside, errors.Join(durable.GiveToDirOwner(dir), durable.GiveToDirOwner(filepath.Join(dir, checkpointFile)))
}

// SetAside returns the directories of the damaged stores that this one replaced.
func (s *Store) SetAside() []string { return SetAsideFrom(s.dir) }

// SetAsideFrom returns the directories of the damaged stores that have been in dir.
func SetAsideFrom(dir string) (dirs []string) {
	entries, _ := os.ReadDir(filepath.Dir(dir))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), filepath.Base(dir)+".damaged") {
			dirs = append(dirs, filepath.Join(filepath.Dir(dir), entry.Name()))
		}
	}
	return dirs
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
