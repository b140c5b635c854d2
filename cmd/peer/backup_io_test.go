package main

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"example.com/kith/internal/durable/durabletest"
)

func TestABackupSurvivesAPowerCut(t *testing.T) {
	disk := durabletest.New(t)
	save := func() error {
		return writeWhole(filepath.Join(disk.Root, "backup"), func(w io.Writer) error {
			_, err := io.WriteString(w, "whole")
			return err
		})
	}
	err := save()
	if got, _ := os.ReadFile(filepath.Join(disk.Cut(durabletest.LoseAll), "backup")); err != nil || string(got) != "whole" {
		t.Errorf("the file has %q: %v", got, err)
	}
	disk.Fail(filepath.Base(disk.Root))
	if save() == nil {
		t.Error("a backup whose name could not be synced counts as saved")
	}
}
