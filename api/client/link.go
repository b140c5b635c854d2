package client

import (
	"context"
	"time"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
)

// Path is the way that messages to a member take.
type Path string

// The paths to a connected member.
const (
	PathLAN     Path = "lan"     // within one private network or machine
	PathDirect  Path = "direct"  // across the internet
	PathRelayed Path = "relayed" // through another member
)

// Diagnosis describes how a peer stands towards the internet and its members.
type Diagnosis struct {
	PeerRef
	Version string `json:"version"`
	// Reachability is "public", "hidden", "loopback", or "unknown" with no member at another site.
	Reachability string `json:"reachability"`
	// UDP is "open", "remapped" by a NAT that changes ports, "blocked" or "unknown".
	UDP string `json:"udp"`
	// OutsideIPs are the IPv4 addresses at which other sites see the peer.
	OutsideIPs []string `json:"outside_ips"`
	// Relays are the members through which the peer can be dialled.
	Relays []PeerRef `json:"relays"`
	// NeededBy lists the groups that have no quorum if the peer is turned off now.
	NeededBy []string `json:"needed_by"`
	Links    []Link   `json:"links"`
	// LinksOmitted counts the members of a large network that were not examined.
	LinksOmitted int       `json:"links_omitted"`
	Findings     []Finding `json:"findings"`
}

// Link is the connection to one member.
type Link struct {
	PeerRef
	// Error says why there is no working connection. The rest is then unset.
	Error string  `json:"error,omitempty"`
	Path  Path    `json:"path"`
	Relay PeerRef `json:"relay,omitzero"`
	// Transport is "tcp", "quic" or "websocket"; on a relayed path, to the relay.
	Transport string        `json:"transport"`
	Address   string        `json:"address"`
	RTT       time.Duration `json:"rtt_ns"`
	// Since is when the connection opened.
	Since time.Time `json:"since,omitzero"`
	// ClockSkew is how far the member's clock is ahead.
	ClockSkew time.Duration `json:"clock_skew_ns"`
	// The rest is as in Diagnosis, for the member.
	Version      string `json:"version"`
	Reachability string `json:"reachability"`
	UDP          string `json:"udp"`
}

// Finding is something wrong, and what to do about it.
type Finding struct {
	// Severity is "problem" if something does not work, and "note" if it could work better.
	Severity string `json:"severity"`
	Text     string `json:"text"`
	Advice   string `json:"advice"`
	// Since is when it began, if that is known.
	Since time.Time `json:"since,omitzero"`
}

func toFinding(f *kithv1.Finding) Finding {
	return Finding{f.GetSeverity(), f.GetText(), f.GetAdvice(), timeOrZero(f.GetSince())}
}

// Findings is the verdict of Diagnose on what the peer knows already. It dials nobody.
func (c *Client) Findings(ctx context.Context) ([]Finding, error) {
	res, err := read(ctx, c.links().ListFindings, &kithv1.ListFindingsRequest{})
	return convertAll(res.GetFindings(), toFinding), err
}

func (c *Client) links() kithv1connect.LinkServiceClient {
	return kithv1connect.NewLinkServiceClient(c.rpc)
}

// Diagnose tests the reachability of the client's peer and its link to one
// member, or to all if peer is empty. It needs no quorum, and takes a few
// seconds where packets are dropped.
func (c *Client) Diagnose(ctx context.Context, peer string) (Diagnosis, error) {
	res, err := read(ctx, c.links().Diagnose, &kithv1.DiagnoseRequest{Peer: peer})
	if err != nil {
		return Diagnosis{}, err
	}
	return Diagnosis{
		PeerRef: toPeerRef(res.GetPeer()), Version: res.GetVersion(), Reachability: res.GetReachability(), UDP: res.GetUdp(),
		OutsideIPs: append([]string{}, res.GetOutsideIps()...), Relays: convertAll(res.GetRelays(), toPeerRef),
		NeededBy: append([]string{}, res.GetNeededBy()...),
		Links:    convertAll(res.GetLinks(), toLink), LinksOmitted: int(res.GetLinksOmitted()),
		Findings: convertAll(res.GetFindings(), toFinding),
	}, nil
}

func toLink(l *kithv1.Link) Link {
	link := Link{
		PeerRef: toPeerRef(l.GetPeer()), Error: l.GetError(), Path: Path(l.GetPath()), Relay: toPeerRef(l.GetRelay()),
		Transport: l.GetTransport(), Address: l.GetAddress(), RTT: l.GetRtt().AsDuration(), ClockSkew: l.GetClockSkew().AsDuration(),
		Version: l.GetVersion(), Reachability: l.GetReachability(), UDP: l.GetUdp(),
	}
	if l.GetSince() != nil {
		link.Since = l.GetSince().AsTime()
	}
	return link
}

// Dial has the client's peer connect to an address that ends in /p2p/ID: that
// of a member who has moved, or of a newcomer who has a token but can reach no
// member. It returns that peer's ID.
func (c *Client) Dial(ctx context.Context, address string) (id string, err error) {
	res, err := read(ctx, c.links().Dial, &kithv1.DialRequest{Address: address})
	return res.GetId(), err
}
