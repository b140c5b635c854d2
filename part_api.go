package kith

import (
	"context"

	"connectrpc.com/connect/v2"

	"example.com/kith/api/client"
	"example.com/kith/server"
	"example.com/kith/server/web"
)

func (n *Node) startAPI(context.Context) (err error) {
	var observers []connect.ServerInterceptor
	if n.cfg.HTTP != "" {
		n.meter = web.NewMeter()
		observers = append(observers, n.meter.Intercept)
	}
	if n.platform.NoSocket {
		n.api = server.New(observers, n.services...)
	} else if n.api, err = server.Start(n.cfg.DataDir, n.cfg.Logger, observers, n.services...); err != nil {
		return err
	}
	n.onClose(n.api.Close)
	n.client = client.NewWithTransport(n.api.Transport())
	return nil
}
