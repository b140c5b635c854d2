package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/settings"
)

func nearbyCommand(a *app) *cobra.Command {
	var attrTexts []string
	cmd := &cobra.Command{
		Use:   "nearby",
		Short: "List the resources that this peer has heard of",
		Long: `List the resources that this peer has heard of, nearest first. It asks nobody, so
in a large network far ones are missing; 'peer find' searches for those. If none has
the attributes, it says where some probably are, and a later try may list them.`,
		Example: "  peer nearby --attr kind=gpu",
		RunE: func(*cobra.Command, []string) error {
			attrs, err := settings.Pairs(attrTexts)
			if err != nil {
				return api.Errorf(api.ErrInvalid, "--attr: %w", err)
			}
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				nearby, err := peer.Nearby(ctx, attrs)
				if err != nil {
					return err
				}
				return a.console.print(nearby, nearbyText(nearby))
			})
		},
	}
	cmd.Flags().StringArrayVar(&attrTexts, "attr", nil, "an attribute that they must have, as `KEY=VALUE`; repeatable")
	return cmd
}

func nearbyText(nearby client.Nearby) string {
	if len(nearby.Resources) == 0 {
		text := "This peer has heard of no such resource.\n"
		if len(nearby.Further) > 0 {
			text += fmt.Sprintf("There may be one beyond %s, %d or more hops away. Try again in a moment, or search with `peer find`.\n",
				plain(nearby.Further[0].PeerName), nearby.Further[0].Hops)
		}
		return text
	}
	rows := [][]string{{"NAME", "PEER", "HOPS", "AVAIL", "AGE", "ATTRIBUTES"}}
	for _, r := range nearby.Resources {
		rows = append(rows, []string{
			r.Name, r.PeerName, fmt.Sprint(r.Hops), fmt.Sprintf("%.2f", r.Availability),
			time.Since(r.Updated).Round(time.Second).String(), pairs(r.Attrs),
		})
	}
	if nearby.More > 0 {
		return table(rows...) + fmt.Sprintf("and %d more; narrow the list with --attr\n", nearby.More)
	}
	return table(rows...)
}
