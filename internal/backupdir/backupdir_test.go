package backupdir

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/durable/durabletest"
)

func save(t *testing.T, dir, content string, commit bool, groups ...string) {
	t.Helper()
	w, err := Create(dir, time.Now())
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	for _, group := range groups {
		if err := w.Save(group, api.Strict, func(out io.Writer) error { _, err := io.WriteString(out, content); return err }); err != nil {
			t.Fatal(err)
		}
	}
	if commit {
		if err := w.Commit(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestOnlyAWholeBackupReplacesTheOlder(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "nightly")
	groups := []string{"main", "../up", "../Up", strings.Repeat("é", 500)}
	save(t, dir, "first", true, "main", "deleted since")
	save(t, dir, "second", true, groups...)
	save(t, dir, "interrupted", false, groups...)
	entries, err := read(dir)
	if files, _ := os.ReadDir(dir); err != nil || len(entries) != len(groups) || len(files) != len(groups)+1 {
		t.Fatalf("%d files, %v: %v", len(files), entries, err)
	}
	for i, entry := range entries {
		if content, _ := os.ReadFile(filepath.Join(dir, entry.File)); entry.Group != groups[i] || string(content) != "second" {
			t.Errorf("%+v has %q", entry, content)
		}
	}
	if err := os.WriteFile(filepath.Join(dir, entries[2].File), []byte("secont"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := read(dir); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("a changed file gave %v", err)
	}
}

func TestAManifestThatIsNotOursIsNeitherUsedNorReplaced(t *testing.T) {
	for _, text := range []string{`{"name": "an app"}`, `{"kith_backup": 1, "groups": [{"group": "main", "file": "../precious"}]}`} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, manifestName), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		_, readErr := read(dir)
		if _, err := Create(dir, time.Now()); err == nil || readErr == nil {
			t.Errorf("%s: %v, %v", text, readErr, err)
		}
	}
}

func TestABackupRemovesWhatAKilledOneLeftAndNothingElse(t *testing.T) {
	dir := t.TempDir()
	own := filepath.Join(dir, "main.20300101.kith")
	if err := os.WriteFile(own, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	killed, err := Create(dir, time.Now())
	if err == nil {
		err = killed.Save("main", api.Strict, func(io.Writer) error { return nil })
	}
	if err != nil {
		t.Fatal(err)
	}
	killed.unlock()
	save(t, dir, "whole", true, "main")
	files, _ := os.ReadDir(dir)
	if _, err := os.Stat(own); err != nil || len(files) != 3 {
		t.Errorf("it has %v: %v", files, err)
	}
}

func TestADirectoryWithoutANameIsRefused(t *testing.T) {
	t.Chdir(t.TempDir())
	if _, err := Create("", time.Now()); err == nil {
		t.Error("it was accepted")
	}
}

func TestAPowerCutLeavesOneWholeBackup(t *testing.T) {
	disk := durabletest.New(t)
	save(t, disk.Root, "first", true, "main", "other")
	disk.BeforeSync(func(path string) error {
		if _, err := read(disk.Cut(durabletest.LoseAll, manifestName)); err != nil {
			t.Errorf("before the sync of %s: %v", path, err)
		}
		return nil
	})
	save(t, disk.Root, "second", true, "main", "other")
}
