package backupdir

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/kith/api"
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
	entries, err := Read(dir)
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
	if _, err := Read(dir); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("a changed file gave %v", err)
	}
}

func TestAManifestThatIsNotOursIsNeitherUsedNorReplaced(t *testing.T) {
	for _, text := range []string{`{"name": "an app"}`, `{"kith_backup": 1, "groups": [{"group": "main", "file": "../precious"}]}`} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, manifestName), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		_, readErr := Read(dir)
		if _, err := Create(dir, time.Now()); err == nil || readErr == nil {
			t.Errorf("%s: %v, %v", text, readErr, err)
		}
	}
}
