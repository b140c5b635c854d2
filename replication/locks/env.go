package locks

import (
	"math/rand/v2"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/consensus/mutex"
	pb "example.com/kith/replication/locks/lockpb"
)

// env is what every lock on a peer uses. It does not change.
type env struct {
	self    peer.ID
	store   store
	send    func(to peer.ID, message *pb.Message)
	dead    func(peer.ID) bool
	started time.Time
}

func (e *env) now() time.Duration { return time.Since(e.started) }

func (e *env) newEntry(ttl time.Duration, token bool) *pb.Entry {
	return &pb.Entry{Id: rand.Uint64() | 1, Peer: []byte(e.self), TtlMillis: ttl.Milliseconds(), Token: token}
}

func (e *env) transmit(to peer.ID, k Key, entry uint64, m mutex.Message[peer.ID]) {
	e.send(to, &pb.Message{
		Group: k.group, Name: k.name, Entry: entry, Kind: uint32(m.Kind), Requester: []byte(m.Requester),
		AskedNanos: int64(m.Asked), LeaseNanos: int64(m.Lease), First: m.Token.First, Next: m.Token.Next, End: m.Token.End,
	})
}
