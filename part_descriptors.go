package kith

import (
	"context"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/descriptors"
	"example.com/kith/internal/doctor"
)

func (n *Node) watchDescriptors(context.Context) error {
	stop := descriptors.Process.Watch(func(refusal error) { n.cfg.Logger.Warn("short of descriptors", "error", refusal) })
	n.onClose(func() error {
		stop()
		return nil
	})
	return nil
}

// judgeMachine returns what is wrong with this peer's disk and descriptors.
func (n *Node) judgeMachine() []*kithv1.Finding {
	return append(n.judgeDisk(), doctor.Descriptors(descriptors.Process.Status())...)
}
