package kith

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	"example.com/kith/api/client"
	"example.com/kith/monitor"
	"example.com/kith/overlay/fleet"
	"example.com/kith/plugins/local"
	"example.com/kith/server"
)

// startLocalPlugins runs the probes, connectors, handlers and responders of the
// configuration.
func (n *Node) startLocalPlugins(context.Context) error {
	n.extensions = local.New(local.Config{Publish: n.directory.Publish, Responders: &n.responders, Logger: n.cfg.Logger})
	stopMembers := n.monitor.Watch(func(m monitor.Member) { n.extensions.Notify(n.memberEvent(m)) })
	stopBroadcasts := n.fleet.Watch(func(e fleet.Event) { n.extensions.Notify(broadcastEvent(e)) })
	n.onClose(func() error {
		stopMembers()
		stopBroadcasts()
		return n.extensions.Close()
	})
	n.serve(server.LocalPlugins(n.extensions))
	var running []runningPlugin
	declare := func(cfg Config) (err error) {
		running, err = n.replacePlugins(running, cfg.Plugins.declared())
		return err
	}
	n.onReload("plugins", declare)
	return declare(n.cfg)
}

type runningPlugin struct {
	declaredPlugin
	remove func()
}

// replacePlugins leaves alone those whose settings are the same.
func (n *Node) replacePlugins(before []runningPlugin, wanted []declaredPlugin) (after []runningPlugin, err error) {
	for _, p := range before {
		if i := slices.IndexFunc(wanted, func(w declaredPlugin) bool { return reflect.DeepEqual(w, p.declaredPlugin) }); i >= 0 {
			after, wanted = append(after, p), slices.Delete(wanted, i, i+1)
		} else {
			p.remove()
		}
	}
	for _, p := range wanted {
		remove, failed := p.addTo(n.extensions, n.cfg.DataDir)
		if err = errors.Join(err, failed); failed == nil {
			after = append(after, runningPlugin{p, remove})
		}
	}
	return after, err
}

func (n *Node) memberEvent(m monitor.Member) client.Event {
	labels := map[string]string{}
	maps.Copy(labels, m.Labels)
	return client.Event{Time: time.Now().UTC(), Kind: client.MemberEvent, Member: &client.Member{
		ID: m.ID.String(), Name: m.Name, State: client.State(m.State.String()), Labels: labels, ARP: client.ARP(m.ARP),
		Local: m.ID == n.network.ID(), RTT: m.RTT, Since: m.Since, Updated: m.Updated,
	}}
}

func broadcastEvent(e fleet.Event) client.Event {
	return client.Event{Time: time.Now().UTC(), Kind: client.BroadcastEvent, Broadcast: &client.Broadcast{
		Name: e.Name, Payload: append([]byte{}, e.Payload...), Text: string(e.Payload), PeerID: e.From, PeerName: e.FromName,
	}}
}
