package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"example.com/kith"
)

func adoptCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "adopt",
		Short: "Accept a data directory that was moved from another machine",
		Long: `Confirm that a data directory was moved here as it was when its peer last stopped.
It then runs on this machine, and its replicas vote without first catching up from
the others. The peer may be running. Never run the original again.

Never adopt an older copy, such as one from a disk snapshot: it may lack writes that
were acknowledged.`,
		Example: "  peer adopt --data-dir /var/lib/kith && peer run --data-dir /var/lib/kith",
		RunE: func(*cobra.Command, []string) error {
			cfg, err := a.flags.config()
			if err != nil {
				return err
			}
			if err := kith.Adopt(cfg.DataDir); err != nil {
				return err
			}
			return a.console.print(map[string]string{"data_dir": cfg.DataDir}, fmt.Sprintf(
				"%s now belongs to this machine. Delete the original, and start this one with `peer run` unless it is running.\n", plain(cfg.DataDir)))
		},
	}
}
