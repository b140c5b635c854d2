package overlay

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
)

// Path returns the path to a member, if it is connected.
func (n *Network) Path(id peer.ID) (link.Path, bool) {
	l, ok := n.links.Get(id)
	if !ok {
		return link.Path{}, false
	}
	return l.Path(), true
}

// Position is how a peer stands towards the internet. A field is "unknown"
// until a member at another site has helped to test it.
type Position struct {
	// Reachability is "public" if other sites can dial the peer, "hidden" if
	// not, and "loopback" if it listens on nothing else.
	Reachability string
	// UDP is "open", "blocked", or "remapped" behind a NAT that changes ports.
	UDP string
}

func decodePosition(m *pb.Position) Position {
	p := Position{Reachability: "unknown", UDP: "unknown"}
	switch m.GetInbound() {
	case pb.Position_INBOUND_OPEN:
		p.Reachability = "public"
	case pb.Position_INBOUND_CLOSED:
		p.Reachability = "hidden"
	}
	switch m.GetUdp() {
	case pb.Position_UDP_OPEN:
		p.UDP = "open"
	case pb.Position_UDP_BLOCKED:
		p.UDP = "blocked"
	case pb.Position_UDP_REMAPPED:
		p.UDP = "remapped"
	}
	return p
}

// SelfReport is the result of Examine.
type SelfReport struct {
	Position
	Version string
	// Outside lists the IPv4 addresses at which other sites see this peer.
	Outside []netip.Addr
	// Relays lists the members through which this peer can be dialled.
	Relays []peer.ID
	// Duplicates describes each identity that was seen running twice.
	Duplicates []string
}

// Examine tests this peer's reachability afresh, which takes a few seconds
// where a firewall drops packets. If ctx ends first, the last results stand.
func (n *Network) Examine(ctx context.Context) SelfReport {
	position := Position{Reachability: "loopback", UDP: "unknown"}
	if !n.policy.LoopbackOnly {
		n.survey(ctx)
		position = decodePosition(n.place.position())
	}
	return SelfReport{
		Position: position, Version: softwareVersion(), Outside: n.book.Site(), Relays: n.relays.ids(),
		Duplicates: slices.Sorted(maps.Values(n.allTwins())),
	}
}

// Duplicated reports whether this peer's identity has been seen running twice
// since it started, and where.
func (n *Network) Duplicated() (detail string, ok bool) {
	detail, ok = n.allTwins()[n.ID()]
	return detail, ok
}

// LinkReport is the result of ExamineLink.
type LinkReport struct {
	// Err says why there is no working connection. The rest is then unset.
	Err error
	// Refused says that the member answered, but one side rejected the other.
	Refused bool

	Path     link.Path
	Since    time.Time // when the connection opened
	RTT      time.Duration
	Skew     time.Duration // how far the member's clock is ahead of this peer's
	Version  string
	Position Position // the member's
}

// ExamineLink connects to a member and measures the connection.
func (n *Network) ExamineLink(ctx context.Context, id peer.ID) LinkReport {
	earlier := n.dialer.LastError(id)
	l, err := n.dialer.Connect(ctx, id)
	if err != nil {
		if ctx.Err() != nil && earlier != nil {
			err = earlier
		}
		return LinkReport{Err: err, Refused: errors.As(err, new(link.RefusalError))}
	}
	report := LinkReport{Version: l.Software, Since: l.Conn.Stat().Opened}
	// The quickest of a few probes has waited least in queues.
	for i := range 3 {
		rtt, skew, err := n.probe(ctx, l.Conn, link.DialTimeout)
		if err != nil && i == 0 {
			return LinkReport{Err: errors.New("it is connected, but does not answer")}
		}
		if err == nil && (i == 0 || rtt < report.RTT) {
			report.RTT, report.Skew = rtt, skew
		}
	}
	report.Path = l.Path()
	var position pb.Position
	_ = callProto(ctx, n.place.examine, id, &pb.Position{}, &position) // else it is unknown
	report.Position = decodePosition(&position)
	return report
}

// IPs returns the addresses of a member's machine, the one in use first. It
// leaves out relays, and loopback unless the member listens on nothing else.
func (n *Network) IPs(id peer.ID) (ips []netip.Addr) {
	addrs := n.Addrs()
	if id != n.ID() {
		known, _ := n.book.Get(id)
		addrs = maddr.Best(known.Addrs(), maddr.MaxAddrs)
	}
	for _, addr := range addrs {
		if ip := maddr.IP(addr); ip.IsValid() && !maddr.IsRelayed(addr) && !slices.Contains(ips, ip) {
			ips = append(ips, ip)
		}
	}
	if path, ok := n.Path(id); ok && path.Relay == "" {
		// An address that the member does not claim is its NAT's.
		if i := slices.Index(ips, maddr.IP(path.Addr)); i > 0 {
			ips[0], ips[i] = ips[i], ips[0]
		}
	}
	if slices.ContainsFunc(addrs, maddr.IsRelayed) || slices.ContainsFunc(ips, func(ip netip.Addr) bool { return !ip.IsLoopback() }) {
		return slices.DeleteFunc(ips, netip.Addr.IsLoopback)
	}
	return ips
}
