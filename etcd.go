package kith

import (
	"cmp"
	"context"
	"net"
	"strconv"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/settings"
	"example.com/kith/server/etcd"
)

const defaultEtcdProgress, minEtcdProgress = 5 * time.Second, 100 * time.Millisecond

func (c Config) checkEtcd() error {
	_, port, err := net.SplitHostPort(c.Etcd)
	if _, badPort := strconv.ParseUint(port, 10, 16); c.Etcd != "" && (err != nil || badPort != nil) {
		return settings.Bad("etcd", "%.100q is not HOST:PORT; write it like 127.0.0.1:2379", c.Etcd)
	}
	if err := api.CheckName("group", cmp.Or(c.EtcdGroup, api.EtcdGroup)); err != nil {
		return settings.Bad("etcd_group", "%v", err)
	}
	if c.EtcdProgressInterval != 0 && c.EtcdProgressInterval < minEtcdProgress {
		return settings.Bad("etcd_progress_interval", "%v is too short; give at least %v", c.EtcdProgressInterval, minEtcdProgress)
	}
	return nil
}

func (c Config) checkEtcdTLS() error {
	if (c.EtcdCert == "") != (c.EtcdKey == "") || c.EtcdClientCA != "" && c.EtcdCert == "" {
		return api.Errorf(api.ErrInvalid, "etcd_cert and etcd_key go together, and etcd_client_ca needs both")
	}
	return nil
}

// listenForEtcd comes before the join, so that a bad address or certificate spends no invitation.
func (n *Node) listenForEtcd(context.Context) (err error) {
	if n.cfg.Etcd == "" {
		return nil
	}
	withTLS := n.cfg.EtcdCert != ""
	n.etcd, err = etcd.Listen(etcd.Config{
		Address: n.cfg.Etcd, TLS: withTLS, Group: cmp.Or(n.cfg.EtcdGroup, api.EtcdGroup), ProgressEvery: cmp.Or(n.cfg.EtcdProgressInterval, defaultEtcdProgress),
		Network: n.network.NetworkID(), Name: n.cfg.Name, Groups: n.replication, Tokens: n.tokens, Refusals: n.api.Refusals(), Logger: n.cfg.Logger,
	})
	if err != nil {
		return err
	}
	n.onClose(n.etcd.Close)
	if !withTLS {
		return nil
	}
	useTLS := func(cfg Config) error { return n.etcd.UseTLS(cfg.EtcdCert, cfg.EtcdKey, cfg.EtcdClientCA) }
	return n.reloadable(useTLS, "etcd_cert", "etcd_key", "etcd_client_ca")
}

func (n *Node) serveEtcd(context.Context) error {
	if n.etcd == nil {
		return nil
	}
	if n.cfg.EtcdCert != "" {
		n.tokens.Follow()
	}
	n.etcd.Serve()
	n.cfg.Logger.Info("serving the etcd API", "address", n.etcd.Addr(), "group", cmp.Or(n.cfg.EtcdGroup, api.EtcdGroup))
	return nil
}
