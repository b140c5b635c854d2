package overlay

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/api"
	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
)

const (
	meshTick = 250 * time.Millisecond
	// lostDialPause spaces a well-connected peer's dials of members that it
	// has lost, which is how the halves of a large network find each other.
	lostDialPause = 5 * time.Second
	// digestPause spaces the comparisons that repair a lost revocation.
	digestPause = 5 * time.Second
)

// stayConnected dials members, spreads this peer's addresses and saves the book.
func (n *Network) stayConnected() {
	var filled, compared time.Time
	announced := n.ownContact()
	for {
		if len(n.links.IDs()) < link.MeshSize || time.Since(filled) > lostDialPause {
			filled = time.Now()
			n.dialer.FillMesh(n.relays.WantsMore())
		}
		if ids := n.links.IDs(); len(ids) > 0 && time.Since(compared) > digestPause {
			compared = time.Now()
			n.sendNews(&pb.News{RevocationsDigest: n.self.authority.Digest()}, ids[rand.N(len(ids))])
		}
		announced = n.announce(announced)
		if err := n.book.Save(); err != nil {
			n.log.Warn("cannot save the remembered peers", "error", err)
		}
		select {
		case <-time.After(meshTick):
		case <-n.dialer.Woken():
		case <-n.ctx.Done():
			return
		}
	}
}

// announce tells the connected members if this peer's contact has changed.
func (n *Network) announce(before link.Contact) link.Contact {
	now := n.ownContact()
	if !maddr.Equal(before.Announced, now.Announced) {
		n.events.emit(Event{Kind: AddrsChanged, Peer: n.ID()})
	}
	if !link.SameContact(before, now) {
		n.sendNews(&pb.News{Contacts: []*pb.Contact{now.Encode()}}, n.links.IDs()...)
	}
	return now
}

// Dial connects to the peer at addr, which ends in /p2p/ID, trying until ctx
// ends. The peer may be a member, or a newcomer that has a token but can reach
// no member: it then joins through this connection.
func (n *Network) Dial(ctx context.Context, addr ma.Multiaddr) (peer.ID, error) {
	info, err := maddr.ParsePeer(addr)
	if err != nil {
		return "", err
	}
	if err := n.dialer.KeepTrying(ctx, info, func(error) {}); err != nil {
		return "", api.Errorf(api.ErrUnavailable, "cannot connect to %s: %w", info.Addrs[0], err)
	}
	return info.ID, nil
}

func (n *Network) tryBootstrap(info peer.AddrInfo) {
	var once sync.Once
	_ = n.dialer.KeepTrying(n.ctx, info, func(err error) {
		once.Do(func() {
			n.log.Warn("cannot use a bootstrap address", "address", info.Addrs[0], "peer", info.ID, "error", err)
		})
	})
}
