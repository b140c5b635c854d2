package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"example.com/kith/api/client"
)

func membersCommand(a *app) *cobra.Command {
	var watch bool
	cmd := &cobra.Command{
		Use:        "members",
		SuggestFor: []string{"peers", "nodes"},
		Short:      "List the peers, with their state and load",
		Long: `List the peers as this one sees them; * marks itself. A peer that stops answering
is first "transit", which means suspected, and then "dead".

The figures lie in 0..1, and higher is better: AVAIL is free capacity, RELIAB how
steadily the peer has answered, PERF how powerful it is, and SCORE all three.
PATH is lan, direct or relayed for the peers that this one is connected to.

--watch keeps the table up to date on a terminal, until Ctrl-C or a given --timeout.
Elsewhere, and with --json, it prints the list again when a member's state changes.`,
		Example: `  peer members
  peer members --watch
  peer members --json | jq -r '.[] | select(.state == "dead") | .name'`,
		RunE: func(*cobra.Command, []string) error {
			if watch {
				return a.watchMembers()
			}
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				members, err := peer.Members(ctx)
				if err != nil {
					return err
				}
				return a.console.print(members, membersTable(members))
			})
		},
	}
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "keep the list up to date")
	return cmd
}

func membersTable(members []client.Member) string {
	rows := [][]string{{"NAME", "STATE", "AVAIL", "RELIAB", "PERF", "SCORE", "PATH", "RTT", "ID", "LABELS"}}
	figure := func(f float64) string { return fmt.Sprintf("%.2f", f) }
	for _, m := range members {
		name := m.Name
		if m.Local {
			name += " *"
		}
		rows = append(rows, []string{
			name, string(m.State),
			figure(m.ARP.Availability), figure(m.ARP.Reliability), figure(m.ARP.Performance), figure(m.ARP.Score),
			describePath(m.Path, m.Relay), describeRTT(m.RTT), shortID(m.ID), pairs(m.Labels),
		})
	}
	return table(rows...)
}

// shortID is a prefix that tells peers apart: all IDs share their first eight
// characters.
func shortID(id string) string { return id[:min(len(id), 16)] }
