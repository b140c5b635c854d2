package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith/api/client"
)

func eventsCommand(a *app) *cobra.Command {
	var current bool
	cmd := &cobra.Command{
		Use:   "events",
		Short: "Stream changes in the network, and broadcasts",
		Long: `Print a line whenever this peer learns that a member is new or has changed its
state, or gets a broadcast, until Ctrl-C or, if it is given, --timeout.`,
		Example: `  peer events
  peer events --current --json | jq -r 'select(.member.state == "dead") | .member.name'`,
		RunE: func(*cobra.Command, []string) error {
			return a.caller.stream(func(ctx context.Context, peer *client.Client) error {
				for event, err := range peer.Events(ctx, current) {
					if err == nil {
						err = a.console.print(event, eventLine(event))
					}
					if err != nil {
						return err
					}
				}
				return nil
			})
		},
	}
	cmd.Flags().BoolVar(&current, "current", false, "begin with each member in its present state")
	return cmd
}

func eventLine(e client.Event) string {
	line := fmt.Sprintf("%s  %s", e.Time.Local().Format(time.DateTime+".000"), e.Kind)
	if m := e.Member; m != nil {
		line += fmt.Sprintf("  %-7s  %s  %s", m.State, shortID(m.ID), m.Name)
	}
	if b := e.Broadcast; b != nil {
		line += fmt.Sprintf("  %s  from %s  %s", b.Name, b.PeerName, b.Payload)
	}
	return plain(line) + "\n"
}
