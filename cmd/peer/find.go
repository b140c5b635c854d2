package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

func findCommand(a *app) *cobra.Command {
	var limit int
	cmd := &cobra.Command{
		Use:   "find EXPR",
		Short: "Find resources by their attributes, best first",
		Long: `Find the live resources that match a CEL expression. Idle and near holders come
first, and equally good ones in random order.

The expression sees name and attrs.KEY, and of the holder peer_name, peer_id,
labels.KEY, rtt_ms and the figures of 'peer members': arp.availability,
arp.reliability, arp.performance and arp.score. A resource that lacks an attribute
does not match. If none matches, the list is empty and the exit code 0.`,
		Example: `  peer find 'attrs.kind == "gpu" && attrs.vram_gb >= 24'
  peer find 'name.startsWith("db") && labels.zone == "attic" && rtt_ms < 20' --limit 1
  peer find true --limit 1000`,
		RunE: func(_ *cobra.Command, args []string) error {
			if limit < 1 {
				return api.Errorf(api.ErrInvalid, "--limit is %d; give 1 or more", limit)
			}
			if strings.TrimSpace(args[0]) == "" { // a script's unset variable must not match everything
				return api.Errorf(api.ErrInvalid, "the expression is empty; write true to match every resource")
			}
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				found, err := peer.Find(ctx, args[0], limit)
				if err != nil {
					return err
				}
				if n := len(found.Unheard); n > 0 {
					fmt.Fprintf(a.console.stderr, "peer: warning: some may be missing: %d of the peers asked did not answer in full, such as %s\n", n, plain(found.Unheard[0]))
				}
				return a.console.print(found.Matches, matchesTable(found.Matches))
			})
		},
	}
	cmd.Flags().IntVar(&limit, "limit", 20, "return at most `N`, and look further away while there are fewer")
	return cmd
}

func matchesTable(matches []client.Match) string {
	if len(matches) == 0 {
		return "No live resource matches.\n"
	}
	rows := [][]string{{"NAME", "PEER", "AVAIL", "RTT", "AGE", "PORT", "ATTRIBUTES"}}
	for _, m := range matches {
		rtt := "-"
		if m.RTTMillis != nil {
			rtt = fmt.Sprintf("%.1fms", *m.RTTMillis)
		}
		age := time.Duration(m.AgeMillis/1000) * time.Second
		rows = append(rows, []string{m.Name, m.PeerName, fmt.Sprintf("%.2f", m.Availability), rtt, age.String(), portText(m.Resource), pairs(m.Attrs)})
	}
	return table(rows...)
}
