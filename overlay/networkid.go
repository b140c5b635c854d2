package overlay

import (
	"crypto/sha256"
	"encoding/hex"

	"github.com/libp2p/go-libp2p/core/peer"
)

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
