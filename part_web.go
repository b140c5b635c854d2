package kith

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"sync"
	"unicode/utf8"

	"example.com/kith/internal/settings"
	"example.com/kith/server/web"
)

// minPassword is all that slows a guesser down.
const minPassword = 12

var hostName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\w.-]+$`) })

func (c Config) checkHTTP() error {
	if c.HTTP != "" {
		_, port, err := net.SplitHostPort(c.HTTP)
		if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil {
			return settings.Bad("http", "%.100q is not HOST:PORT; write it like 127.0.0.1:4780", c.HTTP)
		}
	}
	if c.HTTPPassword != "" && utf8.RuneCountInString(c.HTTPPassword) < minPassword {
		return settings.Bad("http_password", "the password is too short; give at least %d characters", minPassword)
	}
	for i, host := range c.HTTPHosts {
		if _, err := netip.ParseAddr(host); err != nil && !hostName().MatchString(host) {
			return settings.Bad(fmt.Sprint("http_hosts.", i), "%.100q is not a host name; write it like kith.example.com, with no scheme or port", host)
		}
	}
	return nil
}

func (c Config) webAccess() web.Access {
	return web.Access{Addr: c.HTTP, Password: c.HTTPPassword, Hosts: c.HTTPHosts}
}

func (n *Node) startWeb(context.Context) error {
	if n.cfg.HTTP == "" {
		return nil
	}
	n.replication.KeepTraces()
	dashboard, err := web.Start(web.Config{
		Access: n.cfg.webAccess(), Client: n.client, Groups: n.replication, Tasks: n.tasks, Disk: n.store,
		Known: n.monitor.Known, Ready: n.ready, Meter: n.meter, Logger: n.cfg.Logger,
	})
	if err != nil {
		return err
	}
	n.onClose(dashboard.Close)
	n.cfg.Logger.Info("serving the dashboard", "url", dashboard.URL())
	return nil
}

func (n *Node) ready() error {
	select {
	case <-n.done:
		return errors.New("the peer is no longer a member")
	default:
	}
	if !n.api.IsReady() {
		return errors.New("the peer has not joined its network yet")
	}
	return nil
}
