package kith

import (
	"context"

	"example.com/kith/internal/descriptors"
)

func (n *Node) watchDescriptors(context.Context) error {
	n.onStop(descriptors.Process.Watch(func(refusal error) { n.cfg.Logger.Warn("short of descriptors", "error", refusal) }))
	return nil
}
