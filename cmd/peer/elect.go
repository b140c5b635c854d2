package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

func electCommand(a *app) *cobra.Command {
	var opts client.ElectOptions
	var show bool
	cmd := &cobra.Command{
		Use:        "elect NAME",
		SuggestFor: []string{"leader"},
		Short:      "Stand for election, and print who leads",
		Long: `Be a candidate until Ctrl-C or, if it is given, --timeout, and print a line whenever
the leader changes. A leader stays until it resigns or dies; then another is elected.

An election needs no quorum, so each part of a split network has a leader, until the
parts rejoin. It does NOT give mutual exclusion: for that, use 'peer lock'.`,
		Example: `  peer elect scheduler
  peer elect scheduler --json | jq --unbuffered .leading
  peer elect scheduler --show`,
		RunE: func(_ *cobra.Command, args []string) error {
			if show {
				opts.Observe = true
				return a.caller.call(func(ctx context.Context, peer *client.Client) error {
					return showLeader(ctx, a.console, peer, args[0], opts)
				})
			}
			return a.caller.stream(func(ctx context.Context, peer *client.Client) error {
				printed, leading := false, false
				for now, err := range peer.Elect(ctx, args[0], opts) {
					if err != nil && leading { // whoever reads the lines must stop leading
						return errors.Join(err, a.console.print(now, leaderLine(now)))
					} else if err != nil {
						return err
					}
					if !printed && now.LeaderID == "" {
						fmt.Fprintln(a.console.stderr, "Waiting for a leader.")
						continue
					}
					if err := a.console.print(now, leaderLine(now)); err != nil {
						return err
					}
					printed, leading = true, now.Leading
				}
				return nil
			})
		},
	}
	cmd.Flags().BoolVar(&opts.Observe, "observe", false, "follow the election without being a candidate")
	cmd.Flags().BoolVar(&show, "show", false, "print the leader and exit; exit code 3 if there is none within --timeout")
	cmd.Flags().StringVar(&opts.Algorithm, "algorithm", "echo", "the election's `ALGORITHM`: echo or extinction")
	return cmd
}

func showLeader(ctx context.Context, con *console, peer *client.Client, name string, opts client.ElectOptions) error {
	answered := false
	for now, err := range peer.Elect(ctx, name, opts) {
		if err != nil {
			return err
		}
		answered = true
		if now.LeaderID != "" {
			return con.print(now, leaderLine(now))
		}
	}
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return errors.New("interrupted before a leader was known")
	case !answered:
		return api.Errorf(api.ErrUnavailable, "the peer did not answer in time; check that its process is not stopped or overloaded")
	}
	return api.Errorf(api.ErrNotFound, "nobody within reach leads %q; `peer elect` without --show is a candidate", name)
}

func leaderLine(l client.Leadership) string {
	switch {
	case l.LeaderID == "":
		return "no leader\n"
	case l.Leading:
		return fmt.Sprintf("leading    %s  %s\n", shortID(l.LeaderID), plain(l.LeaderName))
	}
	return fmt.Sprintf("following  %s  %s\n", shortID(l.LeaderID), plain(l.LeaderName))
}
