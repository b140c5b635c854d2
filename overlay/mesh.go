package overlay

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/run"
	"example.com/kith/overlay/admission"
	"example.com/kith/overlay/link"
	"example.com/kith/overlay/nat"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

const (
	// The mesh is looked at every meshTick while a member is missing, and otherwise every restTick.
	meshTick, restTick = 250 * time.Millisecond, 2 * time.Second
	// digestPause spaces the comparisons that repair a lost revocation.
	digestPause, largeDigestPause = 5 * time.Second, 30 * time.Second
	// savePause spaces the writes of a large network's book, in which there is always some news.
	savePause = 30 * time.Second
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
	closer       *closer
}

// run dials members, closes idle links, spreads this peer's addresses and saves the book.
func (m *mesh) run(ctx context.Context) {
	var compared, saved time.Time
	announced := m.ownContact()
	for {
		pause := run.UntilBeat(restTick)
		if missing := m.dialer.FillMesh(m.relays.WantsMore()); missing {
			pause = meshTick
		}
		m.closer.sweep()
		if since := time.Since(compared); since > largeDigestPause || since > digestPause && m.book.Small() {
			compared = time.Now()
			m.compareRevocations()
		}
		announced = m.announce(announced)
		if m.book.Small() || time.Since(saved) > savePause {
			saved = time.Now()
			if err := m.book.Save(); err != nil {
				m.log.Warn("cannot save the remembered peers", "error", err)
			}
		}
		select {
		case <-time.After(pause):
		case <-m.dialer.Woken():
		case <-ctx.Done():
			return
		}
	}
}

// compareRevocations asks a member that stays connected anyway, lest this keep a link from being idle.
func (m *mesh) compareRevocations() {
	if ids := slices.DeleteFunc(m.links.IDs(), func(id peer.ID) bool { return !m.dialer.Wanted(id) }); len(ids) > 0 {
		digest, _ := m.self.Digests()
		m.news.SendMessage(&pb.News{RevocationsDigest: digest, RolesDigest: m.self.RolesDigest()}, ids[rand.N(len(ids))])
	}
}

// announce tells the connected members if this peer's contact has changed.
func (m *mesh) announce(before link.Contact) link.Contact {
	now := m.ownContact()
	if !link.SameContact(before, now) {
		m.events.emit(Event{Kind: AddrsChanged, Peer: m.self.ID()})
		m.news.SendMessage(&pb.News{Contacts: []*pb.Contact{now.Encode()}}, m.links.IDs()...)
	}
	return now
}
