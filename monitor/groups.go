package monitor

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/internal/run"
	"example.com/kith/internal/wire"
	"example.com/kith/monitor/gossip"
	"example.com/kith/monitor/gossip/gossippb"
)

const (
	// An introduction goes to at most this many peers, and waits this long for
	// them. The rest hear the rumour.
	maxIntroductions = 32
	introductionTime = time.Second

	// settleTime is how long after its start a peer that has reached nobody
	// takes itself to be alone.
	settleTime = 1500 * time.Millisecond
)

// SetGroup records whether the local peer belongs to a location group. Gossip
// carries that to everybody.
func (m *Monitor) SetGroup(group int, member bool) {
	m.editProfile(func(p *gossippb.Profile) {
		if inGroup(p, group) != member {
			p.Groups = append(p.Groups, make([]byte, max(0, group/8+1-len(p.Groups)))...)
			p.Groups[group/8] ^= 1 << (group % 8)
		}
	})
}

func inGroup(p *gossippb.Profile, group int) bool {
	return group/8 < len(p.GetGroups()) && p.GetGroups()[group/8]&(1<<(group%8)) != 0
}

// Group lists the other members of a location group, in any state. informed is
// false in the moment after a start when the list may still lack some.
func (m *Monitor) Group(group int) (members []Member, informed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for row := range m.machine.Members() {
		if inGroup(row.Profile, group) && peer.ID(row.ID()) != m.net.ID() {
			members = append(members, m.export(row))
		}
	}
	return members, m.informed || m.clock.now() >= settleTime || m.net.AnyKnown() == ""
}

// Table is a peer with the location groups that it belongs to.
type Table struct {
	ID  peer.ID
	RTT time.Duration
	// Groups has a bit for each group. It is shared, and must not be modified.
	Groups []byte
	// InDHT says that the peer enters its names in the DHT.
	InDHT bool
}

// Tables lists the other peers that are alive.
func (m *Monitor) Tables() []Table {
	m.mu.Lock()
	defer m.mu.Unlock()
	tables := make([]Table, 0, m.machine.Len())
	for row := range m.machine.Members() {
		if id := peer.ID(row.ID()); State(row.Status) == Alive && id != m.net.ID() {
			tables = append(tables, Table{id, row.RTT, row.Profile.GetGroups(), row.Profile.Contact != nil})
		}
	}
	return tables
}

// InGroup reports whether a peer belongs to a location group.
func (m *Monitor) InGroup(id peer.ID, group int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	row, ok := m.machine.Member(gossip.ID(id))
	return ok && inGroup(row.Profile, group)
}

// IntroduceTo hands the local peer's entry to the members of a location group,
// and in a small network to everybody, and waits briefly until they have it.
func (m *Monitor) IntroduceTo(ctx context.Context, group int) {
	members, _ := m.Group(group)
	m.introduce(ctx, members)
}

// WatchIntroductions calls f with each peer that has just introduced itself.
func (m *Monitor) WatchIntroductions(f func(peer.ID)) (stop func()) { return m.introducers.add(f) }

func (m *Monitor) introduce(ctx context.Context, first []Member) {
	ctx, cancel := context.WithTimeout(ctx, introductionTime)
	defer cancel()
	rand.Shuffle(len(first), func(i, j int) { first[i], first[j] = first[j], first[i] })
	m.mu.Lock()
	request := wire.Encode(m.machine.Introduction())
	for _, row := range m.machine.Neighbours() {
		first = append(first, m.export(row))
	}
	m.mu.Unlock()
	var told []peer.ID
	for _, member := range first {
		if member.State == Alive && len(told) < maxIntroductions && !slices.Contains(told, member.ID) {
			told = append(told, member.ID)
		}
	}
	run.Each(told, func(_ int, id peer.ID) {
		if _, err := m.intro.Call(ctx, id, request); err != nil {
			m.log.Debug("introduction failed", "peer", id, "error", err)
		}
	})
}

func (m *Monitor) handleIntroduction(_ context.Context, from peer.ID, msg *gossippb.Message) (proto.Message, error) {
	m.do(func(now time.Duration) { m.machine.Receive(now, gossip.ID(from), msg) })
	m.introducers.notify(from)
	return nil, nil
}
