package kith

import (
	"context"

	"example.com/kith/api/server"
	"example.com/kith/replication/locks"
)

func (n *Node) startLocks(context.Context) error {
	service := locks.Start(n.network, n.monitor, n.replication, n.platform.Clock)
	n.onClose(service.Close)
	n.serve(server.Locks(service))
	return nil
}
