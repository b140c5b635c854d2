package link

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
)

// openConn is a connection that is open, and nothing more.
type openConn struct{ network.Conn }

func (openConn) RemotePeer() peer.ID           { return "member" }
func (openConn) RemoteMultiaddr() ma.Multiaddr { return ma.StringCast("/ip4/127.0.0.1/tcp/1") }
func (openConn) Stat() network.ConnStats       { return network.ConnStats{} }
func (openConn) IsClosed() bool                { return false }

func TestAStreamThatIsAheadOfItsConnectionWaitsForTheHello(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c openConn
		table := NewTable(nil, func(id peer.ID) bool { return id == c.RemotePeer() }, func(peer.ID, bool) {})
		admitted := make(chan bool, 1)
		go func() { admitted <- table.Await(c.RemotePeer(), time.Minute) }()
		synctest.Wait()
		table.Arrive(c, time.Minute)
		table.Admit(&Link{Conn: c})
		if !<-admitted {
			t.Error("the stream was refused")
		}
		if start := time.Now(); table.Await("absent", time.Hour) || time.Since(start) > 0 {
			t.Error("a peer with no connection was admitted, or waited for")
		}
	})
}
