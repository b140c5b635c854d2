package rpc

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"

	"example.com/kith/internal/platform"
	pb "example.com/kith/overlay/overlaypb"
)

// ProbeProtocol is an echo on one particular connection.
const ProbeProtocol protocol.ID = "/kith/probe/1"

const (
	// SmallMessage bounds the overlay's own requests, some of which come from strangers.
	SmallMessage = 16 << 10
	// probeTimeout is how long the asker has to send a probe, and read the reply.
	probeTimeout = 10 * time.Second
)

// Probe returns a connection's round trip, and what the clock at the other end said.
func Probe(ctx context.Context, c network.Conn, timeout time.Duration) (rtt time.Duration, clock time.Time, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var reply pb.Probe
	start := time.Now()
	if err := Exchange(ctx, c, ProbeProtocol, &pb.Probe{}, &reply, SmallMessage); err != nil {
		return 0, time.Time{}, err
	}
	return time.Since(start), time.UnixMilli(reply.ClockUnixMs), nil
}

// ServeProbes answers probes, after showing each to received.
func (e *Endpoint) ServeProbes(clock platform.Clock, received func(*pb.Probe)) {
	e.Handle(ProbeProtocol, func(s network.Stream) error {
		var request pb.Probe
		if err := ReadRequest(s, &request, SmallMessage, probeTimeout); err != nil {
			return err
		}
		received(&request)
		return WriteReply(s, &pb.Probe{ClockUnixMs: clock.Now().UnixMilli(), Observed: s.Conn().RemoteMultiaddr().Bytes()})
	})
}
