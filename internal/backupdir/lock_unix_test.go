//go:build unix

package backupdir

import (
	"errors"
	"testing"
	"time"

	"example.com/kith/api"
)

func TestABackupWaitsForAnotherAndForARestore(t *testing.T) {
	dir := t.TempDir()
	save(t, dir, "first", true, "main")
	_, release, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Create(dir, time.Now()); !errors.Is(err, api.ErrUnavailable) {
		t.Errorf("a backup during a restore gave %v", err)
	}
	release()
	w, err := Create(dir, time.Now())
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	_, _, restoreErr := Open(dir)
	if _, err := Create(dir, time.Now()); !errors.Is(err, api.ErrUnavailable) || !errors.Is(restoreErr, api.ErrUnavailable) {
		t.Errorf("during a backup, another gave %v, and a restore %v", err, restoreErr)
	}
}
