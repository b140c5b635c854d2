package stamp

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"example.com/kith/internal/durable/durabletest"
)

func TestAStampSurvivesAPowerCut(t *testing.T) {
	disk := durabletest.New(t)
	writeErr := Write(filepath.Join(disk.Root, "stamp"))
	want, readErr := os.ReadFile(filepath.Join(disk.Root, "stamp"))
	got, err := os.ReadFile(filepath.Join(disk.Cut(durabletest.LoseAll), "stamp"))
	if err := errors.Join(writeErr, readErr, err); err != nil || string(got) != string(want) {
		t.Errorf("it has %q, want %q: %v", got, want, err)
	}
}
