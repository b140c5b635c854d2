package overlay

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	pb "example.com/kith/overlay/overlaypb"
)

const (
	// meshSize is how many members a peer stays connected to unasked. A
	// network no larger than this is a full mesh.
	meshSize = 24
	meshTick = 250 * time.Millisecond
	// stragglerPause spaces a well-connected peer's dials of members that it
	// has lost, which is how the halves of a large network find each other.
	stragglerPause = 5 * time.Second
	// digestPause spaces the comparisons that repair a lost revocation.
	digestPause = 5 * time.Second
)

// stayConnected dials members, spreads this peer's addresses and saves the book.
func (n *Network) stayConnected() {
	var straggled, compared time.Time
	announced := n.ownContact()
	for {
		if len(n.links.ids()) < meshSize || time.Since(straggled) > stragglerPause {
			straggled = time.Now()
			n.fillMesh()
		}
		if ids := n.links.ids(); len(ids) > 0 && time.Since(compared) > digestPause {
			compared = time.Now()
			n.sendNews(&pb.News{RevocationsDigest: n.self.authority.Digest()}, ids[rand.N(len(ids))])
		}
		announced = n.announce(announced)
		if err := n.book.save(); err != nil {
			n.log.Warn("cannot save the remembered peers", "error", err)
		}
		select {
		case <-time.After(meshTick):
		case <-n.dials.wake:
		case <-n.ctx.Done():
			return
		}
	}
}

func (n *Network) fillMesh() {
	room, straggler := meshSize-len(n.links.ids()), true
	known, wantRelay := n.Known(), n.relays.wanting()
	rand.Shuffle(len(known), func(i, j int) { known[i], known[j] = known[j], known[i] })
	var due []peer.ID
	for _, id := range known {
		if s := n.dials.state(id); s.flight != nil {
			room--
		} else if !n.Connected(id) && !time.Now().Before(s.due) {
			due = append(due, id)
		}
	}
	for _, id := range due {
		switch {
		case n.host.ConnManager().IsProtected(id, ""):
		case wantRelay && n.book.isReachable(id):
			wantRelay = false
		case room > 0:
			room--
		case straggler && n.dials.state(id).failures > 0:
			straggler = false
		default:
			continue
		}
		_, _ = n.startDial(id) // a failure is kept in n.dials
	}
}

// announce tells the connected members if this peer's contact has changed.
func (n *Network) announce(before contact) contact {
	now := n.ownContact()
	if !sameAddrs(before.told, now.told) {
		n.events.emit(Event{Kind: AddrsChanged, Peer: n.ID()})
	}
	if !sameContact(before, now) {
		n.sendNews(&pb.News{Contacts: []*pb.Contact{now.encode()}}, n.links.ids()...)
	}
	return now
}

// Dial connects to the peer at addr, which ends in /p2p/ID, trying until ctx
// ends. The peer may be a member, or a newcomer that has a token but can reach
// no member: it then joins through this connection.
func (n *Network) Dial(ctx context.Context, addr ma.Multiaddr) (peer.ID, error) {
	info, err := parsePeerAddr(addr)
	if err != nil {
		return "", err
	}
	if err := n.keepTrying(ctx, info, func(error) {}); err != nil {
		return "", api.Errorf(api.ErrUnavailable, "cannot connect to %s: %w", info.Addrs[0], err)
	}
	return info.ID, nil
}

func (n *Network) tryBootstrap(info peer.AddrInfo) {
	var once sync.Once
	_ = n.keepTrying(n.ctx, info, func(err error) {
		once.Do(func() {
			n.log.Warn("cannot use a bootstrap address", "address", info.Addrs[0], "peer", info.ID, "error", err)
		})
	})
}

// keepTrying dials an address that the user gave, until a member answers
// there, a peer refuses, or ctx ends.
func (n *Network) keepTrying(ctx context.Context, info peer.AddrInfo, failed func(error)) (last error) {
	if info.ID == n.ID() {
		return nil // one list may serve every machine
	}
	n.policy.allow(info)
	start := time.Now()
	for failures := 0; ; failures++ {
		_, err := n.connect(ctx, info.ID)
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return cmp.Or(last, err)
		}
		last = err
		failed(err)
		if errors.As(err, new(refusalError)) || !run.Sleep(ctx, redialPause(failures, time.Since(start))) {
			return err
		}
	}
}
