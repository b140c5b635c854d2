package kith

import (
	"context"

	"example.com/kith/overlay/fleet"
	"example.com/kith/server"
)

func (n *Node) startFleet(context.Context) error {
	if err := server.AnswerQueries(&n.responders, n.network, n.monitor); err != nil {
		return err
	}
	roster := n.monitor.Roster()
	n.fleet = fleet.Start(fleet.Config{
		Network: n.network, Roster: roster, Name: n.cfg.Name, Responders: &n.responders, Logger: n.cfg.Logger,
	})
	n.onClose(n.fleet.Close)
	n.onStop(roster.Watch(n.fleet.MemberChanged))
	n.serve(server.Fleet(n.fleet))
	n.serve(server.Monitor(n.network, n.monitor, n.fleet))
	return nil
}
