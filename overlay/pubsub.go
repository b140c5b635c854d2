package overlay

import (
	"context"
	"sync"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/peer"
)

// pubsubQueue replaces the library's 32, which drops much of any burst.
const pubsubQueue = 1024

// topics holds the handles that pubsub gives out once for each topic.
type topics struct {
	router *pubsub.PubSub

	mu     sync.Mutex
	joined map[string]*pubsub.Topic
}

func (n *Network) startPubsub() error {
	router, err := pubsub.NewGossipSub(n.ctx, n.host,
		// Otherwise a new subscriber's messages are lost until its mesh has formed.
		pubsub.WithFloodPublish(true),
		pubsub.WithPeerOutboundQueueSize(pubsubQueue),
		pubsub.WithValidateQueueSize(pubsubQueue),
	)
	n.topics = &topics{router: router, joined: map[string]*pubsub.Topic{}}
	return err
}

func (t *topics) join(name string) (topic *pubsub.Topic, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if topic = t.joined[name]; topic == nil {
		if topic, err = t.router.Join(name); err == nil {
			t.joined[name] = topic
		}
	}
	return topic, err
}

// Subscribe calls receive with each message on a topic, this peer's own
// included, until cancel is called. from is the publisher.
func (n *Network) Subscribe(topic string, receive func(from peer.ID, msg []byte)) (cancel func(), err error) {
	t, err := n.topics.join(topic)
	if err != nil {
		return nil, err
	}
	sub, err := t.Subscribe(pubsub.WithBufferSize(pubsubQueue))
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(n.ctx)
	n.workers.Go(func() {
		for {
			m, err := sub.Next(ctx)
			if err != nil || ctx.Err() != nil {
				return
			}
			if !n.IsRevoked(m.GetFrom()) {
				receive(m.GetFrom(), m.Data)
			}
		}
	})
	return sync.OnceFunc(func() {
		stop()
		sub.Cancel()
	}), nil
}

// Publish sends msg to a topic's subscribers. It travels only through
// connected ones, so with no TopicPeers it is lost without an error.
func (n *Network) Publish(ctx context.Context, topic string, msg []byte) error {
	t, err := n.topics.join(topic)
	if err != nil {
		return err
	}
	return t.Publish(ctx, msg)
}

// TopicPeers returns the connected members that subscribe to a topic.
func (n *Network) TopicPeers(topic string) []peer.ID { return n.topics.router.ListPeers(topic) }
