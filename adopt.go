package kith

import (
	"context"
	"path/filepath"

	"example.com/kith/overlay"
	"example.com/kith/replication"
)

// Adopt vouches that a data directory which was moved here is the latest, and
// binds it to this machine. The original must never run again. Without this,
// Start refuses a directory from another machine, and the replicas in a copy do
// not vote until they have caught up from the others.
func Adopt(dataDir string) error {
	if err := overlay.Adopt(dataDir); err != nil {
		return err
	}
	return replication.Adopt(filepath.Join(dataDir, "store"))
}

func (n *Node) inspectStore(context.Context) error {
	return replication.InspectUnopened(filepath.Join(n.cfg.DataDir, "store"))
}
