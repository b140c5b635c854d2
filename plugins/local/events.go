package local

import (
	"maps"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api/client"
	"example.com/kith/monitor"
	"example.com/kith/overlay/fleet"
)

// Follow gives the handlers the changes of membership and the broadcasts that the
// peer self hears of, until stop is called.
func (h *Host) Follow(self peer.ID, members *monitor.Monitor, broadcasts *fleet.Fleet) (stop func()) {
	stopMembers := members.Watch(func(m monitor.Member) { h.Notify(memberEvent(m, self)) })
	stopBroadcasts := broadcasts.Watch(func(e fleet.Event) { h.Notify(broadcastEvent(e)) })
	return func() {
		stopMembers()
		stopBroadcasts()
	}
}

func memberEvent(m monitor.Member, self peer.ID) client.Event {
	labels := map[string]string{}
	maps.Copy(labels, m.Labels)
	return client.Event{Time: time.Now().UTC(), Kind: client.MemberEvent, Member: &client.Member{
		ID: m.ID.String(), Name: m.Name, State: client.State(m.State.String()), Labels: labels, ARP: client.ARP(m.ARP),
		Local: m.ID == self, RTT: m.RTT, Since: m.Since, Updated: m.Updated,
	}}
}

func broadcastEvent(e fleet.Event) client.Event {
	return client.Event{Time: time.Now().UTC(), Kind: client.BroadcastEvent, Broadcast: &client.Broadcast{
		Name: e.Name, Payload: append([]byte{}, e.Payload...), Text: string(e.Payload), PeerID: e.From, PeerName: e.FromName,
	}}
}
