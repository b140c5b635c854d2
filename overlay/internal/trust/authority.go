package trust

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	pb "example.com/kith/internal/pb/overlaypb"
)

// Authority judges credentials by the founder's key and the revocations that
// it has accepted. It is safe for concurrent use.
type Authority struct {
	network peer.ID

	mu sync.RWMutex
	// For each revoked peer, the certificates that it issued and that stay valid.
	revoked map[peer.ID]map[Member]bool
	log     []*pb.Decree
	digest  [sha256.Size]byte
}

// NewAuthority returns the authority of the network that the given peer founded.
func NewAuthority(network peer.ID) *Authority {
	return &Authority{network: network, revoked: map[peer.ID]map[Member]bool{}}
}

// Verify returns the member that chain proves.
func (a *Authority) Verify(chain Chain) (Member, error) {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.verify(chain)
}

func (a *Authority) verify(chain Chain) (Member, error) {
	members, err := verifyChain(a.network, chain)
	if err != nil {
		return Member{}, err
	}
	if a.revoked[members[0].ID] != nil {
		return Member{}, fmt.Errorf("%s was %w", members[0].ID, ErrRevoked)
	}
	for i, issuer := range members[1:] {
		if kept := a.revoked[issuer.ID]; kept != nil && !kept[members[i]] {
			return Member{}, fmt.Errorf("the admin who signed for %s was %w", members[i].ID, ErrRevoked)
		}
	}
	return members[0], nil
}

// openDecree checks that an admin in good standing signed d, and decodes it.
func (a *Authority) openDecree(d *pb.Decree, into proto.Message) (peer.ID, error) {
	signer, err := a.verify(d.GetChain())
	if err != nil {
		return "", err
	}
	if !signer.Admin {
		return "", errors.New("the signer is not an admin")
	}
	return signer.ID, open(signer.ID, d.GetSigned(), into)
}

// Accept applies, in order, the revocations that are new and validly signed,
// and returns the peers that they expel. A revocation is never undone, not
// even when its signer is revoked later.
func (a *Authority) Accept(revocations []*pb.Decree) []peer.ID {
	a.mu.Lock()
	defer a.mu.Unlock()
	var expelled []peer.ID
	for _, d := range revocations {
		var r pb.Revocation
		if proto.Unmarshal(d.GetSigned().GetPayload(), &r) != nil || a.revoked[peer.ID(r.Subject)] != nil {
			continue
		}
		subject, err := peer.IDFromBytes(r.Subject)
		if err != nil {
			continue
		}
		if _, err := a.openDecree(d, &r); err != nil {
			continue
		}
		kept := map[Member]bool{}
		for _, k := range r.Kept {
			kept[Member{peer.ID(k.Subject), k.Admin}] = true
		}
		a.revoked[subject] = kept
		a.log = append(a.log, d)
		hash := sha256.Sum256(r.Subject)
		subtle.XORBytes(a.digest[:], a.digest[:], hash[:])
		expelled = append(expelled, subject)
	}
	return expelled
}

// Revoked reports whether a revocation names id.
func (a *Authority) Revoked(id peer.ID) bool {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.revoked[id] != nil
}

// Revocations returns what Accept has applied, in that order.
func (a *Authority) Revocations() []*pb.Decree {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return slices.Clone(a.log)
}

// Digest is equal for authorities that have revoked the same peers.
func (a *Authority) Digest() []byte {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return slices.Clone(a.digest[:])
}
