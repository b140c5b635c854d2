package gossip

import (
	"hash/fnv"
	"slices"
	"sort"
	"time"

	pb "example.com/kith/monitor/gossip/gossippb"
)

const (
	alive   = pb.Status_STATUS_ALIVE
	transit = pb.Status_STATUS_TRANSIT
	dead    = pb.Status_STATUS_DEAD
	left    = pb.Status_STATUS_LEFT
)

// MaxMembers bounds the table. When it is full, the departed make room.
const MaxMembers = 20000

// row is what the table holds about one peer. Only that peer raises the
// incarnation and the counter; anybody may raise the status.
type row struct {
	key         uint64
	incarnation uint64
	counter     uint64
	profile     *pb.Profile
	vitals      *pb.Vitals
	published   time.Duration // when the peer published this version
	since       time.Duration // when the status began
	status      pb.Status
}

func (r *row) id() ID         { return ID(r.profile.GetId()) }
func (r *row) departed() bool { return r.status >= dead }

func (r *row) stamp() *pb.Stamp {
	return &pb.Stamp{Key: r.key, Incarnation: r.incarnation, Counter: r.counter, Status: r.status}
}

// ahead reports whether r holds something that s lacks. Within an incarnation
// counter and status advance separately, so both ahead and behind may hold.
func (r *row) ahead(s *pb.Stamp) bool {
	if r.incarnation != s.GetIncarnation() {
		return r.incarnation > s.GetIncarnation()
	}
	return r.counter > s.GetCounter() || r.status > s.GetStatus()
}

func (r *row) behind(s *pb.Stamp) bool {
	if r.incarnation != s.GetIncarnation() {
		return r.incarnation < s.GetIncarnation()
	}
	return r.counter < s.GetCounter() || r.status < s.GetStatus()
}

func (r *row) sum() uint32 {
	return uint32(mix(mix(r.key^r.incarnation) ^ r.counter<<2 ^ uint64(r.status)))
}

// KeyOf places a peer on the ring. Keys stand for peers on the wire, at a fifth
// of the size of an ID.
func KeyOf(id ID) uint64 {
	h := fnv.New64a()
	h.Write([]byte(id))
	return mix(h.Sum64())
}

// mix is the finaliser of SplitMix64.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// table is sorted by key, which makes it the ring, and a bucket a run of rows.
type table struct {
	keys []uint64 // apart from the rows, so that a search stays in the cache
	rows []*row
}

func (t *table) find(key uint64) *row {
	if i, ok := slices.BinarySearch(t.keys, key); ok {
		return t.rows[i]
	}
	return nil
}

func (t *table) insert(r *row) {
	i, _ := slices.BinarySearch(t.keys, r.key)
	t.keys = slices.Insert(t.keys, i, r.key)
	t.rows = slices.Insert(t.rows, i, r)
}

func (t *table) remove(r *row) {
	i, _ := slices.BinarySearch(t.keys, r.key)
	t.keys = slices.Delete(t.keys, i, i+1)
	t.rows = slices.Delete(t.rows, i, i+1)
	if len(t.rows) < cap(t.rows)/4 {
		t.keys, t.rows = slices.Clone(t.keys), slices.Clone(t.rows)
	}
}

// after returns the first row past key on the ring that ok accepts, or nil.
func (t *table) after(key uint64, ok func(*row) bool) *row {
	start := sort.Search(len(t.keys), func(i int) bool { return t.keys[i] > key })
	for i := range t.rows {
		if r := t.rows[(start+i)%len(t.rows)]; ok(r) {
			return r
		}
	}
	return nil
}

// bucket returns the rows whose keys begin with the given bits.
func (t *table) bucket(index, bits uint32) []*row {
	from := sort.Search(len(t.keys), func(i int) bool { return bucketOf(t.keys[i], bits) >= index })
	to := from
	for to < len(t.keys) && bucketOf(t.keys[to], bits) == index {
		to++
	}
	return t.rows[from:to]
}

func bucketOf(key uint64, bits uint32) uint32 { return uint32(key >> (64 - bits)) }
