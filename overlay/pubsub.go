package overlay

import (
	"context"
	"sync"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/internal/run"
)

// pubsubQueue replaces the library's 32, which drops much of any burst.
const pubsubQueue = 1024

// pubsubHeartbeat replaces its second. A publisher reaches its connected subscribers without the mesh that this mends.
const pubsubHeartbeat = 5 * time.Second

// PubSub carries messages to the members that subscribe to a topic.
type PubSub struct {
	workers *run.Group
	revoked func(peer.ID) bool
	router  *pubsub.PubSub
	host    *pubsubHost

	mu     sync.Mutex
	joined map[string]*pubsub.Topic // the router gives out each handle once
}

func newPubSub(workers *run.Group, h host.Host, revoked func(peer.ID) bool) (*PubSub, error) {
	repairing, err := newPubsubHost(workers, h)
	if err != nil {
		return nil, err
	}
	params := pubsub.DefaultGossipSubParams()
	params.HeartbeatInterval = pubsubHeartbeat
	router, err := pubsub.NewGossipSub(workers.Context(), repairing,
		pubsub.WithGossipSubParams(params),
		// Otherwise a new subscriber's messages are lost until its mesh has formed.
		pubsub.WithFloodPublish(true),
		pubsub.WithPeerOutboundQueueSize(pubsubQueue),
		pubsub.WithValidateQueueSize(pubsubQueue),
	)
	return &PubSub{workers: workers, revoked: revoked, router: router, host: repairing, joined: map[string]*pubsub.Topic{}}, err
}

func (p *PubSub) join(name string) (*pubsub.Topic, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if topic := p.joined[name]; topic != nil {
		return topic, nil
	}
	topic, err := p.router.Join(name)
	if err == nil {
		p.joined[name] = topic
	}
	return topic, err
}

// Subscribe calls receive with each message on a topic, this peer's own
// included, until cancel is called. from is the publisher.
func (p *PubSub) Subscribe(topic string, receive func(from peer.ID, msg []byte)) (cancel func(), err error) {
	t, err := p.join(topic)
	if err != nil {
		return nil, err
	}
	sub, err := t.Subscribe(pubsub.WithBufferSize(pubsubQueue))
	if err != nil {
		return nil, err
	}
	p.host.noteSubscription(topic, 1)
	ctx, stop := context.WithCancel(p.workers.Context())
	p.workers.Go(func() {
		for {
			m, err := sub.Next(ctx)
			if err != nil || ctx.Err() != nil {
				return
			}
			if !p.revoked(m.GetFrom()) {
				receive(m.GetFrom(), m.Data)
			}
		}
	})
	return sync.OnceFunc(func() {
		stop()
		p.host.noteSubscription(topic, -1)
		sub.Cancel()
	}), nil
}

// Publish sends msg to a topic's subscribers. It travels only through
// connected ones, so with no TopicPeers it is lost without an error.
func (p *PubSub) Publish(ctx context.Context, topic string, msg []byte) error {
	t, err := p.join(topic)
	if err != nil {
		return err
	}
	return t.Publish(ctx, msg)
}

// TopicPeers returns the connected members that subscribe to a topic.
func (p *PubSub) TopicPeers(topic string) []peer.ID { return p.router.ListPeers(topic) }
