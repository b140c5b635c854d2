package admission

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/durable"
	"example.com/kith/internal/ledger"
	"example.com/kith/overlay/admission/trust"
	"example.com/kith/overlay/internal/protofile"
	pb "example.com/kith/overlay/overlaypb"
)

// The files of an identity in the data directory.
const (
	keyFile        = "identity.key"
	membershipFile = "membership"
)

// Only a guest's file has the later format, which a version without guests refuses.
const (
	membershipFormat = 1
	guestFormat      = 2
)

// Identity is a peer's key and credentials, kept in step with the data directory.
type Identity struct {
	dir       string
	key       crypto.PrivKey
	id        peer.ID
	network   peer.ID
	authority *trust.Authority
	token     *trust.Token // if one was given
	guest     bool
	ended     atomic.Pointer[error] // why a guest has given up its certificate

	mu        sync.Mutex
	chain     trust.Chain // empty before joining and after leaving
	admin     bool
	ephemeral bool
	machine   []byte
}

// Found creates a network in dir, with a new peer as its first admin.
func Found(dir string) (peer.ID, error) {
	if _, err := os.Stat(filepath.Join(dir, membershipFile)); err == nil {
		return "", api.Errorf(api.ErrCondition, "%s already belongs to a network; start it with `peer run`, or choose another --data-dir", dir)
	}
	self := &Identity{dir: dir, machine: machineID()}
	if err := self.createKey(); err != nil {
		return "", err
	}
	self.network, self.authority = self.id, trust.NewAuthority(self.id)
	chain, err := self.Signer().Certify(trust.Member{ID: self.id, Admin: true})
	if err != nil {
		return "", err
	}
	return self.id, self.admit(chain)
}

// LoadIdentity reads the identity in dir. With a token, it makes one if there is none.
func LoadIdentity(dir, token string) (*Identity, error) {
	if token == "" {
		return loadIdentity(dir, nil)
	}
	parsed, err := trust.ParseToken(token)
	if err != nil {
		return nil, err
	}
	return loadIdentity(dir, &parsed)
}

// CheckToken returns the error with which LoadIdentity would refuse a token's text.
func CheckToken(text string) error {
	_, err := trust.ParseToken(text)
	return err
}

func loadIdentity(dir string, token *trust.Token) (*Identity, error) {
	self := &Identity{dir: dir, token: token, machine: machineID()}
	saved, err := readMembership(dir)
	self.guest = isGuest(saved, token)
	switch {
	case errors.Is(err, fs.ErrNotExist) && token != nil:
		self.network, self.authority = token.Network, trust.NewAuthority(token.Network)
		// An earlier attempt may have spent the invitation on its key.
		err = self.readKey()
		if errors.Is(err, fs.ErrNotExist) {
			err = self.createKey()
		}
		return self, err
	case errors.Is(err, fs.ErrNotExist):
		return nil, api.Errorf(api.ErrInvalid, "%s belongs to no network yet; found one with `peer init`, or join one with --token from `peer invite`", dir)
	case err != nil:
		return nil, err
	case token != nil && token.Network != peer.ID(saved.Network):
		return nil, api.Errorf(api.ErrInvalid, "the token is of another network than %s; drop --token, or choose a new --data-dir", dir)
	case token != nil && self.guest && !token.Guest:
		return nil, api.Errorf(api.ErrInvalid, "%s is a guest's, and the token is for a member; run `peer leave` first, or choose a new --data-dir", dir)
	case token == nil && len(saved.Chain) == 0:
		return nil, ErrLeft
	}
	if err := errors.Join(checkMachine(dir, saved.Machine, self.machine), self.readKey()); err != nil {
		return nil, err
	}
	if len(saved.Machine) > 0 {
		self.machine = saved.Machine
	}
	self.network, self.authority = peer.ID(saved.Network), trust.NewAuthority(peer.ID(saved.Network))
	self.authority.Accept(saved.Revocations)
	self.authority.AcceptDepartures(saved.Departures)
	switch left := self.authority.Left(self.id); {
	case left && token == nil:
		return nil, ErrLeft
	case left:
		return self, self.startAfresh()
	case len(saved.Chain) == 0:
		return self, nil
	}
	if err := self.adopt(saved.Chain); err != nil {
		return nil, err
	}
	if self.ephemeral && token != nil {
		self.chain = nil // its record may have gone meanwhile, and asking again spends nothing
	}
	return self, nil
}

// IsGuest reports whether LoadIdentity would return a guest.
func IsGuest(dir, token string) bool {
	saved, _ := readMembership(dir) // LoadIdentity reports what is wrong with either
	parsed, _ := trust.ParseToken(token)
	return isGuest(saved, &parsed)
}

func isGuest(saved *pb.Membership, token *trust.Token) bool {
	if len(saved.GetChain()) > 0 {
		return saved.Guest
	}
	return token != nil && token.Guest
}

// startAfresh replaces the key of a peer that has left, which no member accepts
// any more. A copy of its directory still has the certificate, and that goes
// first: beside a new key it would look like damage.
func (s *Identity) startAfresh() error {
	if err := s.resign(); err != nil {
		return err
	}
	return s.createKey()
}

func readMembership(dir string) (*pb.Membership, error) {
	saved := new(pb.Membership)
	if err := protofile.Read(dir, membershipFile, saved); err != nil {
		return nil, err
	}
	if saved.Format > guestFormat {
		return nil, fmt.Errorf("%s was written by a newer version (format %d; this one reads %d); upgrade `peer`", dir, saved.Format, guestFormat)
	}
	if saved.Format == 0 {
		return nil, fmt.Errorf("%s is damaged; join again with a new --data-dir", filepath.Join(dir, membershipFile))
	}
	return saved, nil
}

