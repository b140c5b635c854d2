package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

func putCommand(a *app) *cobra.Command {
	var flags objectFlags
	var ttl time.Duration
	cmd := &cobra.Command{
		Use:        "put NAME VALUE|-",
		SuggestFor: []string{"set", "write"},
		Short:      "Store a value",
		Long:       "Store a value under a name, where every peer can get it. If VALUE is -, standard\ninput is stored, up to 1 GiB.",
		Example: `  peer put motd "back at noon"
  peer put logo.png - < logo.png
  peer put owner ada --if-version 0
  peer put session/42 ada --ttl 30m`,
		RunE: func(cmd *cobra.Command, args []string) error {
			value, err := a.console.input(args[1])
			if err != nil {
				return err
			}
			flags.streamed = len(value) > api.MaxValueBytes
			if !flags.streamed {
				a.caller.allowFor(len(value))
			}
			return a.caller.write(&flags, func(ctx context.Context, peer *client.Client, opts []client.Option) error {
				if cmd.Flags().Changed("ttl") {
					opts = append(opts, client.TTL(ttl))
				}
				version, err := a.put(ctx, peer, args[0], value, opts)
				if err != nil {
					return err
				}
				return a.console.print(map[string]string{"version": strconv.FormatUint(version, 10)},
					fmt.Sprintf("Stored %s as version %d.\n", plain(args[0]), version))
			})
		},
	}
	flags.addWrite(cmd)
	flags.addGuard(cmd)
	flags.addIfVersion(cmd)
	cmd.Flags().DurationVar(&ttl, "ttl", 0, "delete the object after this long, unless it is put again")
	return cmd
}

func getCommand(a *app) *cobra.Command {
	var flags objectFlags
	var revision int64
	cmd := &cobra.Command{
		Use:   "get NAME",
		Short: "Print a value",
		Long:  "Print a value's bytes, with nothing added. The exit code is 3 if it does not exist.",
		Example: `  peer get motd
  peer get logo.png > logo.png
  peer get motd --json | jq -r .version`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("revision") {
				return a.getAtRevision(args[0], flags.group, revision)
			}
			return a.caller.transfer(func(ctx context.Context, peer *client.Client) error {
				object, err := peer.Download(ctx, args[0], client.InGroup(flags.group), client.Patience(a.flags.timeout))
				if err != nil {
					return err
				}
				defer object.Close()
				return a.console.printDownload(object)
			})
		},
	}
	flags.addGroup(cmd)
	cmd.Flags().Int64Var(&revision, "revision", 0, "in an ordered group, print the value that it had at revision `N`")
	return cmd
}
