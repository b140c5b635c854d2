package durable_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"example.com/kith/internal/durable"
	"example.com/kith/internal/durable/durabletest"
)

func TestFilesSurviveAPowerCut(t *testing.T) {
	disk := durabletest.New(t)
	path := filepath.Join(disk.Root, "a", "b", "file")
	expect := func(err error, want string) {
		t.Helper()
		for _, loss := range durabletest.Losses {
			if got, _ := os.ReadFile(filepath.Join(disk.Cut(loss), "a", "b", "file")); err != nil || string(got) != want {
				t.Errorf("loss %d left %q, want %q: %v", loss, got, want, err)
			}
		}
	}
	expect(durable.MkdirAll(filepath.Dir(path)), "")
	expect(durable.WriteFile(path, []byte("one")), "one")
	expect(durable.WriteFile(path, []byte("two")), "two")
	expect(errors.Join(os.WriteFile(path, []byte("three"), 0o600), durable.SyncFile(path)), "three")
	expect(durable.Remove(path), "")
}

func TestAFailedSyncLeavesTheOldFile(t *testing.T) {
	disk := durabletest.New(t)
	path := filepath.Join(disk.Root, "file")
	if err := durable.WriteFile(path, []byte("old")); err != nil {
		t.Fatal(err)
	}
	disk.Fail("file*")
	err := durable.WriteFile(path, []byte("new"))
	entries, _ := os.ReadDir(disk.Root)
	if got, _ := os.ReadFile(path); !errors.Is(err, durable.ErrSync) || string(got) != "old" || len(entries) != 1 {
		t.Errorf("the file has %q, among %d: %v", got, len(entries), err)
	}
}
