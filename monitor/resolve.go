package monitor

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/internal/run"
)

const newcomerWait = 2 * time.Second

// Resolve finds a member by its name, its peer ID, or a unique prefix of either.
func (m *Monitor) Resolve(nameOrPrefix string) (Member, error) {
	if member, err := resolve(m.Members(), nameOrPrefix); err == nil && member.is(nameOrPrefix) {
		return member, nil
	}
	m.awaitNewcomers(newcomerWait)
	return resolve(m.Members(), nameOrPrefix)
}

// awaitNewcomers waits until gossip has brought the name of each member that is connected.
// A script may name a peer as soon as that has joined.
func (m *Monitor) awaitNewcomers(limit time.Duration) {
	changed := make(chan struct{}, 1)
	defer m.Watch(func(Member) { run.Wake(changed) })()
	ctx, cancel := context.WithTimeout(m.ctx, limit)
	defer cancel()
	nameless := func(id peer.ID) bool {
		_, listed := m.Member(id)
		return !listed && m.net.Connected(id)
	}
	for ctx.Err() == nil && slices.ContainsFunc(m.net.Known(), nameless) {
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (m Member) is(nameOrID string) bool { return m.Name == nameOrID || m.ID.String() == nameOrID }

func resolve(members []Member, text string) (Member, error) {
	if text == "" {
		return Member{}, api.Errorf(api.ErrInvalid, "the peer's name is empty")
	}
	exact := func(m Member) bool { return m.is(text) }
	prefix := func(m Member) bool { return strings.HasPrefix(m.Name, text) || strings.HasPrefix(m.ID.String(), text) }
	for _, match := range []func(Member) bool{exact, prefix} {
		found := slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return !match(m) })
		// A machine that left and joined again has its old name twice.
		if slices.ContainsFunc(found, func(m Member) bool { return m.State != Left }) {
			found = slices.DeleteFunc(found, func(m Member) bool { return m.State == Left })
		}
		if len(found) == 1 {
			return found[0], nil
		}
		if len(found) > 1 {
			return Member{}, api.Errorf(api.ErrInvalid, "%q matches %d peers, such as %q (%s) and %q (%s); give more of the name, or the peer ID",
				text, len(found), found[0].Name, found[0].ID, found[1].Name, found[1].ID)
		}
	}
	return Member{}, api.Errorf(api.ErrNotFound, "no peer matches %q; `peer members` lists them", text)
}
