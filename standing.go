package kith

import (
	"context"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/internal/access"
	"example.com/kith/overlay/guest"
	"example.com/kith/server"
	"example.com/kith/tasks"
)

// startStanding serves schedules and kept tasks. It comes after the tokens, whose grants it checks.
func (n *Node) startStanding(context.Context) error {
	n.standing = tasks.StartStanding(n.tasks, tasks.StandingConfig{
		Replicas: func() []peer.ID { return n.replication.KnownTraits(api.MainGroup).Members },
		Grants: func(ctx context.Context, role access.Role, id string) (access.Grants, error) {
			if role == access.Token {
				return n.tokens.Grants(ctx, id)
			}
			return guest.ReadGrants(ctx, n.replication, id)
		},
		Logger: n.cfg.Logger,
	})
	n.onClose(n.standing.Close)
	n.serve(server.StandingTasks(n.standing))
	return nil
}
