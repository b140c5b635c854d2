package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"example.com/kith/api/client"
)

func revokeCommand(a *app) *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "revoke PEER",
		Short: "Expel a peer for good",
		Long: `Expel a peer for good, as when its machine is lost or stolen. Only an admin can.
Every member cuts its connections to the peer, and the invitations that the peer
issued or used are cancelled. Members whom it admitted stay, and are listed.`,
		Example: `  peer revoke laptop
  peer revoke 12D3KooWAbCd --force`,
		RunE: func(_ *cobra.Command, args []string) error {
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				r, err := peer.Revoke(ctx, args[0], force)
				if err != nil {
					return ifUnknown(err, "Run the same command again, until it succeeds.")
				}
				return a.console.print(r, describeRevocation(r))
			})
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "revoke even if a group then has no quorum")
	return cmd
}

func describeRevocation(r client.Revocation) string {
	text := fmt.Sprintf("Revoked %s.\n", peerNames(r.PeerRef))
	if len(r.CancelledInvitations) > 0 {
		text += fmt.Sprintf("Cancelled the invitations that it had issued or used: %s.\n", strings.Join(r.CancelledInvitations, ", "))
	}
	if len(r.Kept) > 0 {
		text += fmt.Sprintf("It had admitted these peers, which stay; revoke any that you do not know: %s.\n", peerNames(r.Kept...))
	}
	return text
}

// peerNames lists peers by name, or by ID where the name is not known.
func peerNames(peers ...client.PeerRef) string {
	names := make([]string, len(peers))
	for i, p := range peers {
		names[i] = plain(cmp.Or(p.Name, p.ID))
	}
	return strings.Join(names, ", ")
}
