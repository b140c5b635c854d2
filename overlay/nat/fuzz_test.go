package nat

import (
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"example.com/kith/internal/run"
	"example.com/kith/internal/wire"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

// directConn is an open connection to a member on this machine.
type directConn struct{ network.Conn }

func (directConn) RemotePeer() peer.ID           { return "member" }
func (directConn) RemoteMultiaddr() ma.Multiaddr { return ma.StringCast("/ip4/127.0.0.1/tcp/1") }
func (directConn) Stat() network.ConnStats       { return network.ConnStats{} }
func (directConn) IsClosed() bool                { return false }

// FuzzRequests feeds the handlers of a member's requests. The host has no
// transport, so they dial no address that they are told.
func FuzzRequests(f *testing.F) {
	h, err := libp2p.New(libp2p.NoListenAddrs, libp2p.DisableMetrics(), libp2p.NoTransports)
	if err != nil {
		f.Fatal(err)
	}
	defer h.Close()
	stopped, over := run.NewGroup()
	stopped.Stop()
	var c directConn
	cfg := Config{
		LoopbackOnly: true, Host: h, Endpoint: rpc.NewEndpoint(stopped, h, nil), Reachability: new(Reachability),
		Links: link.NewTable(nil, nil, func(peer.ID, bool) {}), Book: link.NewBook("", h.ID(), nil),
	}
	cfg.Links.Arrive(c, time.Hour)
	cfg.Links.Admit(&link.Link{Conn: c})
	punch, dialBack := rpc.Handle(NewUpgrader(cfg, NewDetector(cfg)).answerPunch), rpc.Handle(newDialBackServer(cfg).answer)
	for _, m := range []proto.Message{
		&pb.Punch{}, &pb.Punch{Addrs: [][]byte{{}}, Start: true}, &pb.Reachability{Inbound: 9, Udp: pb.Reachability_UDP_OPEN},
		&pb.DialBack{Addrs: [][]byte{c.RemoteMultiaddr().Bytes()}},
	} {
		whole := wire.Encode(m)
		f.Add(whole)
		f.Add(whole[:len(whole)/2])
	}
	f.Fuzz(func(t *testing.T, msg []byte) {
		_, _ = punch(over, c.RemotePeer(), msg)
		if _, err := dialBack(over, c.RemotePeer(), msg); err == nil {
			t.Fatal("a peer on loopback dialled back")
		}
		var reachability pb.Reachability
		if proto.Unmarshal(msg, &reachability) == nil {
			if s := decodeStatus(&reachability); s.Reachability == "" || s.UDP == "" {
				t.Fatalf("%v is misread", s)
			}
		}
	})
}
