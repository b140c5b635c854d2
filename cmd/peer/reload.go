package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"example.com/kith/api/client"
)

func reloadCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "reload",
		Short: "Have the running peer read its configuration again",
		Long: `Have the running peer read the file that it was started with again, as SIGHUP does,
and say what came of it. A mistake in the file gives exit code 2, and changes nothing.`,
		Example: "  peer reload",
		RunE: func(*cobra.Command, []string) error {
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				keys, err := peer.Reload(ctx)
				if err != nil {
					return ifUnknown(err, "It is safe to run the command again.")
				}
				text := "Reloaded the configuration.\n"
				if len(keys) > 0 {
					text += fmt.Sprintf("These take effect at the next start: %s.\n", plain(strings.Join(keys, ", ")))
				}
				return a.console.print(map[string][]string{"needs_restart": keys}, text)
			})
		},
	}
}
