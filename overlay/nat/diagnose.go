package nat

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/platform"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

// Diagnoser measures this peer's reachability and its links, for Findings.
type Diagnoser struct {
	clock        platform.Clock
	loopbackOnly bool
	book         *link.Book
	dialer       *link.Dialer
	detector     *Detector
	relays       *Relays
	examine      *rpc.Service
	version      string
	duplicates   func() []string
}

// NewDiagnoser returns a diagnoser, and begins to answer those of other members.
// version and duplicates are for the SelfReport.
func NewDiagnoser(cfg Config, detector *Detector, relays *Relays, version string, duplicates func() []string) *Diagnoser {
	answer := func(context.Context, peer.ID, *pb.Reachability) (*pb.Reachability, error) {
		return cfg.Reachability.encode(), nil
	}
	return &Diagnoser{
		clock: cfg.Clock, loopbackOnly: cfg.LoopbackOnly, book: cfg.Book, dialer: cfg.Dialer, detector: detector, relays: relays,
		examine: cfg.Endpoint.Service("overlay.examine", rpc.SmallMessage, rpc.Handle(answer)), version: version, duplicates: duplicates,
	}
}

// Status is a peer's Reachability in words. A field is "unknown"
// until a member at another site has helped to test it.
type Status struct {
	// Reachability is "public" if other sites can dial the peer, "hidden" if
	// not, and "loopback" if it listens on nothing else.
	Reachability string
	// UDP is "open", "blocked", or "remapped" behind a NAT that changes ports.
	UDP string
}

func decodeStatus(m *pb.Reachability) Status {
	p := Status{Reachability: "unknown", UDP: "unknown"}
	switch m.GetInbound() {
	case pb.Reachability_INBOUND_OPEN:
		p.Reachability = "public"
	case pb.Reachability_INBOUND_CLOSED:
		p.Reachability = "hidden"
	}
	switch m.GetUdp() {
	case pb.Reachability_UDP_OPEN:
		p.UDP = "open"
	case pb.Reachability_UDP_BLOCKED:
		p.UDP = "blocked"
	case pb.Reachability_UDP_REMAPPED:
		p.UDP = "remapped"
	}
	return p
}

// SelfReport is the result of Examine.
type SelfReport struct {
	Status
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
func (d *Diagnoser) Examine(ctx context.Context) SelfReport {
	if !d.loopbackOnly {
		d.detector.detect(ctx)
	}
	return d.LastExamined()
}

// LastExamined is Examine without a new test.
func (d *Diagnoser) LastExamined() SelfReport {
	status := Status{Reachability: "loopback", UDP: "unknown"}
	if !d.loopbackOnly {
		status = decodeStatus(d.detector.reachability.encode())
	}
	return SelfReport{
		Status: status, Version: d.version, Outside: d.book.Site(), Relays: d.relays.ids(),
		Duplicates: d.duplicates(),
	}
}

// LinkReport is the result of ExamineLink.
type LinkReport struct {
	// Err says why there is no working connection. The rest is then unset.
	Err error
	// Refused says that the member answered, but one side rejected the other.
	Refused bool

	Path    link.Path
	Since   time.Time // when the connection opened
	RTT     time.Duration
	Skew    time.Duration // how far the member's clock is ahead of this peer's
	Version string
	Status  Status // the member's
}

// ExamineLink connects to a member and measures the connection.
func (d *Diagnoser) ExamineLink(ctx context.Context, id peer.ID) LinkReport {
	earlier := d.dialer.LastError(id)
	l, err := d.dialer.Connect(ctx, id)
	if err != nil {
		if ctx.Err() != nil && earlier != nil {
			err = earlier
		}
		return LinkReport{Err: err, Refused: errors.As(err, new(link.RefusalError))}
	}
	report := LinkReport{Version: l.Software, Since: l.Conn.Stat().Opened}
	// The quickest of a few probes has waited least in queues.
	for i := range 3 {
		rtt, clock, err := rpc.Probe(ctx, l.Conn, link.DialTimeout)
		if err != nil && i == 0 {
			return LinkReport{Err: errors.New("it is connected, but does not answer")}
		}
		if err == nil && (i == 0 || rtt < report.RTT) {
			report.RTT, report.Skew = rtt, clock.Sub(d.clock.Now().Add(-rtt/2))
		}
	}
	report.Path = l.Path()
	status, _ := rpc.Call[pb.Reachability](ctx, d.examine, id, &pb.Reachability{}) // else it is unknown
	report.Status = decodeStatus(status)
	return report
}
