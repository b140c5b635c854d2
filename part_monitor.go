package kith

import (
	"context"

	"example.com/kith/monitor"
	"example.com/kith/server"
)

func (n *Node) startMonitor(context.Context) (err error) {
	tuning := n.cfg.Monitor
	n.monitor, err = monitor.Start(monitor.Config{
		Network: n.network, Store: n.store, Name: n.cfg.Name, Labels: n.cfg.Labels, Logger: n.cfg.Logger,
		Weights: monitor.Weights(tuning.Score), Suspicion: tuning.Suspicion,
		ForgetAfter: tuning.ForgetAfter, Dissemination: tuning.Dissemination,
		Meter: n.platform.Meter, Clock: n.platform.Clock, Seed: n.platform.Seed,
	})
	if err != nil {
		return err
	}
	n.onClose(n.monitor.Close)
	n.serve(server.Network(n.network, n.monitor, n.leave))
	return nil
}
