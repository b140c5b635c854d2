package overlay

import (
	"bufio"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	dht "github.com/libp2p/go-libp2p-kad-dht"
	dhtpb "github.com/libp2p/go-libp2p-kad-dht/pb"
	kbucket "github.com/libp2p/go-libp2p-kbucket"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/protocol"
	ma "github.com/multiformats/go-multiaddr"
	"github.com/multiformats/go-multihash"
	"github.com/multiformats/go-multistream"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/encoding/protodelim"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	"example.com/kith/overlay/link"
)

const (
	// keepers is how many members keep each record: those whose IDs are nearest to its key.
	keepers = 3
	// lookupTimeout bounds a search, and keeperWait the wait for the other keepers once one has named a provider.
	lookupTimeout, keeperWait = 3 * time.Second, 100 * time.Millisecond
	maxDHTReply               = 1 << 20
)

// DHT finds the members that have a key, and members' addresses. It has Kademlia's
// protocol, distance and provider records. But gossip has told it of every member, so
// it asks a key's keepers in one hop, and needs no connections to keep up a routing table.
type DHT struct {
	*provider
	kademlia *dht.IpfsDHT // answers the others
	protocol protocol.ID
	host     host.Host
	dialer   *link.Dialer
	book     *link.Book
	revoked  func(peer.ID) bool
	// seekStopped spaces the searches for members that are not known to be running.
	seekStopped rate.Sometimes
	// seeks bounds those for running members. When many seem to have moved, they are more likely overloaded.
	seeks *rate.Limiter
}

func newDHT(h host.Host, dialer *link.Dialer, book *link.Book, networkID string, revoked func(peer.ID) bool) (*DHT, error) {
	d := &DHT{protocol: protocol.ID("/kith/" + networkID + "/kad/1.0.0"), host: h, dialer: dialer, book: book, revoked: revoked}
	d.seekStopped.Interval, d.seeks = 5*time.Minute, rate.NewLimiter(rate.Every(15*time.Second), 3)
	remembered := book.Len()
	if book.Small() {
		remembered = 0
	}
	d.provider = newProvider(h.ID(), remembered, d.store)
	var err error
	d.kademlia, err = dht.New(libraryHost{h},
		// Hidden members serve too: the others reach them through relays.
		dht.Mode(dht.ModeServer),
		dht.ProtocolPrefix(protocol.ID("/kith/"+networkID)),
		dht.DisableValues(),
		dht.DisableAutoRefresh(),
		dht.RoutingTableFilter(func(any, peer.ID) bool { return false }),
		dht.OnRequestHook(d.recallAddrs),
	)
	if err != nil {
		return nil, err
	}
	return d, nil
}

// recallAddrs puts the addresses that a reply needs into the host's store, which forgets them soon after a connection.
func (d *DHT) recallAddrs(ctx context.Context, _ network.Stream, request *dhtpb.Message) {
	var subjects []peer.AddrInfo
	switch request.GetType() {
	case dhtpb.Message_FIND_NODE:
		subjects = []peer.AddrInfo{{ID: peer.ID(request.GetKey())}}
	case dhtpb.Message_GET_PROVIDERS:
		subjects, _ = d.kademlia.ProviderStore().GetProviders(ctx, request.GetKey()) // the reply reports a failure
	}
	for _, info := range subjects {
		known, _ := d.book.Get(info.ID)
		d.host.Peerstore().AddAddrs(info.ID, slices.Concat(known.Announced, known.Gossiped), peerstore.TempAddrTTL)
	}
}

func hashKey(key string) []byte {
	hash, _ := multihash.Sum([]byte(key), multihash.SHA2_256, -1) // that code is built in
	return hash
}

// addressKey is provided by one member alone, so that its record has just that member's addresses.
func addressKey(id peer.ID) string { return "peer/" + string(id) }

// nearest returns up to n of the members, by their distance from a key.
func nearest(members []member, key string, n int) (found []member) {
	target := kbucket.ConvertKey(string(hashKey(key)))
	closer := func(a, b member) int {
		for i, t := range target {
			if order := int(a.place[i]^t) - int(b.place[i]^t); order != 0 {
				return order
			}
		}
		return 0
	}
	for _, m := range members {
		if i, _ := slices.BinarySearchFunc(found, m, closer); i < n {
			found = slices.Insert(found, i, m)
			found = found[:min(len(found), n)]
		}
	}
	return found
}

// exchange sends requests to a member on one stream, and gives read what comes back.
func (d *DHT) exchange(ctx context.Context, to peer.ID, requests []*dhtpb.Message, read func(*bufio.Reader) error) error {
	l, err := d.dialer.Connect(ctx, to)
	if err != nil {
		return err
	}
	s, err := l.Conn.NewStream(ctx)
	if err != nil {
		return err
	}
	defer s.Reset() //nolint:errcheck // the stream is finished either way
	defer context.AfterFunc(ctx, func() { _ = s.Reset() })()
	if err := s.SetProtocol(d.protocol); err != nil {
		return err
	}
	lazy := multistream.NewMSSelect(network.MuxedStream(s), d.protocol)
	out := bufio.NewWriter(lazy)
	for _, request := range requests {
		if _, err := protodelim.MarshalTo(out, request); err != nil {
			return err
		}
	}
	if err := errors.Join(out.Flush(), s.CloseWrite()); err != nil {
		return err
	}
	return read(bufio.NewReader(lazy))
}

