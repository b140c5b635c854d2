package main

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"example.com/kith/overlay"
)

func versionCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Show this program's version",
		Long:  "Show this program's version. 'peer query info' shows those that the members run.",
		Example: `  peer version
  peer version --json | jq -r .version`,
		RunE: func(*cobra.Command, []string) error {
			return a.console.print(
				map[string]string{"version": overlay.Version(), "go": runtime.Version(), "os": runtime.GOOS, "arch": runtime.GOARCH},
				fmt.Sprintf("peer %s (%s, %s/%s)\n", overlay.Version(), runtime.Version(), runtime.GOOS, runtime.GOARCH))
		},
	}
}
