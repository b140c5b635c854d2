package replica

import (
	"time"

	"example.com/kith/internal/run"
)

// Nudge tells whoever supervises the replica that something may need doing. The
// replica does so itself when its status or its group's policy changes.
func (r *Replica) Nudge() { run.Wake(r.nudge) }

// Nudged delivers the calls of Nudge to one receiver.
func (r *Replica) Nudged() <-chan struct{} { return r.nudge }

// Recheck asks whoever supervises the replica to look at its group's registration.
func (r *Replica) Recheck() { run.Wake(r.recheck) }

// Rechecks delivers the calls of Recheck to one receiver.
func (r *Replica) Rechecks() <-chan struct{} { return r.recheck }

// LastWanted is when the replica started, or was last asked to enlist.
func (r *Replica) LastWanted() time.Time { return *r.lastWanted.Load() }

// Edits counts the changes to the users' data since the replica started.
func (r *Replica) Edits() uint64 { return r.edits.Load() }
