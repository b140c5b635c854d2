package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/backupdir"
)

func (a *app) backupAll(dir string) error {
	files, err := backupdir.Create(dir, time.Now())
	if err != nil {
		return err
	}
	defer files.Close()
	return a.callUntilStalled(func(ctx context.Context, peer *client.Client, stall *stallTimer) error {
		saved, err := peer.BackupAll(ctx, func(group string, consistency api.Consistency, fill func(io.Writer) error) error {
			return files.Save(group, consistency, func(w io.Writer) error { return fill(stall.writer(w)) })
		})
		if err == nil {
			err = files.Commit()
		}
		if err != nil {
			return err
		}
		var text strings.Builder
		for _, summary := range saved {
			a.warnOfLost(summary, "the backup leaves it out")
			fmt.Fprintf(&text, "Saved %s.\n", describeSummary(summary))
		}
		return a.print(saved, text.String())
	})
}

func (a *app) restoreAll(dir string, opts client.RestoreOptions) error {
	if opts.Group != "" {
		return api.Errorf(api.ErrInvalid, "--group is for one backup; name that group's file in the directory")
	}
	entries, err := backupdir.Read(dir)
	if err != nil {
		return fmt.Errorf("%w; nothing was restored", err)
	}
	return a.callUntilStalled(func(ctx context.Context, peer *client.Client, stall *stallTimer) error {
		if !opts.Force {
			if err := refuseOccupied(ctx, peer, entries); err != nil {
				return err
			}
		}
		var restored []client.BackupSummary
		var text strings.Builder
		for _, entry := range entries {
			file, err := os.Open(filepath.Join(dir, entry.File))
			var summary client.BackupSummary
			if err == nil {
				summary, err = restoreGroup(ctx, peer, entry, stall.reader(ctx, file), opts)
				_ = file.Close() // it was only read
			}
			if err != nil {
				return errors.Join(ifUnknown(err, "Look at the group's objects, or restore again with --force."),
					fmt.Errorf("%sIt stopped at the group %s, and left those after it as they were.", text.String(), entry.Group))
			}
			restored = append(restored, summary)
			fmt.Fprintf(&text, "Restored %s.\n", describeSummary(summary))
		}
		return a.print(restored, text.String())
	})
}

// refuseOccupied finds the usual reason for a refusal before any group is replaced.
// A group that does not answer is left to its restore.
func refuseOccupied(ctx context.Context, peer *client.Client, entries []backupdir.Entry) error {
	for _, entry := range entries {
		if occupied, _ := hasObjects(ctx, peer, entry.Group); occupied {
			return api.Errorf(api.ErrCondition, "the group %q holds objects, so nothing was restored; --force replaces every group of the backup", entry.Group)
		}
	}
	return nil
}

func hasObjects(ctx context.Context, peer *client.Client, group string) (bool, error) {
	for _, err := range peer.List(ctx, "", client.InGroup(group), client.Limit(1)) {
		return err == nil, err
	}
	return false, nil
}

func restoreGroup(ctx context.Context, peer *client.Client, entry backupdir.Entry, file io.Reader, opts client.RestoreOptions) (client.BackupSummary, error) {
	if !entry.Consistency.Weak() {
		return peer.Restore(ctx, file, opts)
	}
	err := emptyWeakGroup(ctx, peer, entry, opts.Force)
	var summary client.ImportSummary
	if err == nil {
		summary, err = peer.Import(ctx, file, client.InGroup(entry.Group))
	}
	return client.BackupSummary{Group: entry.Group, Objects: uint64(summary.Imported)}, err
}

// emptyWeakGroup creates a group, or deletes its objects. One that exists keeps its settings.
func emptyWeakGroup(ctx context.Context, peer *client.Client, entry backupdir.Entry, force bool) error {
	occupied, err := hasObjects(ctx, peer, entry.Group)
	switch {
	case errors.Is(err, api.ErrNotFound):
		_, err = peer.CreateGroup(ctx, entry.Group, client.GroupSettings{Consistency: entry.Consistency})
	case occupied && !force:
		err = api.Errorf(api.ErrCondition, "the group %q holds objects; --force replaces them with the backup's", entry.Group)
	case occupied:
		_, err = peer.DeletePrefix(ctx, "", client.InGroup(entry.Group))
	}
	return err
}
