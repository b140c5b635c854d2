package access

import (
	"crypto/sha256"
	"encoding/base64"
	"unicode/utf8"

	"example.com/kith/api"
)

// RequestID returns the id under which the network knows one that the caller
// chose. No other guest or token can name it, so none can read the request's
// result, or spoil it by using the id first. An empty id stays empty.
func (c *Caller) RequestID(id string) (string, error) {
	if c == nil || id == "" {
		return id, nil
	}
	if len(id) > api.MaxNameBytes || !utf8.ValidString(id) {
		return "", api.Errorf(api.ErrInvalid, "a request id must be UTF-8 text of at most 1 KiB")
	}
	owner := c.Owner()
	if owned := owner + "/" + id; len(owned) <= api.MaxNameBytes {
		return owned, nil
	}
	hash := sha256.Sum256([]byte(id))
	return owner + "#" + base64.RawURLEncoding.EncodeToString(hash[:]), nil
}
