package ordered

import (
	"time"

	"example.com/kith/consensus/commit"
	pb "example.com/kith/replication/ordered/orderedpb"
)

// Lease is a lease as one run finds it.
type Lease struct {
	// TTL is a whole number of seconds, and Left is how much of it remains here.
	TTL, Left time.Duration
	version   uint64
}

// Lease returns a lease, or nil if it does not exist.
func (tx *Tx) Lease(id int64) (*Lease, error) {
	if allowed := tx.require(tx.view != nil); !allowed {
		return nil, nil
	}
	stored, found := tx.view.Get(leaseKey(id))
	if !found {
		return nil, nil
	}
	lease, m := &pb.Lease{}, tx.machine
	err := decode(leaseKey(id), stored, lease)
	return &Lease{ttlOf(lease), m.leases.left(id, stored.Version, ttlOf(lease), m.now()), stored.Version}, err
}

// Leases returns the ids of all leases. The run must be a Lookup.
func (tx *Tx) Leases() (ids []int64) {
	if allowed := tx.require(tx.view != nil && tx.readOnly); !allowed {
		return nil
	}
	for from := leasePrefix; from != ""; {
		from = tx.view.Scan(from, commit.PrefixEnd(leasePrefix), func(key string, _ commit.Object) bool {
			id, _ := numberOf(key, leasePrefix)
			ids = append(ids, int64(id))
			return true
		})
	}
	return ids
}

// Attached returns the items that have a lease, by key.
func (tx *Tx) Attached(id int64) []*Item { return tx.index.attached(id) }

// Grant creates a lease, whose id is not 0, or renews it. That takes no revision.
func (tx *Tx) Grant(id int64, ttl time.Duration) {
	if allowed := tx.require(!tx.readOnly); allowed {
		tx.view.Put(leaseKey(id), encode(&pb.Lease{TtlSeconds: int64(ttl / time.Second)}))
	}
}

// Revoke ends a lease, and deletes its keys.
func (tx *Tx) Revoke(id int64) {
	if allowed := tx.require(!tx.readOnly); allowed {
		tx.view.Delete(leaseKey(id))
		tx.remove(&pb.Row{Step: &pb.Row_Revoke{Revoke: id}})
	}
}
