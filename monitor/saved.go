package monitor

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/internal/store"
	"example.com/kith/internal/wire"
	"example.com/kith/monitor/gossip"
	"example.com/kith/monitor/monitorpb"
)

const (
	selfKey    = "monitor/self"
	peerPrefix = "monitor/peer/"

	// crashFactor is what a crash leaves of a peer's reliability.
	crashFactor = 0.8
	// absentTime is how long after a start a remembered member is in transit.
	absentTime = 5 * time.Second
	// rewriteTime is how far the stored time of last contact may lag behind.
	rewriteTime = time.Hour
	// pausePerMember spaces the saves, each of which looks at every member.
	pausePerMember = 100 * time.Millisecond
	// writeBatch keeps a transaction small even with the largest labels.
	writeBatch = 32
)

// savedMembers is what the monitor keeps on disk: its own reliability, and who the
// members were. Without the list, a peer that stays down while all the others
// restart would vanish instead of being dead.
type savedMembers struct {
	store       *store.Store
	forget      time.Duration
	started     time.Time
	reliability float64 // at the start

	stored map[peer.ID]*monitorpb.Acquaintance // owned by save's caller

	deaths deaths

	mu      sync.Mutex
	absent  map[peer.ID]*monitorpb.Acquaintance // not heard of since the start
	saved   time.Time
	changed bool // since then
}

func loadSaved(st *store.Store, forget time.Duration) (*savedMembers, error) {
	s := &savedMembers{store: st, forget: forget, started: time.Now(), stored: map[peer.ID]*monitorpb.Acquaintance{}}
	self := &monitorpb.Memory{Reliability: 1}
	data, found, err := st.Get([]byte(selfKey))
	if found {
		err = proto.Unmarshal(data, self)
	}
	if self.GetRunning() {
		self.Reliability *= crashFactor
	}
	var damaged error
	err = errors.Join(err, st.Scan([]byte(peerPrefix), nil, func(key, value []byte) bool {
		known := &monitorpb.Acquaintance{}
		damaged = proto.Unmarshal(value, known)
		s.stored[peer.ID(key[len(peerPrefix):])] = known
		return damaged == nil
	}))
	// Replication, which starts later, replaces a damaged store.
	if err = errors.Join(err, damaged); err != nil && !errors.Is(err, store.ErrDamaged) {
		return nil, fmt.Errorf("read the stored members: %w", err)
	}
	s.reliability, s.absent = self.GetReliability(), maps.Clone(s.stored)
	for id, known := range s.stored {
		if known.DiedUnix != 0 {
			s.deaths.note(id, time.Unix(known.DiedUnix, 0))
		}
	}
	self.Running = true
	err = st.Write(store.Op{Key: []byte(selfKey), Value: wire.Encode(self)})
	if errors.Is(err, store.ErrFull) { // reads go on, and a later save makes up for it
		return s, nil
	}
	return s, err
}

// noteChange records that there is news of a member, who is thus absent no longer.
func (s *savedMembers) noteChange(id peer.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.absent, id)
	s.changed = true
}

// dropRevoked is for a start. A revocation is stored at once and the list only
// later, so after a crash the list may name a peer that has gone for good.
func (s *savedMembers) dropRevoked(isRevoked func(peer.ID) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.absent, func(id peer.ID, _ *monitorpb.Acquaintance) bool { return isRevoked(id) })
}

// remembered returns the absent members but for those that had long been dead when the last run ended.
func (s *savedMembers) remembered() (ids []gossip.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var latest int64
	for _, known := range s.absent {
		latest = max(latest, known.GetSeenUnix())
	}
	for id, known := range s.absent {
		if time.Duration(latest-known.GetSeenUnix())*time.Second < s.forget/2 {
			ids = append(ids, gossip.ID(id))
		}
	}
	return ids
}

// due reports whether it is time to save, and takes it that the caller will.
func (s *savedMembers) due() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	pause := rewriteTime / 8
	if s.changed {
		pause = min(pause, time.Duration(len(s.stored))*pausePerMember)
	}
	if time.Since(s.saved) < pause {
		return false
	}
	s.saved, s.changed = time.Now(), false
	return true
}

// save writes what differs between the disk and the table.
func (s *savedMembers) save(table []Member, self peer.ID, running bool) error {
	var ops []store.Op
	kept := map[peer.ID]*monitorpb.Acquaintance{}
	for _, m := range s.withAbsent(table) {
		if m.ID == self {
			ops = append(ops, store.Op{Key: []byte(selfKey), Value: wire.Encode(&monitorpb.Memory{Running: running, Reliability: m.ARP.Reliability})})
		}
		if m.ID == self || m.State == Left {
			continue
		}
		known := s.stored[m.ID]
		if known.GetName() != m.Name || !maps.Equal(known.GetLabels(), m.Labels) ||
			m.Updated.Sub(time.Unix(known.GetSeenUnix(), 0)) > min(rewriteTime, s.forget/8) || known.GetDiedUnix() != diedUnix(m) {
			known = &monitorpb.Acquaintance{Name: m.Name, Labels: m.Labels, SeenUnix: m.Updated.Unix(), DiedUnix: diedUnix(m)}
			ops = append(ops, store.Op{Key: []byte(peerPrefix + m.ID), Value: wire.Encode(known)})
		}
		kept[m.ID] = known
	}
	for id := range s.stored {
		if kept[id] == nil {
			ops = append(ops, store.Op{Key: []byte(peerPrefix + id), Delete: true})
		}
	}
	for batch := range slices.Chunk(ops, writeBatch) {
		if err := s.store.Write(batch...); err != nil {
			return err
		}
	}
	s.stored = kept
	s.deaths.keepOnly(kept)
	return nil
}

// absentMember returns a remembered member that gossip has not mentioned.
func (s *savedMembers) absentMember(id peer.ID) (Member, bool) {
	s.mu.Lock()
	known := s.absent[id]
	s.mu.Unlock()
	seen := time.Unix(known.GetSeenUnix(), 0)
	if known == nil || time.Since(seen) > s.forget {
		return Member{}, false
	}
	m := Member{ID: id, Name: known.GetName(), Labels: known.GetLabels(), State: Transit, Since: s.started, Updated: seen}
	if time.Since(s.started) >= absentTime {
		m.State, m.Since = Dead, s.started.Add(absentTime)
	}
	return s.deaths.backdate(m), true
}

// withAbsent appends the absent members to a listing of the table.
func (s *savedMembers) withAbsent(table []Member) []Member {
	s.mu.Lock()
	absent := maps.Clone(s.absent)
	s.mu.Unlock()
	for _, m := range table {
		delete(absent, m.ID)
	}
	for id := range absent {
		if m, ok := s.absentMember(id); ok {
			table = append(table, m)
		}
	}
	return table
}
