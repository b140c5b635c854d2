package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"example.com/kith"
	"example.com/kith/api"
	"example.com/kith/api/client"
)

type salvageResult struct {
	kith.Salvaged
	SetAside string `json:"set_aside,omitempty"`
}

func salvageCommand(a *app) *cobra.Command {
	var flags objectFlags
	var setAside bool
	cmd := &cobra.Command{
		Use:   "salvage DIR FILE",
		Short: "Turn what is readable in a damaged store into a backup",
		Long: `Write a backup of whatever is readable of one group in a damaged store, and name
what is not. DIR is a store, such as store.damaged, or the data directory of a peer
that is stopped. It needs no running peer, and changes nothing in DIR unless
--set-aside is given. Load the backup with 'peer restore'.`,
		Example: `  peer salvage /var/lib/kith main.kith --set-aside
  peer salvage /var/lib/kith/store.damaged ledger.kith --group ledger`,
		RunE: func(_ *cobra.Command, args []string) error {
			if args[1] == "-" {
				return api.Errorf(api.ErrInvalid, "standard output names what is lost; give the backup a file")
			}
			var result salvageResult
			err := writeWhole(args[1], func(w io.Writer) (err error) {
				result.Salvaged, err = kith.Salvage(args[0], flags.group, w)
				return err
			})
			if err == nil && setAside {
				result.SetAside, err = kith.SetAsideStore(args[0])
			}
			if err != nil {
				return err
			}
			return a.console.print(result, result.describe(args[1]))
		},
	}
	flags.addGroup(cmd)
	cmd.Flags().BoolVar(&setAside, "set-aside", false, "then rename the store, so that the peer starts with an empty one")
	return cmd
}

func (r salvageResult) describe(file string) string {
	var text strings.Builder
	fmt.Fprintf(&text, "Saved %s to %s.\n", describeSummary(client.BackupSummary{Group: r.Group, Objects: r.Objects}), plain(file))
	if len(r.Lost)+len(r.Doubts) == 0 {
		text.WriteString("All of it was readable.\n")
	}
	for _, name := range r.Lost {
		fmt.Fprintf(&text, "Lost: %s\n", plain(name))
	}
	for _, doubt := range r.Doubts {
		fmt.Fprintf(&text, "In doubt: %s.\n", plain(doubt))
	}
	for _, group := range r.OtherGroups {
		fmt.Fprintf(&text, "The store also holds the group %s; save it with --group.\n", plain(group))
	}
	if r.SetAside != "" {
		fmt.Fprintf(&text, "The store is set aside as %s. Start the peer, and run `peer restore`.\n", plain(r.SetAside))
	}
	return text.String()
}
