// Package ledger is the interface through which lower layers keep records in
// the system namespace of the main group, which users' operations cannot touch.
package ledger

import "context"

// These begin the names of the records that a restore or a recovery drops: an
// invitation may have been spent since. Those for guests lie apart, where an
// admin that knows no guests does not look.
const (
	InvitationPrefix      = "invitation/"
	GuestInvitationPrefix = "guest-invitation/"
)

// GuestsPrefix begins the records of guests. A restore takes a backup's only if
// the present ones cannot be read, or guests that have gone would be back.
// Even then it leaves out their grants.
const GuestsPrefix = "guests/"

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
	// Audit adds an act to the audit trail, as done now by this peer.
	Audit(Act) error
}

// Act is something that an admin does.
type Act struct {
	// Action is named after its command, such as "revoke" or "token create".
	Action string
	// Subject is a peer's ID, or the name of whatever else is acted on.
	Subject string
	// SubjectName is needed only for a peer that the monitor does not know.
	SubjectName string
	Detail      string
	// Routine marks what others can cause in any number, such as a guest's
	// admission. Those are kept apart, so that they cannot push the rest out.
	Routine bool
}

// Record is a named value.
type Record struct {
	Name  string
	Value []byte
}

// PluginPrefix begins the records of WebAssembly plugins. Unlike the others,
// they mean the same in any network.
const PluginPrefix = "plugin/"
