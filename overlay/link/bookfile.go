package link

import (
	"errors"
	"io/fs"
	"maps"
	"slices"

	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/internal/protofile"
	pb "example.com/kith/overlay/overlaypb"
)

// bookFile is the book's file in the data directory.
const bookFile = "peers"

// Load reads the members that the last run saved.
func (b *Book) Load() error {
	var saved pb.AddressBook
	if err := protofile.Read(b.dir, bookFile, &saved); err != nil {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}
	maps.Copy(b.ports, saved.Ports)
	b.site = maddr.DecodeIPs(saved.Site)
	for _, p := range saved.Peers {
		if c, ok := DecodeContact(p.Contact); ok && !b.revoked(c.ID) {
			c.LastDialled, c.everConnected = maddr.Decode(p.LastDialled), true
			b.contacts[c.ID] = c
		}
	}
	return nil
}

// Save writes the book if it has changed.
func (b *Book) Save() error {
	b.saving.Lock()
	defer b.saving.Unlock()
	saved := b.snapshot()
	if saved == nil {
		return nil
	}
	return protofile.Write(b.dir, bookFile, saved)
}

func (b *Book) snapshot() *pb.AddressBook {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.dirty {
		return nil
	}
	b.dirty = false
	// The members most likely to answer after a restart come first.
	rank := func(c Contact) int {
		switch {
		case c.Reachable:
			return 0
		case c.everConnected:
			return 1
		}
		return 2
	}
	all := slices.SortedFunc(maps.Values(b.contacts), func(x, y Contact) int { return rank(x) - rank(y) })
	saved := &pb.AddressBook{Ports: maps.Clone(b.ports), Site: maddr.EncodeIPs(b.site)}
	for _, c := range all[:min(len(all), maxRemembered)] {
		saved.Peers = append(saved.Peers, &pb.AddressBook_Peer{Contact: c.Encode(), LastDialled: c.LastDialled.Bytes()})
	}
	return saved
}
