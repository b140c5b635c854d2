package kith

import (
	"context"

	"example.com/kith/overlay"
)

func (n *Node) openOverlay(context.Context) (err error) {
	cfg := overlay.Config{Dir: n.cfg.DataDir, Token: n.cfg.Token, Logger: n.cfg.Logger}
	if cfg.Listen, err = parseAddrs("listen", n.cfg.Listen); err != nil {
		return err
	}
	if cfg.Bootstrap, err = parseAddrs("bootstrap", n.cfg.Bootstrap); err != nil {
		return err
	}
	if n.network, err = overlay.Open(cfg); err != nil {
		return err
	}
	n.onClose(n.network.Close)
	return nil
}

// join comes last, so that no message arrives before the part that handles it.
func (n *Node) join(ctx context.Context) error {
	if err := n.network.Join(ctx); err != nil {
		return err
	}
	n.cfg.Logger.Info("peer is running", "name", n.cfg.Name, "id", n.network.ID(), "addrs", n.network.Addrs(), "data_dir", n.cfg.DataDir)
	return nil
}
