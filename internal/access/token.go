package access

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

// TokenPrefix begins every token.
const TokenPrefix = "kithapi_"

// NewToken returns a token for the API, of 256 random bits.
func NewToken() string { return TokenPrefix + strings.ToLower(rand.Text()+rand.Text()) }

// TokenHash is all that members keep of a token.
type TokenHash [sha256.Size]byte

// HashToken returns the hash of any text.
func HashToken(token string) TokenHash { return sha256.Sum256([]byte(token)) }

func (h TokenHash) sign(purpose string, data []byte) []byte {
	mac := hmac.New(sha256.New, h[:])
	mac.Write([]byte(purpose + "\x00"))
	mac.Write(data)
	return mac.Sum(nil)
}

// ID is the token's public name. It tells nothing of the hash.
func (h TokenHash) ID() string { return hex.EncodeToString(h.sign("id", nil)[:10]) }

// ProofProtocol and a token's ID are what a client offers by ALPN to ask for a
// certificate with the Proof as its subject's serial number.
const ProofProtocol = "kith-token/"

// Proof shows a token's bearer that a TLS key, given as SubjectPublicKeyInfo,
// belongs to one who has the hash, as only members do.
func (h TokenHash) Proof(publicKey []byte) string {
	return hex.EncodeToString(h.sign("tls", publicKey))
}
