package kith

import (
	"context"
	"fmt"

	manet "github.com/multiformats/go-multiaddr/net"

	"example.com/kith/internal/settings"
	"example.com/kith/overlay"
)

func (n *Node) openOverlay(context.Context) (err error) {
	cfg := overlay.Config{Dir: n.cfg.DataDir, Token: n.cfg.Token, MDNS: n.cfg.MDNS, PortMapping: n.cfg.PortMapping, Logger: n.cfg.Logger, Fail: n.fail}
	cfg.Wire, cfg.Clock = n.platform.Wire, n.platform.Clock
	if cfg.Announce, err = parseAddrs("announce", n.cfg.Announce); err != nil {
		return err
	}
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

func (c Config) checkAnnounce() error {
	addrs, err := parseAddrs("announce", c.Announce)
	for i, addr := range addrs {
		if len(addr) < 2 || addr[1].Value() == "0" || manet.IsIPUnspecified(addr) {
			return settings.Bad(fmt.Sprint("announce.", i), "nobody can dial %s; give a host and a port, like /dns4/hub.example.com/tcp/4747", addr)
		}
	}
	return err
}

// join comes last, so that no message arrives before the part that handles it.
func (n *Node) join(ctx context.Context) error {
	if err := n.network.Join(ctx); err != nil {
		return err
	}
	n.cfg.Logger.Info("peer is running", "name", n.cfg.Name, "id", n.network.ID(), "addrs", n.network.Addrs(), "data_dir", n.cfg.DataDir)
	return nil
}
