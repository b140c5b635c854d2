package kith

import (
	"context"
	"maps"
	"path/filepath"
	"slices"

	"example.com/kith/plugins"
	"example.com/kith/replication/types"
	"example.com/kith/server"
)

// startPlugins lets computations use the network's WebAssembly types.
func (n *Node) startPlugins(context.Context) error {
	n.library = plugins.New(plugins.Config{
		Ledger: n.replication.Ledger(), Read: n.replication.ReadLedger,
		IsAdmin:  func() bool { return n.network.IsAdmin(n.network.ID()) },
		Reserved: slices.AppendSeq(slices.Collect(maps.Keys(types.Builtins())), maps.Keys(n.cfg.Operations)),
		CacheDir: filepath.Join(n.cfg.DataDir, "plugins"), Logger: n.cfg.Logger,
	})
	n.onClose(n.library.Close)
	n.replication.SetLibrary(n.library)
	n.serve(server.Plugins(n.library))
	return nil
}
