// Package trust decides who belongs to a network: certificates, revocations,
// invitations and tokens. It does no I/O and reads no clock.
package trust

import (
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	pb "example.com/kith/overlay/overlaypb"
)

// MaxChain bounds the certificates between a member and the founder.
const MaxChain = 32

// Reasons for which a chain is refused.
var (
	ErrForeign = errors.New("the certificate is of another network")
	ErrRevoked = errors.New("revoked")
)

// Chain is a member's certificate, then its issuer's, and so on to the founder's.
type Chain = []*pb.Signed

// Member is what a valid chain proves.
type Member struct {
	ID    peer.ID
	Admin bool
}

// Signer is a peer's key with its credentials.
type Signer struct {
	Key     crypto.PrivKey
	ID      peer.ID
	Network peer.ID
	Chain   Chain
}

// Certify admits a peer and returns its chain. A founder certifies itself
// while its own chain is still empty.
func (s Signer) Certify(m Member) (Chain, error) {
	cert, err := sign(s.Key, &pb.Certificate{
		Network: []byte(s.Network), Subject: []byte(m.ID), Issuer: []byte(s.ID), Admin: m.Admin,
	})
	if err != nil {
		return nil, err
	}
	return append(Chain{cert}, s.Chain...), nil
}

// Sign signs an invitation or a revocation.
func (s Signer) Sign(content proto.Message) (*pb.SignedRecord, error) {
	signed, err := sign(s.Key, content)
	return &pb.SignedRecord{Signed: signed, Chain: s.Chain}, err
}

// signedBytes names the message's type, so that a signature on one kind of
// message is worthless on another.
func signedBytes(m proto.Message, payload []byte) []byte {
	return append([]byte(string(proto.MessageName(m))+"\x00"), payload...)
}

func sign(key crypto.PrivKey, m proto.Message) (*pb.Signed, error) {
	payload, err := proto.Marshal(m)
	if err != nil {
		return nil, err
	}
	signature, err := key.Sign(signedBytes(m, payload))
	return &pb.Signed{Payload: payload, Signature: signature}, err
}

// open checks that signer signed s, and decodes it.
func open(signer peer.ID, s *pb.Signed, into proto.Message) error {
	key, err := signer.ExtractPublicKey()
	if err != nil {
		return fmt.Errorf("the signer has no key: %w", err)
	}
	if ok, err := key.Verify(signedBytes(into, s.GetPayload()), s.GetSignature()); err != nil || !ok {
		return errors.New("a signature is wrong")
	}
	return proto.Unmarshal(s.GetPayload(), into)
}

// verifyChain checks the signatures from the founder down, so that a forgery
// costs one verification. It returns the members in the chain's order.
func verifyChain(network peer.ID, chain Chain) ([]Member, error) {
	if len(chain) == 0 {
		return nil, errors.New("there is no certificate")
	}
	if len(chain) > MaxChain {
		return nil, fmt.Errorf("the chain has more than %d certificates", MaxChain)
	}
	members := make([]Member, len(chain))
	issuer := Member{ID: network, Admin: true}
	for i := len(chain) - 1; i >= 0; i-- {
		var cert pb.Certificate
		if proto.Unmarshal(chain[i].GetPayload(), &cert) == nil && peer.ID(cert.Network) != network {
			return nil, ErrForeign
		}
		if err := open(issuer.ID, chain[i], &cert); err != nil {
			return nil, err
		}
		subject, err := peer.IDFromBytes(cert.Subject)
		if err != nil {
			return nil, fmt.Errorf("a certificate names no peer: %w", err)
		}
		// Were the last subject anyone but the founder, the founder's
		// revocation would not apply to the chain.
		if !issuer.Admin || peer.ID(cert.Issuer) != issuer.ID || (i == len(chain)-1 && subject != network) {
			return nil, errors.New("a certificate was not issued by an admin")
		}
		issuer = Member{ID: subject, Admin: cert.Admin}
		members[i] = issuer
	}
	return members, nil
}
