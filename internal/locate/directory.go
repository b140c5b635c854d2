// Package locate is multicast location as a state machine, after Ahamad,
// Ammar, Bernabéu-Aubán and Khalidi. A name hashes to one of a fixed number of
// groups, a peer belongs to the groups of the names in its directory, and a
// lookup goes to one group and is answered directly.
//
// It does no I/O, and times are durations since any fixed moment.
package locate

import (
	"crypto/sha256"
	"iter"
	"maps"
	"slices"
	"time"

	pb "example.com/kith/internal/pb/locatepb"
)

// Groups is the number of groups, K. Every peer of a network must agree on it.
const Groups = 256

// ID is a peer ID in its binary form.
type ID string

// Key is a name within its namespace.
type Key struct {
	Space pb.Space
	Name  string
}

// Group returns the group that the key belongs to.
func (k Key) Group() int {
	sum := sha256.Sum256(append([]byte{byte(k.Space)}, k.Name...))
	return int(sum[0]) % Groups
}

const (
	// A group's members vouch for a newcomer until gossip has surely spread it.
	newcomerTime = 30 * time.Second
	maxNewcomers = 256
)

type newcomer struct {
	id    ID
	until time.Duration
}

// Directory holds the locations that one peer answers for. It is not safe for
// concurrent use.
type Directory struct {
	entries   map[Key]*pb.Location
	counts    [Groups]int
	newcomers []newcomer
}

// NewDirectory returns an empty directory.
func NewDirectory() *Directory { return &Directory{entries: map[Key]*pb.Location{}} }

// Put adds or replaces an entry. The location must not be modified afterwards.
func (d *Directory) Put(key Key, at *pb.Location) {
	if d.entries[key] == nil {
		d.counts[key.Group()]++
	}
	d.entries[key] = at
}

// Delete removes an entry, if it is there.
func (d *Directory) Delete(key Key) {
	if d.entries[key] != nil {
		d.counts[key.Group()]--
		delete(d.entries, key)
	}
}

// Get returns an entry, or nil.
func (d *Directory) Get(key Key) *pb.Location { return d.entries[key] }

// All yields the entries in no order.
func (d *Directory) All() iter.Seq2[Key, *pb.Location] { return maps.All(d.entries) }

// InGroup reports whether the directory holds an entry of the group.
func (d *Directory) InGroup(group int) bool { return d.counts[group] > 0 }

// NoteNewcomer records a peer that has just said it joined some group.
func (d *Directory) NoteNewcomer(now time.Duration, id ID) {
	d.newcomers = slices.DeleteFunc(d.newcomers, func(n newcomer) bool { return n.id == id || n.until <= now })
	if len(d.newcomers) == maxNewcomers {
		d.newcomers = slices.Delete(d.newcomers, 0, 1)
	}
	d.newcomers = append(d.newcomers, newcomer{id, now + newcomerTime})
}

// Answer replies to a lookup. inGroup tells whether a peer belongs to the
// lookup's group.
func (d *Directory) Answer(now time.Duration, find *pb.Find, inGroup func(ID) bool) *pb.Answer {
	answer := &pb.Answer{Lookup: find.GetLookup()}
	if at := d.entries[Key{find.GetSpace(), find.GetName()}]; at != nil {
		answer.Locations = []*pb.Location{at}
	}
	for _, n := range d.newcomers {
		if now < n.until && inGroup(n.id) {
			answer.Newcomers = append(answer.Newcomers, []byte(n.id))
		}
	}
	return answer
}
