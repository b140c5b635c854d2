package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"example.com/kith/api/client"
	"example.com/kith/internal/durable"
	"example.com/kith/replication/backup"
)

// keepOlder renames the backup that one with lost objects replaces, since it may have their
// last copy. The new name is made of stem and of what was lost, so a loss keeps only one file.
func keepOlder(stderr io.Writer, older, stem string, newer client.BackupSummary) error {
	if len(newer.Lost) == 0 {
		return nil
	}
	if info, err := os.Stat(older); err != nil || !info.Mode().IsRegular() {
		return nil //nolint:nilerr // there is no older one
	}
	loss := sha256.Sum256(fmt.Appendf(nil, "%q %q", newer.Group, slices.Sorted(slices.Values(newer.Lost))))
	stem = fmt.Sprintf("%s.before-loss-%x", strings.TrimSuffix(stem, ".kith"), loss[:4])
	kept := stem + ".kith"
	if isTaken(kept) && hasLarge(older, newer.Lost) { // they were put again, and lost again
		for n := 2; isTaken(kept); n++ {
			kept = fmt.Sprintf("%s-%d.kith", stem, n)
		}
	}
	if !isTaken(kept) {
		if err := durable.Rename(older, kept); err != nil {
			return fmt.Errorf("cannot keep the older backup %s, which may have what is lost: %w", filepath.Base(older), err)
		}
	}
	fmt.Fprintf(stderr, "An older backup may have what is lost, and is kept as %s.\n", plain(kept))
	return nil
}

func isTaken(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func hasLarge(path string, names []string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return backup.HasLarge(file, names)
}
