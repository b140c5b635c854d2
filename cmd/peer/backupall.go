package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/backupdir"
)

func (b backups) saveAll(dir string) error {
	files, err := backupdir.Create(dir, time.Now())
	if err != nil {
		return err
	}
	defer files.Close()
	return b.caller.callUntilStalled(func(ctx context.Context, peer *client.Client, stall *stallTimer) error {
		saved, err := peer.BackupAll(ctx, func(group string, consistency api.Consistency, fill func(io.Writer) error) error {
			return files.Save(group, consistency, func(w io.Writer) error { return fill(stall.writer(w)) })
		})
		if err != nil {
			return withOutcome(err, "Nothing was saved, and an older backup in the directory is as it was.")
		}
		if err := files.Commit(); err != nil {
			return fmt.Errorf("cannot write the backup: %w", err)
		}
		var text strings.Builder
		for _, summary := range saved {
			warnOfLost(b.console.stderr, summary, "the backup leaves it out")
			err := files.Spare(summary.Group, func(older, stem string) error { return keepOlder(b.console.stderr, older, stem, summary) })
			if err != nil {
				return err
			}
			fmt.Fprintf(&text, "Saved %s.\n", describeSummary(summary))
		}
		return b.console.print(saved, text.String())
	})
}
