package discovery

import (
	"context"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/discovery/locate"
	"example.com/kith/internal/run"
	"example.com/kith/overlay"
	"example.com/kith/overlay/rpc"
)

// locatorOverlay is what the locator uses of an overlay.Network.
type locatorOverlay interface {
	ID() peer.ID
	Channel(name string, cfg rpc.ChannelConfig) *rpc.Channel

	Subscribe(topic string, receive func(from peer.ID, msg []byte)) (cancel func(), err error)
	Publish(ctx context.Context, topic string, msg []byte) error
	TopicPeers(topic string) []peer.ID

	Provide(key string)
	Unprovide(key string)
	FindProviders(ctx context.Context, key string) (overlay.Providers, error)
}

func dhtKey(number int) string { return fmt.Sprint("name/", number) }

// provide does not wait for the network.
func (l *locator) provide(keys map[int]bool) {
	for number, held := range keys {
		if held {
			l.net.Provide(dhtKey(number))
		} else {
			l.net.Unprovide(dhtKey(number))
		}
	}
}

// askDHT gives a lookup the DHT's leads.
func (l *locator) askDHT(ctx context.Context, lookup *locate.Lookup) {
	result, err := l.net.FindProviders(ctx, dhtKey(lookup.DHTKey()))
	answer := locate.DHTAnswer{
		Providers: locateIDs(result.Found), Asked: locateIDs(result.Asked), Answered: result.Answered,
		Complete: result.Complete, Failed: err != nil,
	}
	l.do(func(now time.Duration) {
		if answered, running := l.waiting[lookup]; running {
			lookup.ReceiveDHT(now, answer)
			run.Wake(answered)
		}
	})
}

func locateIDs(ids []peer.ID) []locate.ID {
	converted := make([]locate.ID, len(ids))
	for i, id := range ids {
		converted[i] = locate.ID(id)
	}
	return converted
}
