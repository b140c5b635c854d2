package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/backupdir"
	"example.com/kith/internal/run"
)

func (b backups) restoreAll(dir string, opts client.RestoreOptions) error {
	if opts.Group != "" {
		return api.Errorf(api.ErrInvalid, "--group is for one backup; name that group's file in the directory")
	}
	entries, release, err := backupdir.Open(dir)
	if err != nil {
		return fmt.Errorf("%w; nothing was restored", err)
	}
	defer release()
	return b.caller.callUntilStalled(func(ctx context.Context, peer *client.Client, stall *stallTimer) error {
		if err := checkRestorable(ctx, peer, entries, opts.Force); err != nil {
			return err
		}
		var restored []client.BackupSummary
		var text strings.Builder
		for _, entry := range entries {
			summary, err := restoreEntry(ctx, peer, stall, dir, entry, opts)
			if err != nil && len(restored) == 0 {
				return withOutcome(ifUnknown(err, "Look at the group's objects, or restore again with --force."),
					fmt.Sprintf("It stopped at the first group, %s, and left the others as they were.", entry.Group))
			} else if err != nil {
				return withOutcome(ifUnknown(err, "Look at the group's objects."),
					fmt.Sprintf("%sIt stopped at the group %s, and left those after it as they were. To finish, restore again with --force.", text.String(), entry.Group))
			}
			restored = append(restored, summary)
			fmt.Fprintf(&text, "Restored %s.\n", describeSummary(summary))
		}
		return b.console.print(restored, text.String())
	})
}

// lookLimit is how long checkRestorable waits for groups, which may all be lost.
const lookLimit = 5 * time.Second

// checkRestorable finds the usual reasons for a refusal before any group is replaced.
// A group that does not answer is left to its restore.
func checkRestorable(ctx context.Context, peer *client.Client, entries []backupdir.Entry, force bool) error {
	ctx, cancel := context.WithTimeout(ctx, lookLimit)
	defer cancel()
	self, _ := peer.Status(ctx) // the first restore says what is wrong
	refusals := make([]error, len(entries))
	run.Each(entries, func(i int, entry backupdir.Entry) {
		if !force {
			if occupied, _ := hasObjects(ctx, peer, entry.Group); occupied {
				refusals[i] = api.Errorf(api.ErrCondition, "the group %q holds objects, so nothing was restored; --force replaces every group of the backup", entry.Group)
			}
		}
		group, err := peer.Group(ctx, entry.Group)
		isSelf := func(p client.PeerRef) bool { return p.ID == self.ID }
		switch {
		case err != nil:
		case group.Consistency.Weak() && !entry.Consistency.Weak():
			refusals[i] = api.Errorf(api.ErrInvalid, "the group %q is now %s, and its backup is of a group that was not, so nothing was restored; delete it first", entry.Group, group.Consistency)
		case len(group.Only) > 0 && self.ID != "" && !slices.ContainsFunc(group.Only, isSelf):
			refusals[i] = api.Errorf(api.ErrDenied, "the group %q is kept only on %s, so nothing was restored; do it on one of those, or restore the directory's files one by one", entry.Group, peerNames(group.Only...))
		}
	})
	return cmp.Or(refusals...)
}

func hasObjects(ctx context.Context, peer *client.Client, group string) (bool, error) {
	for _, err := range peer.List(ctx, "", client.InGroup(group), client.Limit(1)) {
		return err == nil, err
	}
	return false, nil
}

func restoreEntry(ctx context.Context, peer *client.Client, stall *stallTimer, dir string, entry backupdir.Entry, opts client.RestoreOptions) (client.BackupSummary, error) {
	file, err := os.Open(filepath.Join(dir, entry.File))
	if err != nil {
		return client.BackupSummary{}, err
	}
	defer file.Close()
	if !entry.Consistency.Weak() {
		return peer.Restore(ctx, stall.reader(ctx, file), opts)
	}
	stall.Stop() // each request has a limit of its own, and emptying a large group takes long
	defer stall.Reset(stallLimit)
	return restoreWeak(ctx, peer, entry, file, opts.Force)
}

// restoreWeak creates a group, or deletes its objects, and imports the backup's. One
// that exists keeps its settings.
func restoreWeak(ctx context.Context, peer *client.Client, entry backupdir.Entry, file io.Reader, force bool) (client.BackupSummary, error) {
	occupied, err := hasObjects(ctx, peer, entry.Group)
	deleted := 0
	switch {
	case errors.Is(err, api.ErrNotFound):
		_, err = peer.CreateGroup(ctx, entry.Group, client.GroupSettings{Consistency: entry.Consistency})
	case occupied && !force:
		err = api.Errorf(api.ErrCondition, "the group %q holds objects; --force replaces them with the backup's", entry.Group)
	case occupied:
		deleted, err = peer.DeletePrefix(ctx, "", client.InGroup(entry.Group))
	}
	var summary client.ImportSummary
	if err == nil {
		summary, err = peer.Import(ctx, file, client.InGroup(entry.Group))
	}
	if err != nil && deleted > 0 {
		err = withOutcome(err, fmt.Sprintf("Before that, it had deleted %d of the objects that the group held.", deleted))
	}
	return client.BackupSummary{Group: entry.Group, Objects: uint64(summary.Imported)}, err
}
