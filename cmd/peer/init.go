package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"example.com/kith"
)

func initCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "init",
		Short: "Found a new network",
		Long: `Found a new network, with this peer as its first admin. Do this on one machine
only: the others join with a token from 'peer invite'.`,
		Example: "  peer init && peer run --name ada",
		RunE: func(*cobra.Command, []string) error {
			cfg, err := a.flags.config()
			if err != nil {
				return err
			}
			id, err := kith.Init(cfg.DataDir)
			if err != nil {
				return err
			}
			return a.console.print(map[string]string{"id": id, "data_dir": cfg.DataDir}, fmt.Sprintf(
				"Founded a network in %s.\nStart this peer with `peer run`, then admit others with `peer invite`.\n", plain(cfg.DataDir)))
		},
	}
}
