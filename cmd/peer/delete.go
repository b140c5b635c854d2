package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/display"
)

func deleteCommand(a *app) *cobra.Command {
	var flags objectFlags
	var prefix string
	var force bool
	cmd := &cobra.Command{
		Use:        "delete NAME",
		SuggestFor: []string{"rm", "remove"},
		Short:      "Delete an object, or all under a prefix",
		Long:       "Delete an object. With --prefix in place of NAME, delete all whose names begin so.\nThat is no transaction: an object that is put meanwhile may stay.",
		Example: `  peer delete motd
  peer delete --prefix sessions/`,
		Args: func(cmd *cobra.Command, args []string) error {
			switch given := cmd.Flags().Changed; {
			case !given("prefix"):
				return argsAsInUse(cmd, args)
			case len(args) > 0:
				return errors.New("give either NAME or --prefix")
			case given("id") || given("if-version"):
				return errors.New("--id and --if-version are for one object, not for --prefix")
			}
			return nil
		},
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return a.deletePrefix(&flags, prefix, force)
			}
			return a.caller.write(&flags, func(ctx context.Context, peer *client.Client, opts []client.Option) error {
				if err := peer.Delete(ctx, args[0], opts...); err != nil {
					return err
				}
				return a.console.print(map[string]string{"name": args[0]}, fmt.Sprintf("Deleted %s.\n", plain(args[0])))
			})
		},
	}
	flags.addWrite(cmd)
	flags.addGuard(cmd)
	flags.addIfVersion(cmd)
	cmd.Flags().StringVar(&prefix, "prefix", "", "delete every object whose name begins with this `PREFIX`")
	cmd.Flags().BoolVar(&force, "force", false, "allow an empty prefix, which deletes every object of the group")
	allowEmpty(cmd, "prefix") // it needs --force
	return cmd
}

func (a *app) deletePrefix(flags *objectFlags, prefix string, force bool) error {
	if prefix == "" && !force { // a script's unset variable must not empty the group
		return api.Errorf(api.ErrInvalid, "--prefix is empty, which means every object of the group; add --force if that is meant")
	}
	opts, err := flags.guardOptions()
	if err != nil {
		return err
	}
	return a.caller.transfer(func(ctx context.Context, peer *client.Client) error {
		deleted, err := peer.DeletePrefix(ctx, prefix, append(opts, client.InGroup(flags.group), client.Patience(a.flags.timeout))...)
		if err != nil {
			return errors.Join(err, fmt.Errorf("at least %s had been deleted by then; it is safe to run the command again", display.Count(deleted, "object")))
		}
		return a.console.print(map[string]int{"deleted": deleted}, fmt.Sprintf("Deleted %s.\n", display.Count(deleted, "object")))
	})
}
