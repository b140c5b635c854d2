package trust

import (
	"crypto/ed25519"
	"encoding/base32"
	"encoding/binary"
	"hash/crc32"
	"strings"
	"unicode"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/access"
	pb "example.com/kith/overlay/overlaypb"
)

const (
	tokenPrefix   = "kith1"
	maxTokenBytes = 16 << 10
)

// Letters and digits alone survive a shell, a URL and a double click.
var tokenEncoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

// Token is an invitation's secret, with the way to the network.
type Token struct {
	Network peer.ID
	Secret  ed25519.PrivateKey
	Members []peer.AddrInfo
	Guest   bool
}

// Encode returns the text that a user hands to a newcomer.
func (t Token) Encode() (string, error) {
	msg := &pb.Token{Network: []byte(t.Network), Secret: t.Secret.Seed(), Guest: t.Guest}
	for _, m := range t.Members {
		member := &pb.Token_Member{Id: []byte(m.ID)}
		for _, addr := range m.Addrs {
			member.Addrs = append(member.Addrs, addr.Bytes())
		}
		msg.Members = append(msg.Members, member)
	}
	raw, err := proto.Marshal(msg)
	if err != nil {
		return "", err
	}
	raw = binary.BigEndian.AppendUint32(raw, crc32.ChecksumIEEE(raw))
	return tokenPrefix + tokenEncoding.EncodeToString(raw), nil
}

// InvitationID returns the public name of the token's invitation.
func (t Token) InvitationID() string { return InvitationID(t.Secret.Public().(ed25519.PublicKey)) }

// LooksLikeToken tells a token, whole or not, from an invitation's ID.
func LooksLikeToken(text string) bool { return strings.Contains(text, tokenPrefix) }

// ParseToken reads a token, ignoring white space and invisible marks anywhere in
// it. Its errors never quote the text, which may be most of a secret.
func ParseToken(text string) (Token, error) {
	const advice = "copy all of it again, or make a new one with `peer invite` on an admin"
	if len(text) > maxTokenBytes {
		return Token{}, api.Errorf(api.ErrInvalid, "the token is longer than 16 KiB; %s", advice)
	}
	text = strings.Join(strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }), "")
	if strings.HasPrefix(text, access.TokenPrefix) {
		return Token{}, api.Errorf(api.ErrInvalid, "this is an API token, which goes in PEER_API_TOKEN; to join, get a token with `peer invite` on an admin")
	}
	body, ok := strings.CutPrefix(text, tokenPrefix)
	if !ok {
		return Token{}, api.Errorf(api.ErrInvalid, "the token does not begin with %q; %s", tokenPrefix, advice)
	}
	token, ok := decodeToken(body)
	if !ok {
		return Token{}, api.Errorf(api.ErrInvalid, "the token is damaged or cut short; %s", advice)
	}
	return token, nil
}

func decodeToken(body string) (Token, bool) {
	raw, err := tokenEncoding.DecodeString(body)
	// Encoding it again catches damage to the last letter's spare bits.
	if err != nil || len(raw) < crc32.Size || tokenEncoding.EncodeToString(raw) != body {
		return Token{}, false
	}
	raw, sum := raw[:len(raw)-crc32.Size], raw[len(raw)-crc32.Size:]
	var msg pb.Token
	if crc32.ChecksumIEEE(raw) != binary.BigEndian.Uint32(sum) || proto.Unmarshal(raw, &msg) != nil {
		return Token{}, false
	}
	network, err := peer.IDFromBytes(msg.Network)
	if err != nil || len(msg.Secret) != ed25519.SeedSize {
		return Token{}, false
	}
	token := Token{Network: network, Secret: ed25519.NewKeyFromSeed(msg.Secret), Guest: msg.Guest}
	for _, m := range msg.Members {
		id, err := peer.IDFromBytes(m.Id)
		if err != nil {
			return Token{}, false
		}
		member := peer.AddrInfo{ID: id}
		for _, b := range m.Addrs {
			// A newer inviter may list a transport that this version lacks.
			if addr, err := ma.NewMultiaddrBytes(b); err == nil {
				member.Addrs = append(member.Addrs, addr)
			}
		}
		token.Members = append(token.Members, member)
	}
	return token, true
}

// Claim proves that subject holds the token. The members who carry and judge
// the claim learn nothing that would admit anyone else.
func (t Token) Claim(subject peer.ID) *pb.Claim {
	return &pb.Claim{
		Subject:   []byte(subject),
		Key:       t.Secret.Public().(ed25519.PublicKey),
		Signature: ed25519.Sign(t.Secret, claimBytes(t.Network, subject)),
	}
}

// CheckClaim checks the claim's signature, and returns who makes it. Whether
// its key is that of an invitation is for the ledger to say.
func (a *Authority) CheckClaim(c *pb.Claim) (peer.ID, error) {
	subject, err := peer.IDFromBytes(c.GetSubject())
	if err != nil || len(c.GetKey()) != ed25519.PublicKeySize ||
		!ed25519.Verify(c.GetKey(), claimBytes(a.network, subject), c.GetSignature()) {
		return "", api.Errorf(api.ErrDenied, "the token is not one of this network")
	}
	if a.Revoked(subject) {
		return "", api.Errorf(api.ErrDenied, "this peer was revoked, and needs a new data directory")
	}
	return subject, nil
}

func claimBytes(network, subject peer.ID) []byte {
	return signedBytes(&pb.Claim{}, []byte(network+subject))
}
