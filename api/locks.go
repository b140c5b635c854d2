package api

import "time"

// The time for which a lock outlasts its holder's last renewal.
const (
	MinLockTTL     = time.Second
	DefaultLockTTL = 10 * time.Second
	MaxLockTTL     = time.Hour
)

// LockMode is how a lock passes from one holder to the next.
type LockMode string

const (
	// LockLease commits each grant on a quorum, and serves waiters in order.
	LockLease LockMode = "lease"
	// LockToken passes a token from peer to peer, and commits only its lease.
	LockToken LockMode = "token"
)
