package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"example.com/kith"
)

func adoptCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "adopt",
		Short: "Bind a data directory that was moved here to this machine",
		Long: `Bind a data directory to this machine. A directory runs only on the machine that
made it, because two copies of one replica could vote twice. Stop the peer, move
the directory, and adopt it here. Never run the original again.`,
		Example: "  peer adopt --data-dir /var/lib/kith && peer run --data-dir /var/lib/kith",
		RunE: func(*cobra.Command, []string) error {
			cfg, err := a.config()
			if err != nil {
				return err
			}
			if err := kith.Adopt(cfg.DataDir); err != nil {
				return err
			}
			return a.print(map[string]string{"data_dir": cfg.DataDir}, fmt.Sprintf(
				"%s now belongs to this machine. Delete the original, and start this one with `peer run`.\n", plain(cfg.DataDir)))
		},
	}
}
