package tokens

import (
	"crypto/subtle"

	"example.com/kith/internal/access"
	"example.com/kith/internal/run"
)

// Recognise is Authenticate for one who cannot wait, and has called Follow. It returns nil
// for a token that this peer has yet to hear of.
func (v *Verifier) Recognise(token string) *access.Caller {
	hash := access.HashToken(token)
	if k, _ := v.current(hash.ID()); k != nil && subtle.ConstantTimeCompare(k.hash[:], hash[:]) == 1 {
		return k.caller
	}
	run.Wake(v.wake)
	return nil
}
