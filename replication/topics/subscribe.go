package topics

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/run"
	pb "example.com/kith/replication/topics/topicpb"
)

const (
	// keepAliveEvery is the longest that a subscriber waits for a response.
	keepAliveEvery = 3 * time.Second
	// cutOffAfter allows for a silent parent, and for finding another.
	cutOffAfter = 2 * silenceTimeout
)

// From says where a subscription begins. The zero value is at the next new message.
type From struct {
	// Resume begins after the position After, and Oldest at the oldest message that is kept.
	Resume, Oldest bool
	After          uint64
}

// subscription is one reader's position in a log.
type subscription struct {
	service  context.Context // ends when the peer shuts down
	relay    *relay
	topics   map[string]bool
	position uint64
	gaps     gaps
	// skipping is set until a reader that asked for the oldest message has been
	// given one, which may expire at any moment.
	skipping bool
	send     func(*kithv1.SubscribeResponse) error
	sent     time.Time
	path     []peer.ID // as last sent
}

// Subscribe sends the messages of some topics until ctx ends. It outlasts the loss of the quorum.
func (s *Service) Subscribe(ctx context.Context, group string, topics []string, from From, send func(*kithv1.SubscribeResponse) error) error {
	sub := &subscription{service: s.ctx, topics: map[string]bool{}, skipping: from.Oldest, send: send}
	for _, topic := range topics {
		sub.topics[topic] = true
	}
	l, head, err := openLog(ctx, s.groups, group)
	if err != nil {
		return err
	}
	sub.position = head
	if from.Resume || from.Oldest {
		sub.position = from.After
	}
	if sub.position < head {
		if sub.gaps, err = l.gaps(ctx); err != nil {
			return err
		}
	}
	if sub.position > head {
		return api.Errorf(api.ErrInvalid, "the topics of the group %q have only reached position %d, not %d", group, head, sub.position)
	}
	if err := s.relays.with(l, head, func(r *relay) { sub.relay, r.subscribers = r, r.subscribers+1 }); err != nil {
		return err
	}
	defer func() {
		sub.relay.mu.Lock()
		defer sub.relay.mu.Unlock()
		sub.relay.subscribers--
		sub.relay.endIfUnused()
	}()
	for err == nil {
		err = sub.step(ctx)
	}
	return err
}

// step sends the next page of messages, or waits for one.
func (sub *subscription) step(ctx context.Context) (err error) {
	r := sub.relay
	r.mu.Lock()
	entries, reached, changed, path := r.after(sub.position), r.position, r.changed.Next(), r.path
	res := &kithv1.SubscribeResponse{CutOff: time.Since(r.heard) > cutOffAfter}
	r.mu.Unlock()

	if len(entries) == 0 && sub.position < reached && !sub.sent.IsZero() {
		entries, err = sub.readLog(ctx, reached, func() error { return sub.respond(&kithv1.SubscribeResponse{CutOff: res.CutOff}, path) })
		if errors.Is(err, api.ErrUnavailable) {
			res.CutOff = true
			run.Sleep(ctx, retryEvery)
		} else if err != nil {
			return err
		}
	}
	if !sub.sent.IsZero() { // the first response gives the starting position
		res.Messages = sub.take(entries)
	}
	if len(res.Messages) > 0 || time.Since(sub.sent) >= keepAliveEvery || !slices.Equal(path, sub.path) {
		if err := sub.respond(res, path); err != nil {
			return err
		}
	}
	if sub.position >= reached {
		select {
		case <-changed:
		case <-time.After(keepAliveEvery - time.Since(sub.sent)):
		case <-r.ctx.Done():
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil || sub.service.Err() != nil {
		return api.Errorf(api.ErrUnavailable, "the subscription has ended: the peer is shutting down, or the call's time is up")
	}
	return context.Cause(r.ctx)
}

func (sub *subscription) respond(res *kithv1.SubscribeResponse, path []peer.ID) error {
	res.Position = sub.position
	for _, id := range path {
		res.Path = append(res.Path, sub.relay.peers.name(id))
	}
	err := sub.send(res)
	sub.sent, sub.path = time.Now(), path
	return err
}

// awaitPage reads from the log, which may take longer than a client bears silence.
func (sub *subscription) awaitPage(ctx context.Context, keepAlive func() error) (entries []*pb.Entry, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		entries, err = sub.relay.log.read(ctx, sub.position)
	}()
	for {
		select {
		case <-done:
			return entries, err
		case <-time.After(keepAliveEvery - time.Since(sub.sent)):
		}
		if failure := keepAlive(); failure != nil {
			cancel()
			<-done
			return nil, failure
		}
	}
}

// readLog serves a reader that is behind the relay's window.
func (sub *subscription) readLog(ctx context.Context, reached uint64, keepAlive func() error) ([]*pb.Entry, error) {
	sub.position = sub.gaps.skip(sub.position)
	entries, err := sub.awaitPage(ctx, keepAlive)
	if err != nil {
		return nil, err
	}
	expired := reached
	if len(entries) > 0 {
		expired = before(entries[0])
	}
	if expired > sub.position && !sub.skipping {
		return nil, api.Errorf(api.ErrNotFound, "the messages from position %d to %d are past their retention; to go on without them, start after %d",
			sub.position+1, expired, expired)
	}
	sub.position = max(sub.position, expired)
	return entries, nil
}

// take moves past entries up to the first gap, and returns the messages wanted.
// A response stays small even if a long topic name is repeated in each.
func (sub *subscription) take(entries []*pb.Entry) (messages []*kithv1.TopicMessage) {
	size := 0
	for _, e := range entries {
		if before(e) > sub.position || size >= pageBytes {
			break
		}
		for i, data := range e.Messages {
			if position := before(e) + uint64(i) + 1; position > sub.position && sub.topics[e.Topic] {
				messages = append(messages, &kithv1.TopicMessage{Position: position, Topic: e.Topic, Data: data, Time: timestamppb.New(time.UnixMilli(e.UnixMs))})
				size += len(data) + len(e.Topic) + messageOverhead
			}
		}
		sub.position = sub.gaps.skip(max(sub.position, e.Last))
	}
	sub.skipping = sub.skipping && len(messages) == 0
	return messages
}
