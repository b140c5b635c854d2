package overlay

import (
	"context"
	"slices"
	"time"

	"github.com/ipfs/go-cid"
	dht "github.com/libp2p/go-libp2p-kad-dht"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multihash"

	"example.com/kith/api"
)

const lookupTime = 3 * time.Second

func (n *Network) startDHT() (err error) {
	n.dht, err = dht.New(n.host,
		// Hidden members serve too: the others reach them through relays.
		dht.Mode(dht.ModeServer),
		dht.ProtocolPrefix(protocol.ID("/kith/"+n.NetworkID())),
		dht.DisableValues(),
	)
	return err
}

func contentID(key string) (cid.Cid, error) {
	return cid.V1Builder{Codec: cid.Raw, MhType: multihash.SHA2_256}.Sum([]byte(key))
}

// Provide records in the DHT that this peer has key. The record is kept here
// even if that fails, as it does with nobody connected. It lasts for 48 hours.
func (n *Network) Provide(ctx context.Context, key string) error {
	id, err := contentID(key)
	if err != nil {
		return err
	}
	if err := n.dht.Provide(ctx, id, true); err != nil {
		return api.Errorf(api.ErrUnavailable, "cannot announce in the DHT: %w", err)
	}
	return nil
}

// FindProviders returns up to limit members that have provided key, or all if
// limit is 0. They may include this peer, and members that have since died.
// If ctx ends first, it returns those found so far.
func (n *Network) FindProviders(ctx context.Context, key string, limit int) ([]peer.ID, error) {
	id, err := contentID(key)
	if err != nil {
		return nil, err
	}
	var found []peer.ID
	for info := range n.dht.FindProvidersAsync(ctx, id, limit) {
		if n.IsRevoked(info.ID) || slices.Contains(found, info.ID) {
			continue
		}
		if info.ID != n.ID() {
			n.host.Peerstore().AddAddrs(info.ID, info.Addrs, peerstore.TempAddrTTL)
		}
		found = append(found, info.ID)
	}
	if len(found) == 0 {
		return nil, ctx.Err()
	}
	return found, nil
}

// lookUp searches the DHT for a member's addresses, and reports whether it found any.
func (n *Network) lookUp(id peer.ID) bool {
	ctx, cancel := context.WithTimeout(n.ctx, lookupTime)
	defer cancel()
	info, err := n.dht.FindPeer(ctx, id)
	n.host.Peerstore().AddAddrs(id, info.Addrs, peerstore.TempAddrTTL)
	return err == nil && len(info.Addrs) > 0
}
