package overlay

import (
	"context"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

// twinTime is how long an old connection has to prove that it is alive. It is
// well within holdTime, since the new connection's streams wait meanwhile.
const twinTime = 2 * time.Second

// findTwin looks at the member's connections from another run than l's. Most
// often the member has restarted, and they are dead and get closed. If one
// answers, findTwin tells that process and returns both addresses.
func (n *Network) findTwin(l *link.Link) []string {
	id := l.Peer()
	ctx, cancel := context.WithTimeout(n.ctx, twinTime)
	defer cancel()
	for _, old := range n.links.To(id) {
		if old.Run == l.Run {
			continue
		}
		if _, _, err := rpc.Probe(ctx, old.Conn, twinTime); err != nil {
			n.links.Remove(old.Conn, err)
			n.links.Close(old.Conn)
			continue
		}
		twins := []string{old.Conn.RemoteMultiaddr().String(), l.Conn.RemoteMultiaddr().String()}
		n.tellOfTwin(old.Conn, twins)
		n.reportTwins(id, twins)
		return twins
	}
	return nil
}

func (n *Network) tellOfTwin(c network.Conn, twins []string) {
	ctx, cancel := context.WithTimeout(n.ctx, twinTime)
	defer cancel()
	// If this is lost, it is said again when the twin next dials.
	_ = rpc.Exchange(ctx, c, rpc.ProbeProtocol, &pb.Probe{Twins: twins}, &pb.Probe{}, rpc.SmallMessage)
}

// heardOfTwin takes a member's word that this peer is running twice.
func (n *Network) heardOfTwin(twins []string) {
	if len(twins) == 2 {
		n.reportTwins(n.ID(), twins)
	}
}

func (n *Network) reportTwins(id peer.ID, twins []string) {
	detail := describeTwins(id, twins)
	if _, known := n.twins.Swap(id, detail); !known {
		n.log.Error(detail)
		n.events.emit(Event{Kind: Duplicated, Peer: id, Detail: detail})
	}
}

func describeTwins(id peer.ID, twins []string) string {
	return fmt.Sprintf("identity %s is running twice, at %s and at %s", id, link.Printable(twins[0]), link.Printable(twins[1]))
}

func (n *Network) allTwins() map[peer.ID]string {
	all := map[peer.ID]string{}
	for id, detail := range n.twins.Range {
		all[id.(peer.ID)] = detail.(string)
	}
	return all
}

// Duplicated reports whether this peer's identity has been seen running twice
// since it started, and where.
func (n *Network) Duplicated() (detail string, ok bool) {
	detail, ok = n.allTwins()[n.ID()]
	return detail, ok
}
