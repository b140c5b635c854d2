package overlay

import (
	"errors"
	"io/fs"
	"maps"
	"slices"

	pb "example.com/kith/overlay/overlaypb"
)

func (b *book) load() error {
	var saved pb.Memory
	if err := readProto(b.dir, memoryFile, &saved); err != nil {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}
	maps.Copy(b.ports, saved.Ports)
	b.site = decodeIPs(saved.Site)
	for _, p := range saved.Peers {
		if c, ok := decodeContact(p.Contact); ok && !b.revoked(c.id) {
			c.proven, c.met = decodeAddr(p.Proven), true
			b.contacts[c.id] = c
		}
	}
	return nil
}

// save writes the book if it has changed.
func (b *book) save() error {
	b.saving.Lock()
	defer b.saving.Unlock()
	saved := b.snapshot()
	if saved == nil {
		return nil
	}
	return writeProto(b.dir, memoryFile, saved)
}

func (b *book) snapshot() *pb.Memory {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.dirty {
		return nil
	}
	b.dirty = false
	// The members most likely to answer after a restart come first.
	rank := func(c contact) int {
		switch {
		case c.reachable:
			return 0
		case c.met:
			return 1
		}
		return 2
	}
	all := slices.SortedFunc(maps.Values(b.contacts), func(x, y contact) int { return rank(x) - rank(y) })
	saved := &pb.Memory{Ports: maps.Clone(b.ports), Site: encodeIPs(b.site)}
	for _, c := range all[:min(len(all), maxRemembered)] {
		saved.Peers = append(saved.Peers, &pb.Memory_Peer{Contact: c.encode(), Proven: c.proven.Bytes()})
	}
	return saved
}
