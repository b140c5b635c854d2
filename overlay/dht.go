package overlay

import (
	"context"
	"slices"
	"time"

	"github.com/ipfs/go-cid"
	dht "github.com/libp2p/go-libp2p-kad-dht"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multihash"

	"example.com/kith/api"
)

const lookupTimeout = 3 * time.Second

// DHT finds the members that have a key, and members' addresses.
type DHT struct {
	kademlia *dht.IpfsDHT
	host     host.Host
	revoked  func(peer.ID) bool
}

func newDHT(h host.Host, networkID string, revoked func(peer.ID) bool) (*DHT, error) {
	kademlia, err := dht.New(h,
		// Hidden members serve too: the others reach them through relays.
		dht.Mode(dht.ModeServer),
		dht.ProtocolPrefix(protocol.ID("/kith/"+networkID)),
		dht.DisableValues(),
	)
	if err != nil {
		return nil, err
	}
	return &DHT{kademlia: kademlia, host: h, revoked: revoked}, nil
}

func contentID(key string) (cid.Cid, error) {
	return cid.V1Builder{Codec: cid.Raw, MhType: multihash.SHA2_256}.Sum([]byte(key))
}

// Provide records in the DHT that this peer has key. The record is kept here
// even if that fails, as it does with nobody connected. It lasts for 48 hours.
func (d *DHT) Provide(ctx context.Context, key string) error {
	id, err := contentID(key)
	if err != nil {
		return err
	}
	if err := d.kademlia.Provide(ctx, id, true); err != nil {
		return api.Errorf(api.ErrUnavailable, "cannot announce in the DHT: %w", err)
	}
	return nil
}

// FindProviders returns up to limit members that have provided key, or all if
// limit is 0. They may include this peer, and members that have since died.
// If ctx ends first, it returns those found so far.
func (d *DHT) FindProviders(ctx context.Context, key string, limit int) ([]peer.ID, error) {
	id, err := contentID(key)
	if err != nil {
		return nil, err
	}
	var found []peer.ID
	for info := range d.kademlia.FindProvidersAsync(ctx, id, limit) {
		if d.revoked(info.ID) || slices.Contains(found, info.ID) {
			continue
		}
		if info.ID != d.host.ID() {
			d.host.Peerstore().AddAddrs(info.ID, info.Addrs, peerstore.TempAddrTTL)
		}
		found = append(found, info.ID)
	}
	if len(found) == 0 {
		return nil, ctx.Err()
	}
	return found, nil
}

// lookUp searches the DHT for a member's addresses, and reports whether it found any.
func (d *DHT) lookUp(ctx context.Context, id peer.ID) bool {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	info, err := d.kademlia.FindPeer(ctx, id)
	d.host.Peerstore().AddAddrs(id, info.Addrs, peerstore.TempAddrTTL)
	return err == nil && len(info.Addrs) > 0
}
