package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/display"
)

// backups moves groups between the peer and files.
type backups struct {
	console *console
	caller  *caller
}

func backupCommand(a *app) *cobra.Command {
	b := backups{a.console, a.caller}
	var flags objectFlags
	var all bool
	cmd := &cobra.Command{
		Use:   "backup FILE|-",
		Short: "Save a consistent snapshot of a group, or of all",
		Long: `Save a consistent, checksummed snapshot of a group while it goes on working. It
needs a quorum. FILE is private to this user, and appears, or replaces
an older one, only when it is whole. With -, the backup goes to standard output.
There is no time limit while data flows, unless --timeout is given.

With --all, FILE is a directory. It gets every group, with no transaction across
groups cut in half, and keeps its older backup until the new one is whole.`,
		Example: `  peer backup main.kith
  peer backup --all /var/backups/kith
  peer backup --group ledger - | gzip > ledger.kith.gz`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if all && (args[0] == "-" || cmd.Flags().Changed("group")) {
				return api.Errorf(api.ErrInvalid, "--all takes a directory, and no --group")
			} else if all {
				return b.saveAll(args[0])
			}
			return b.save(flags.group, args[0])
		},
	}
	flags.addGroup(cmd)
	cmd.Flags().BoolVar(&all, "all", false, "save every group, into a directory")
	return cmd
}

func (b backups) save(group, path string) error {
	var summary client.BackupSummary
	save := func(w io.Writer) error {
		return b.caller.callUntilStalled(func(ctx context.Context, peer *client.Client, stall *stallTimer) (err error) {
			summary, err = peer.Backup(ctx, group, stall.writer(interruptibleWriter(ctx, w)))
			warnOfLost(b.console.stderr, summary, "the backup leaves it out")
			return err
		})
	}
	if path == "-" {
		if b.console.json || isInteractive(b.console.stdout) {
			return api.Errorf(api.ErrInvalid, "with -, standard output gets the backup's bytes; redirect it, and leave out --json")
		}
		return save(b.console.stdout)
	}
	replace := func(w io.Writer) error {
		if err := save(w); err != nil {
			return err
		}
		older, _ := filepath.EvalSymlinks(path) // "" if there is none
		return keepOlder(b.console.stderr, older, older, summary)
	}
	if err := writeWhole(path, replace); err != nil {
		return err
	}
	return b.console.print(summary, fmt.Sprintf("Saved %s to %s.\n", describeSummary(summary), plain(path)))
}

// isInteractive is like isTerminal, but false for the null device.
func isInteractive(w io.Writer) bool {
	if !isTerminal(w) {
		return false
	}
	info, _ := w.(*os.File).Stat()
	null, err := os.Stat(os.DevNull)
	return err != nil || !os.SameFile(info, null)
}

func restoreCommand(a *app) *cobra.Command {
	b := backups{a.console, a.caller}
	var opts client.RestoreOptions
	cmd := &cobra.Command{
		Use:   "restore FILE|-",
		Short: "Start a group anew from a backup",
		Long: `Start a new incarnation of a group that holds exactly the backup's objects. Run it
on one admin. It works when the quorum is lost, and in another network than the
backup's. A group that works and is not empty is replaced only with --force.
The old replicas are given up, versions jump ahead, and open tasks fail.
Restoring main cancels the open invitations. A damaged backup changes nothing.
Given the directory of a backup --all, it restores each of its groups in turn.
There is no time limit while data flows, unless --timeout is given.`,
		Example: `  peer restore main.kith
  peer restore main.kith --group yesterday
  gunzip < ledger.kith.gz | peer restore - --force`,
		RunE: func(_ *cobra.Command, args []string) error {
			if info, err := os.Stat(args[0]); err == nil && info.IsDir() && args[0] != "-" {
				return b.restoreAll(args[0], opts)
			}
			return b.restore(args[0], opts)
		},
	}
	cmd.Flags().StringVar(&opts.Group, "group", "", "replace or create this `GROUP` (default: the one that was saved)")
	cmd.Flags().BoolVar(&opts.Force, "force", false, "replace a group that is not empty and has a quorum, or may only be cut off")
	return cmd
}

func (b backups) restore(path string, opts client.RestoreOptions) error {
	in := b.console.stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return api.Errorf(api.ErrInvalid, "cannot read the backup: %w", err)
		}
		defer file.Close()
		in = file
	}
	return b.caller.callUntilStalled(func(ctx context.Context, peer *client.Client, stall *stallTimer) error {
		summary, err := peer.Restore(ctx, stall.reader(ctx, in), opts)
		if err != nil {
			return ifUnknown(err, "Look at the group's objects, or restore again with --force.")
		}
		return b.console.print(summary, fmt.Sprintf("Restored %s.\n", describeSummary(summary)))
	})
}

// recoverTimeout is the default for a recovery, which copies the whole group.
const recoverTimeout = time.Hour

func groupRecoverCommand(a *app) *cobra.Command {
	var flags objectFlags
	var force, keepPartial bool
	cmd := &cobra.Command{
		Use:   "recover [GROUP]",
		Short: "Start a group anew from the replicas that survive",
		Long: `Start a new incarnation of a group whose quorum is lost for good, from this peer's
replica and those that it still reaches. Run it on one survivor. Writes that only
the lost replicas had are gone, and versions and positions jump ahead.
Recovering main cancels the open invitations. Without --force it only says which
replicas it would abandon. If the survivors may have only a part of a transaction,
it names the objects, and the exit code is 4. The default --timeout is an hour.`,
		Example: `  peer group recover
  peer group recover ledger --force`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				if cmd.Flags().Changed("group") && flags.group != args[0] {
					return api.Errorf(api.ErrInvalid, "both %q and --group %q are given; name one group", args[0], flags.group)
				}
				flags.group = args[0]
			}
			if !cmd.Flags().Changed("timeout") {
				a.flags.timeout = recoverTimeout
			}
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				var summary client.BackupSummary
				var err error
				if force && keepPartial {
					summary, err = peer.RecoverGroupPartial(ctx, flags.group)
				} else {
					summary, err = peer.RecoverGroup(ctx, flags.group, force)
				}
				if err != nil {
					return ifUnknown(err, "`peer group show` tells which.")
				}
				warnOfLost(a.console.stderr, summary, "put it again or delete it, unless a lost replica may yet return")
				return a.console.print(summary, fmt.Sprintf("Recovered %s.\n", describeSummary(summary)))
			})
		},
	}
	flags.addGroup(cmd)
	cmd.Flags().BoolVar(&force, "force", false, "accept that the replicas that are down, and writes that only they have, are lost")
	cmd.Flags().BoolVar(&keepPartial, "keep-partial", false, "accept objects that may hold only a part of a transaction")
	return cmd
}

func warnOfLost(stderr io.Writer, s client.BackupSummary, consequence string) {
	for _, name := range s.Lost {
		fmt.Fprintf(stderr, "peer: the large object %q is lost, since no replica has all its parts; %s\n", name, consequence)
	}
}

func describeSummary(s client.BackupSummary) string {
	return fmt.Sprintf("the group %s (%s)", plain(s.Group), display.Count(s.Objects, "object"))
}
