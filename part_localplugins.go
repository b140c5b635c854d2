package kith

import (
	"context"

	"example.com/kith/plugins/declared"
	"example.com/kith/plugins/local"
	"example.com/kith/server"
)

// startLocalPlugins runs the probes, connectors, handlers and responders of the
// configuration.
func (n *Node) startLocalPlugins(context.Context) error {
	n.extensions = local.New(local.Config{Publish: n.directory.Publish, Responders: &n.responders, Logger: n.cfg.Logger})
	n.onClose(n.extensions.Close)
	n.onStop(n.extensions.Follow(n.network.ID(), n.monitor, n.fleet))
	n.serve(server.LocalPlugins(n.extensions))
	set := declared.NewSet(n.extensions, n.cfg.DataDir)
	return n.reloadable(func(cfg Config) error { return set.Apply(cfg.Plugins) }, "plugins")
}
