package kith

import (
	"context"

	"example.com/kith/discovery"
	"example.com/kith/server"
)

func (n *Node) startDiscovery(context.Context) (err error) {
	n.directory, err = discovery.Start(discovery.Config{
		Network: n.network, Store: n.store, Monitor: n.monitor, Logger: n.cfg.Logger, MaxGroups: n.cfg.LocationGroups,
		Seed: n.platform.Seed,
	})
	if err != nil {
		return err
	}
	n.onClose(n.directory.Close)
	n.serve(server.Resources(n.directory))
	if n.cfg.DNS != "" {
		stop, err := n.directory.ServeDNS(n.cfg.DNS, n.fail)
		if err != nil {
			return err
		}
		n.onClose(stop)
	}
	declare := func(cfg Config) error { return n.directory.Publish("configuration", cfg.resourceSpecs()) }
	return n.reloadable(declare, "resources")
}
