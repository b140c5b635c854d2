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

	pb "example.com/kith/overlay/overlaypb"
)

// Authority judges credentials by the founder's key, and by the revocations and
// departures that it has accepted. It is safe for concurrent use.
type Authority struct {
	network peer.ID

	mu      sync.RWMutex
	revoked map[peer.ID]*revocation
	log     []*pb.SignedRecord
	digest  digest

	departed         map[peer.ID]*pb.SignedRecord
	departuresDigest digest

	roles       map[peer.ID]role
	rolesDigest digest
}

// revocation is what stays valid of a revoked peer's signatures.
type revocation struct {
	own         bool // an admin signed it for itself, when it left
	kept        map[Member]bool
	invitations [][]byte
}

// digest stands for a set, whatever the order in which it was built.
type digest [sha256.Size]byte

// toggle adds an item that is not in the set, or removes one that is.
func (d *digest) toggle(item string) {
	hash := sha256.Sum256([]byte(item))
	subtle.XORBytes(d[:], d[:], hash[:])
}

// NewAuthority returns the authority of the network that the given peer founded.
func NewAuthority(network peer.ID) *Authority {
	return &Authority{network: network, revoked: map[peer.ID]*revocation{}, departed: map[peer.ID]*pb.SignedRecord{}, roles: map[peer.ID]role{}}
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
	switch id := members[0].ID; {
	case a.left(id):
		return Member{}, fmt.Errorf("%s has left, so its certificate is %w", id, ErrRevoked)
	case a.revoked[id] != nil:
		return Member{}, fmt.Errorf("%s was %w", id, ErrRevoked)
	}
	if err := a.checkIssuers(members); err != nil {
		return Member{}, err
	}
	return Member{members[0].ID, members[0].Admin && !a.demoted(members[0].ID)}, nil
}

// checkIssuers fails if a revocation or a demotion has voided one of a chain's certificates.
func (a *Authority) checkIssuers(members []Member) error {
	for i, issuer := range members[1:] {
		if r := a.revoked[issuer.ID]; r != nil && !r.kept[members[i]] {
			return fmt.Errorf("the admin who signed for %s was %w", members[i].ID, ErrRevoked)
		}
		if a.demoted(issuer.ID) && !a.roles[issuer.ID].kept[members[i]] {
			return fmt.Errorf("the admin who signed for %s was demoted, so that certificate is %w", members[i].ID, ErrRevoked)
		}
	}
	return nil
}

// openRecord checks that a current admin signed d, and decodes it.
func (a *Authority) openRecord(d *pb.SignedRecord, into proto.Message) (peer.ID, error) {
	signer, err := a.verify(d.GetChain())
	if err != nil {
		return "", err
	}
	if !signer.Admin {
		return "", errors.New("the signer is not an admin")
	}
	return signer.ID, open(signer.ID, d.GetSigned(), into)
}

// Accept applies, in order, the revocations and changes of role that are new and
// validly signed, and returns the peers that they expel. A revocation is never undone, not
// even when its signer is revoked later. One that an admin signed for itself
// gives way to another admin's, since a thief may have chosen what it keeps.
func (a *Authority) Accept(revocations []*pb.SignedRecord) []peer.ID {
	a.mu.Lock()
	defer a.mu.Unlock()
	var expelled []peer.ID
	for _, d := range revocations {
		var r pb.Revocation
		if proto.Unmarshal(d.GetSigned().GetPayload(), &r) != nil || a.expelled(peer.ID(r.Subject)) {
			continue
		}
		subject, err := peer.IDFromBytes(r.Subject)
		if err != nil {
			a.acceptRole(d)
			continue
		}
		signer, err := a.openRecord(d, &r)
		if err != nil {
			continue
		}
		a.revoke(subject, &r, signer == subject)
		a.log = append(a.log, d)
		expelled = append(expelled, subject)
	}
	return expelled
}

func (a *Authority) revoke(subject peer.ID, r *pb.Revocation, own bool) {
	if own || a.revoked[subject] != nil {
		a.digest.toggle("left " + string(subject))
	}
	if !own {
		a.digest.toggle(string(subject))
	}
	a.revoked[subject] = &revocation{own: own, kept: keptSet(r.Kept), invitations: r.Invitations}
}

func keptSet(admissions []*pb.Admission) map[Member]bool {
	kept := map[Member]bool{}
	for _, k := range admissions {
		kept[Member{peer.ID(k.Subject), k.Admin}] = true
	}
	return kept
}

// Revoked reports whether id's certificate has ended: it was expelled, or has left.
func (a *Authority) Revoked(id peer.ID) bool {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.revoked[id] != nil || a.departed[id] != nil
}

// expelled reports whether another admin has revoked id.
func (a *Authority) expelled(id peer.ID) bool { return a.revoked[id] != nil && !a.revoked[id].own }

// Revocations returns what Accept has applied, in that order.
func (a *Authority) Revocations() []*pb.SignedRecord {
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