func (s *Identity) createKey() (err error) {
	if s.key, _, err = crypto.GenerateEd25519Key(rand.Reader); err != nil {
		return err
	}
	if s.id, err = peer.IDFromPrivateKey(s.key); err != nil {
		return err
	}
	encoded, err := crypto.MarshalPrivateKey(s.key)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(s.dir, keyFile), encoded)
}

func (s *Identity) readKey() error {
	path := filepath.Join(s.dir, keyFile)
	encoded, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if s.key, err = crypto.UnmarshalPrivateKey(encoded); err != nil {
		return fmt.Errorf("%s is damaged; join again with a new --data-dir: %w", path, err)
	}
	s.id, err = peer.IDFromPrivateKey(s.key)
	return err
}

// ErrLeft is what a peer says when it knows that it has left.
var ErrLeft = api.Errorf(api.ErrInvalid, "this peer has left its network; to return, give --token from `peer invite`")

// errRevoked is what a peer says when it knows that it was revoked.
var errRevoked = api.Errorf(api.ErrDenied, "this peer was revoked by an admin; to return, join with a new --data-dir and a new token")

// adopt takes chain as this peer's credentials.
func (s *Identity) adopt(chain trust.Chain) (err error) {
	var member trust.Member
	var ephemeral bool
	if reissued := s.authority.Reissued(s.id); reissued != nil {
		chain = reissued
	}
	if s.guest {
		member.ID, ephemeral, err = s.authority.VerifyGuest(chain)
	} else {
		member, err = s.authority.Verify(chain)
	}
	switch {
	case errors.Is(err, trust.ErrRevoked):
		return errRevoked
	case err != nil:
		return fmt.Errorf("this peer's certificate is not valid: %w", err)
	case member.ID != s.id:
		return fmt.Errorf("this peer's certificate is for %s, but its key is that of %s", member.ID, s.id)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.chain, s.admin, s.ephemeral = chain, member.Admin, ephemeral
	return nil
}

// admit adopts chain for this and later runs.
func (s *Identity) admit(chain trust.Chain) error {
	if err := s.adopt(chain); err != nil {
		return err
	}
	return s.save()
}

// resign gives up the certificate. The key and the revocations stay.
func (s *Identity) resign() error {
	s.mu.Lock()
	s.chain, s.admin = nil, false
	s.mu.Unlock()
	return s.save()
}

func (s *Identity) save() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	format := uint32(membershipFormat)
	if s.guest {
		format = guestFormat
	}
	return protofile.Write(s.dir, membershipFile, &pb.Membership{
		Format: format, Guest: s.guest, Network: []byte(s.network), Chain: s.chain,
		Revocations: s.authority.Revocations(), Departures: s.authority.Departures(), Machine: s.machine,
	})
}

// ID returns the peer's ID.
func (s *Identity) ID() peer.ID { return s.id }

// Key returns the peer's private key.
func (s *Identity) Key() crypto.PrivKey { return s.key }

// NetworkID returns a short name that all members of the network share.
func (s *Identity) NetworkID() string { return networkID(s.network) }

// IsRevoked reports whether this peer knows that id was revoked, or has left.
func (s *Identity) IsRevoked(id peer.ID) bool { return s.authority.Revoked(id) }

// Digests stand for the revocations and the departures that this peer knows of.
func (s *Identity) Digests() (revocations, departures []byte) {
	return s.authority.Digest(), s.authority.DeparturesDigest()
}

// RolesDigest does the same for changes of role.
func (s *Identity) RolesDigest() []byte { return s.authority.RolesDigest() }

// CountsAsAdmin reports whether a member is an admin now, given whether it was last seen as one.
func (s *Identity) CountsAsAdmin(id peer.ID, seen bool) bool { return s.authority.IsAdmin(id, seen) }

// Admins lists them, given the ledger's records under trust.RosterPrefix.
func (s *Identity) Admins(rosters []ledger.Record) ([]peer.ID, error) {
	return s.authority.Admins(rosters)
}

// CheckMembership returns why this peer is no longer a member, or nil if it knows of no reason.
func (s *Identity) CheckMembership() error {
	switch {
	case s.authority.Left(s.id):
		return ErrLeft
	case s.IsRevoked(s.id):
		return errRevoked
	case s.ended.Load() != nil:
		return *s.ended.Load()
	}
	return nil
}

// Signer returns the key with the present certificates.
func (s *Identity) Signer() trust.Signer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return trust.Signer{Key: s.key, ID: s.id, Network: s.network, Chain: s.chain}
}

// IsMember reports whether the peer has a certificate.
func (s *Identity) IsMember() bool { return len(s.Signer().Chain) > 0 }

// IsAdmin reports whether that is an admin's.
func (s *Identity) IsAdmin() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.admin
}

// IsEphemeral reports whether it is that of an ephemeral guest.
func (s *Identity) IsEphemeral() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ephemeral
}

// issuer returns the admin who admitted this peer.
func (s *Identity) issuer() peer.ID {
	var cert pb.Certificate
	if chain := s.Signer().Chain; len(chain) > 0 {
		_ = proto.Unmarshal(chain[0].Payload, &cert) // verified when it was adopted
	}
	return peer.ID(cert.Issuer)
}

func networkID(founder peer.ID) string {
	hash := sha256.Sum256([]byte(founder))
	return hex.EncodeToString(hash[:8])
}

// NetworkIDIn returns the NetworkID of the peer in a data directory.
func NetworkIDIn(dir string) (string, error) {
	saved, err := readMembership(dir)
	if err != nil {
		return "", err
	}
	return networkID(peer.ID(saved.Network)), nil
}
