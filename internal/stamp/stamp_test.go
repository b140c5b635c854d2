package stamp

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestOnlyTheFileThatWasWrittenIsOriginal(t *testing.T) {
	dir := t.TempDir()
	path, moved := filepath.Join(dir, "stamp"), filepath.Join(dir, "moved")
	var earlier []byte
	for _, step := range []struct {
		what string
		do   func() error
		want State
	}{
		{"nothing", func() error { return nil }, Absent},
		{"a write", func() error { return Write(path) }, Original},
		{"a rename away", func() error { return os.Rename(path, moved) }, Absent},
		{"a rename back", func() error { return os.Rename(moved, path) }, Original},
		{"chmod", func() error { return os.Chmod(path, 0o640) }, Original},
		{"a read", func() (err error) { earlier, err = os.ReadFile(path); return err }, Original},
		{"a second write", func() error { return Write(path) }, Original},
		{"copying the first over it", func() error { return os.WriteFile(path, earlier, 0o600) }, Copy},
	} {
		if err := step.do(); err != nil {
			t.Fatal(err)
		}
		if got, err := Check(path); got != step.want || err != nil {
			t.Fatalf("after %s: state %d, want %d; %v", step.what, got, step.want, err)
		}
	}
}

func TestFilesWithoutAStampAreACopyIfNoneWasWrittenHere(t *testing.T) {
	dir := t.TempDir()
	path, files := filepath.Join(dir, "stamp"), []string{filepath.Join(dir, "a"), filepath.Join(dir, "b")}
	for _, file := range files {
		if err := os.WriteFile(file, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if birth(files[0]).IsZero() {
		t.Skip("this file system keeps no time of birth")
	}
	for i, want := range []State{Absent, Copy} {
		if err := errors.Join(os.Chtimes(files[i], time.Time{}, time.Now().Add(-time.Hour)), Infer(path)); err != nil {
			t.Fatal(err)
		}
		if got, err := Check(path); got != want || err != nil {
			t.Errorf("with %d of 2 files copied: state %d, want %d; %v", i+1, got, want, err)
		}
	}
}
