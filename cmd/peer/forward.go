package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"example.com/kith/api/client"
)

func forwardCommand(a *app) *cobra.Command {
	var forwarding client.Forwarding
	cmd := &cobra.Command{
		Use:   "forward NAME",
		Short: "Reach a service through a local port",
		Long: `Listen on a local port, and carry each TCP connection to the best live holder of
a resource, even one behind a NAT. When that holder fails, new connections go to
another. It runs until Ctrl-C or, if it is given, --timeout.

The holder must have published a port: 'peer resource add NAME --port PORT'.`,
		Example: `  peer forward wiki --listen 127.0.0.1:8080
  peer forward db --listen 127.0.0.1:5432 --wait`,
		RunE: func(_ *cobra.Command, args []string) error {
			forwarding.Name = args[0]
			return a.stream(func(ctx context.Context, peer *client.Client) error {
				for event, err := range peer.Forward(ctx, forwarding) {
					if err == nil {
						err = a.print(event, forwardLine(event))
					}
					if err != nil {
						return err
					}
				}
				return nil
			})
		},
	}
	cmd.Flags().StringVar(&forwarding.Listen, "listen", "127.0.0.1:0", "the `HOST:PORT` to listen on; port 0 picks a free one")
	cmd.Flags().BoolVar(&forwarding.Wait, "wait", false, "listen even if nobody offers the service yet")
	return cmd
}

func forwardLine(e client.ForwardEvent) string {
	if e.Holder == nil {
		return plain(fmt.Sprintf("%s leads nowhere for now: %s", e.Listen, e.Problem)) + "\n"
	}
	return plain(fmt.Sprintf("%s leads to %s on %s, port %d", e.Listen, e.Holder.Name, e.Holder.PeerName, e.Holder.Port)) + "\n"
}
