package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

func locateCommand(a *app) *cobra.Command {
	var opts client.LookOptions
	var watch bool
	cmd := &cobra.Command{
		Use:   "locate NAME",
		Short: "Find the peers that hold a name",
		Long: `Find the live peers that hold a name, idle and near ones first. The exit code is 3
if there are none. --watch prints them all again at each change, until Ctrl-C.
A port marked "through Kith" is not open at the holder's own addresses.

It chooses how to look by itself. --explain shows how, and --strategy forces one way,
which may miss some holders.`,
		Example: `  peer locate gpu-1
  peer locate gpu-1 --json | jq -r '.[0].peer_name'
  peer locate web --watch --json | while read -r holders; do ./reload.sh "$holders"; done
  peer locate gpu-1 --explain`,
		RunE: func(_ *cobra.Command, args []string) error {
			if watch && opts != (client.LookOptions{Strategy: "auto"}) {
				return api.Errorf(api.ErrInvalid, "--watch follows every holder; it does not go with --strategy, --first or --explain")
			} else if watch {
				return a.caller.stream(func(ctx context.Context, peer *client.Client) error {
					return watchHolders(ctx, a.console, peer, args[0])
				})
			}
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				lookup, err := peer.Look(ctx, args[0], opts)
				switch {
				case lookup == nil:
					return err
				case opts.Explain:
					return cmp.Or(a.console.print(lookup, explanation(lookup)), err)
				}
				return a.console.print(lookup.Resources, resourcesTable(lookup.Resources))
			})
		},
	}
	cmd.Flags().StringVar(&opts.Strategy, "strategy", "auto", "the `WAY` to look: auto, hint, multicast, dht, serial, polling or traversal")
	cmd.Flags().BoolVar(&opts.First, "first", false, "stop at the first holder, which is quicker")
	cmd.Flags().BoolVar(&opts.Explain, "explain", false, "show the steps, messages and time")
	cmd.Flags().BoolVar(&watch, "watch", false, "print the holders now, and whenever they change")
	return cmd
}

func watchHolders(ctx context.Context, con *console, peer *client.Client, name string) error {
	for holders, err := range peer.WatchHolders(ctx, name) {
		if err != nil {
			return err
		}
		var names []string
		for _, r := range holders {
			if len(r.Endpoints) > 0 {
				names = append(names, r.PeerName+"="+r.Endpoints[0])
			} else {
				names = append(names, r.PeerName)
			}
		}
		if err := con.print(holders, plain(name+": "+cmp.Or(strings.Join(names, " "), "(no holder)"))+"\n"); err != nil {
			return err
		}
	}
	return nil
}

func resourcesTable(resources []client.Resource) string {
	rows := [][]string{{"NAME", "PEER", "ID", "PORT", "ATTRIBUTES"}}
	for _, r := range resources {
		port := portText(r)
		if r.Port != 0 && len(r.Endpoints) == 0 {
			port += " (through Kith)"
		}
		rows = append(rows, []string{r.Name, r.PeerName, shortID(r.PeerID), port, pairs(r.Attrs)})
	}
	return table(rows...)
}

func explanation(l *client.Lookup) string {
	const maxShown = 16
	rows := [][]string{{"TIME", "STEP", "MESSAGES", "PEERS", "NOTE"}}
	for _, s := range l.Steps {
		peers := strings.Join(s.Peers[:min(len(s.Peers), maxShown)], " ")
		if len(s.Peers) > maxShown {
			peers += fmt.Sprintf(" and %d more", len(s.Peers)-maxShown)
		}
		rows = append(rows, []string{fmt.Sprintf("%.1fms", s.AtMillis), s.Action, fmt.Sprint(s.Messages), cmp.Or(peers, "-"), s.Note})
	}
	text := table(rows...) + fmt.Sprintf("%d messages in %.1f ms\n", l.Messages, l.ElapsedMillis)
	if len(l.Resources) > 0 {
		text += "\n" + resourcesTable(l.Resources)
	}
	return text
}
