package kith

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"example.com/kith/discovery"
	"example.com/kith/discovery/forward"
	"example.com/kith/discovery/proxy"
	"example.com/kith/internal/settings"
	"example.com/kith/server"
)

// ForwardConfig declares a local port that leads to a service. Only Listen is needed.
type ForwardConfig struct {
	// Listen is a HOST:PORT of this machine.
	Listen string `yaml:"listen"`
	// Service is where it leads. The default is the forward's own name.
	Service string `yaml:"service"`
	// Peer is the only holder that will do: its name or its ID.
	Peer string `yaml:"peer"`
	// UDP carries datagrams. A client's session ends after IdleTimeout without one,
	// by default a minute.
	UDP         bool          `yaml:"udp"`
	IdleTimeout time.Duration `yaml:"idle_timeout"`
}

func (c Config) forwardSpecs() map[string]forward.Spec {
	specs := map[string]forward.Spec{}
	for name, f := range c.Forwards {
		specs[name] = forward.Spec{Target: discovery.Target{Name: cmp.Or(f.Service, name), Peer: f.Peer, UDP: f.UDP}, Listen: f.Listen, Idle: f.IdleTimeout}
	}
	return specs
}

func (c Config) checkForwards() error {
	if err := discovery.CheckListen(c.Proxy); err != nil && c.Proxy != "" {
		return settings.Bad("proxy", "%v", err)
	}
	type socket struct {
		address string
		udp     bool
	}
	specs, taken := c.forwardSpecs(), map[socket]string{}
	for _, name := range slices.Sorted(maps.Keys(specs)) {
		spec := specs[name]
		if err := spec.Validate(); err != nil {
			return settings.Bad("forwards."+name, "%.64q: %v", name, err)
		}
		_, port, _ := discovery.SplitAddress(spec.Listen)
		if other, twice := taken[socket{spec.Listen, spec.UDP}]; twice && port != 0 {
			return settings.Bad("forwards."+name, "both %.64q and %.64q listen on %s", other, name, spec.Listen)
		}
		taken[socket{spec.Listen, spec.UDP}] = name
	}
	return nil
}

func (n *Node) startForwards(context.Context) error {
	set := forward.NewSet(n.dialer, n.cfg.Logger)
	n.onClose(set.Close)
	n.serve(server.Configuration(n.reloadFromSource, set))
	// A port that is taken must not keep the peer's replicas from running.
	if err := n.reloadable(func(cfg Config) error { return set.Apply(cfg.forwardSpecs()) }, "forwards"); err != nil {
		n.cfg.Logger.Warn("a forward has no port yet", "error", err)
	}
	return nil
}

func (n *Node) startProxy(context.Context) error {
	if n.cfg.Proxy == "" {
		return nil
	}
	cfg := proxy.Config{Listen: n.cfg.Proxy, Dialer: n.dialer, Refusals: n.api.Refusals(), Logger: n.cfg.Logger}
	if n.tokens != nil { // a guest knows none, so beyond loopback it admits nobody
		cfg.Authenticate = n.tokens.Authenticate
	}
	p, err := proxy.Start(cfg)
	if err != nil {
		return err
	}
	n.onClose(p.Close)
	return nil
}
