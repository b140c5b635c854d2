package kith

import (
	"context"

	"example.com/kith/replication/locks"
	"example.com/kith/server"
)

func (n *Node) startLocks(context.Context) error {
	service := locks.Start(n.network, n.monitor, n.replication, n.platform.Clock)
	n.onClose(service.Close)
	n.serve(server.Locks(service))
	return nil
}
