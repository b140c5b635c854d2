// Package ledger is the interface through which lower layers keep records in
// the system namespace of the main group, which users' operations cannot touch.
package ledger

import "context"

// InvitationPrefix begins the names of the records that a restore or a recovery
// drops: an invitation may have been spent since.
const InvitationPrefix = "invitation/"

// Ledger runs strictly serializable transactions.
type Ledger interface {
	// Update runs fn and commits what it wrote. fn runs again after a
	// conflict, so it must have no other effects. If fn returns an error,
	// nothing is written, and Update returns that error once it has confirmed
	// that what fn read was current. Other failures are api.ErrUnavailable
	// and api.ErrUnknown.
	Update(ctx context.Context, fn func(Tx) error) error
}

// Tx is one run of a transaction. It sees its own writes.
type Tx interface {
	Get(name string) (value []byte, found bool, err error)
	// List returns the records whose names begin with prefix, in order.
	List(prefix string) ([]Record, error)
	Put(name string, value []byte) error
	Delete(name string) error
}

// Record is a named value.
type Record struct {
	Name  string
	Value []byte
}

// PluginPrefix begins the records of WebAssembly plugins. Unlike the others,
// they mean the same in any network.
const PluginPrefix = "plugin/"
