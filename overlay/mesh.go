package overlay

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/libp2p/go-libp2p/core/host"

	"example.com/kith/overlay/admission"
	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/link"
	"example.com/kith/overlay/nat"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

const (
	meshTick = 250 * time.Millisecond
	// lostDialPause spaces a well-connected peer's dials of members that it
	// has lost, which is how the halves of a large network find each other.
	lostDialPause = 5 * time.Second
	// digestPause spaces the comparisons that repair a lost revocation.
	digestPause = 5 * time.Second
)

// mesh keeps a peer connected to enough members, and tells them of each other.
type mesh struct {
	self         *admission.Identity
	log          *slog.Logger
	host         host.Host
	news         *rpc.Channel
	links        *link.Table
	book         *link.Book
	dialer       *link.Dialer
	reachability *nat.Reachability
	relays       *nat.Relays
	upgrader     *nat.Upgrader
	revocations  *admission.Revocations
	events       *events
}

// run dials members, spreads this peer's addresses and saves the book.
func (m *mesh) run(ctx context.Context) {
	var filled, compared time.Time
	announced := m.ownContact()
	for {
		if len(m.links.IDs()) < link.MeshSize || time.Since(filled) > lostDialPause {
			filled = time.Now()
			m.dialer.FillMesh(m.relays.WantsMore())
		}
		if ids := m.links.IDs(); len(ids) > 0 && time.Since(compared) > digestPause {
			compared = time.Now()
			digest, _ := m.self.Digests()
			m.news.SendMessage(&pb.News{RevocationsDigest: digest, RolesDigest: m.self.RolesDigest()}, ids[rand.N(len(ids))])
		}
		announced = m.announce(announced)
		if err := m.book.Save(); err != nil {
			m.log.Warn("cannot save the remembered peers", "error", err)
		}
		select {
		case <-time.After(meshTick):
		case <-m.dialer.Woken():
		case <-ctx.Done():
			return
		}
	}
}

// announce tells the connected members if this peer's contact has changed.
func (m *mesh) announce(before link.Contact) link.Contact {
	now := m.ownContact()
	if !maddr.Equal(before.Announced, now.Announced) {
		m.events.emit(Event{Kind: AddrsChanged, Peer: m.self.ID()})
	}
	if !link.SameContact(before, now) {
		m.news.SendMessage(&pb.News{Contacts: []*pb.Contact{now.Encode()}}, m.links.IDs()...)
	}
	return now
}
