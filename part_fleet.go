package kith

import (
	"context"
	"encoding/json"
	"errors"
	"runtime"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/expr"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	"example.com/kith/overlay/fleet"
	"example.com/kith/server"
)

func (n *Node) startFleet(context.Context) error {
	_, err1 := n.Respond("ping", func(context.Context, Query) ([]byte, error) { return []byte("pong"), nil })
	_, err2 := n.Respond("info", n.describe(time.Now()))
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	n.fleet = fleet.Start(fleet.Config{
		Network: n.network, Roster: roster{n.monitor}, Name: n.cfg.Name, Responders: &n.responders, Logger: n.cfg.Logger,
	})
	unwatch := n.monitor.Watch(func(m monitor.Member) { n.fleet.MemberChanged(fleetMember(m)) })
	n.onClose(func() error {
		unwatch()
		return n.fleet.Close()
	})
	n.serve(server.Fleet(n.fleet))
	n.serve(server.Monitor(n.network, n.monitor, n.fleet))
	return nil
}

// describe answers the info query.
func (n *Node) describe(started time.Time) Responder {
	return func(context.Context, Query) ([]byte, error) {
		self, _ := n.monitor.Member(n.network.ID())
		labels := self.Labels
		if labels == nil {
			labels = map[string]string{}
		}
		return json.Marshal(map[string]any{
			"version": overlay.Version(), "os": runtime.GOOS, "arch": runtime.GOARCH, "cpus": runtime.NumCPU(),
			"uptime_seconds": int(time.Since(started).Seconds()), "labels": labels,
		})
	}
}

// roster shows the monitor's members to the fleet.
type roster struct{ monitor *monitor.Monitor }

func (r roster) Members() (members []fleet.Member) {
	for _, m := range r.monitor.Members() {
		members = append(members, fleetMember(m))
	}
	return members
}

func (r roster) Informed() bool {
	_, informed := r.monitor.Group(0)
	return informed
}

func (r roster) Member(id peer.ID) (fleet.Member, bool) {
	m, ok := r.monitor.Member(id)
	return fleetMember(m), ok
}

func fleetMember(m monitor.Member) fleet.Member {
	return fleet.Member{
		ID: m.ID, Name: m.Name, Dead: m.State == monitor.Dead, Left: m.State == monitor.Left,
		Labels: m.Labels, ARP: expr.ARP(m.ARP), RTT: m.RTT,
	}
}
