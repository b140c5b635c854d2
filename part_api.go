package kith

import (
	"context"

	"example.com/kith/api/client"
	"example.com/kith/api/server"
)

func (n *Node) startAPI(context.Context) (err error) {
	if n.api, err = server.Start(n.cfg.DataDir, n.cfg.Logger, n.services...); err != nil {
		return err
	}
	n.onClose(n.api.Close)
	n.client = client.NewWithTransport(n.api.Transport())
	return nil
}