// store has one keeper record that this peer has the keys.
func (d *DHT) store(ctx context.Context, keeper peer.ID, keys []string) error {
	self := peer.AddrInfo{ID: d.host.ID(), Addrs: d.host.Addrs()}
	var requests []*dhtpb.Message
	for _, key := range keys {
		request := dhtpb.NewMessage(dhtpb.Message_ADD_PROVIDER, hashKey(key), 0)
		request.ProviderPeers = dhtpb.RawPeerInfosToPBPeers([]peer.AddrInfo{self})
		requests = append(requests, request)
	}
	// There is no reply, but the keeper ends the stream in good order only if it has taken them all.
	return d.exchange(ctx, keeper, requests, func(r *bufio.Reader) error {
		_, err := io.Copy(io.Discard, r)
		return err
	})
}

func (d *DHT) ask(ctx context.Context, keeper peer.ID, key string) (providers []peer.AddrInfo, err error) {
	if keeper == d.host.ID() {
		return d.kademlia.ProviderStore().GetProviders(ctx, hashKey(key))
	}
	var reply dhtpb.Message
	err = d.exchange(ctx, keeper, []*dhtpb.Message{dhtpb.NewMessage(dhtpb.Message_GET_PROVIDERS, hashKey(key), 0)},
		func(r *bufio.Reader) error {
			return protodelim.UnmarshalOptions{MaxSize: maxDHTReply}.UnmarshalFrom(r, &reply)
		})
	for _, info := range dhtpb.PBPeersToPeerInfos(reply.GetProviderPeers()) {
		providers = append(providers, *info)
	}
	return providers, err
}

// Providers is the result of a search.
type Providers struct {
	// Found have provided the key. They may have dropped it since, or died.
	Found []peer.ID
	// Asked are the key's keepers, other than this peer, and Answered counts those that answered.
	Asked    []peer.ID
	Answered int
	// Complete says that every keeper has answered.
	Complete bool
}

// FindProviders asks a key's keepers which other members have it. It fails only if none answers.
func (d *DHT) FindProviders(ctx context.Context, key string) (Providers, error) {
	result, _, err := d.search(ctx, key, "")
	return result, err
}

// search leaves out one keeper, and also reports whether it has added an address to the host's.
func (d *DHT) search(ctx context.Context, key string, except peer.ID) (result Providers, news bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	// No member keeps its own records, so one more than keepers may have some.
	asked := slices.DeleteFunc(nearest(d.members(), key, keepers+1), func(m member) bool { return m.id == except })
	replies, errs := make([][]peer.AddrInfo, len(asked)), make([]error, len(asked))
	began := time.Now()
	run.Each(asked, func(i int, m member) {
		if replies[i], errs[i] = d.ask(ctx, m.id, key); len(replies[i]) > 0 && m.id != d.host.ID() {
			time.AfterFunc(keeperWait+time.Since(began), cancel)
		}
	})
	for i, m := range asked {
		if m.id != d.host.ID() {
			result.Asked = append(result.Asked, m.id)
			if errs[i] == nil {
				result.Answered++
			}
		}
	}
	for _, info := range slices.Concat(replies...) {
		if info.ID == d.host.ID() || d.revoked(info.ID) {
			continue
		}
		had := d.host.Peerstore().Addrs(info.ID)
		news = news || slices.ContainsFunc(info.Addrs, func(a ma.Multiaddr) bool { return !ma.Contains(had, a) })
		d.host.Peerstore().AddAddrs(info.ID, info.Addrs, peerstore.TempAddrTTL)
		if !slices.Contains(result.Found, info.ID) {
			result.Found = append(result.Found, info.ID)
		}
	}
	result.Complete = result.Answered == len(result.Asked)
	if result.Answered == 0 && !result.Complete && len(result.Found) == 0 {
		return result, false, api.Errorf(api.ErrUnavailable, "none of the peers that keep this part of the DHT answers: %w", errors.Join(errs...))
	}
	return result, news, nil
}

// lookUp searches for a member's addresses, and reports whether it has found any that are new.
func (d *DHT) lookUp(ctx context.Context, id peer.ID) bool {
	due := d.isRunning(id)
	if due {
		due = d.book.Small() || d.seeks.Allow()
	} else {
		d.seekStopped.Do(func() { due = true })
	}
	if !due {
		return false
	}
	_, news, _ := d.search(ctx, addressKey(id), id) // a failure finds none
	return news
}
