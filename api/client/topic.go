package client

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
)

// Message is what was published to a topic.
type Message struct {
	// Position orders the messages of all the topics of a group, from 1.
	Position uint64
	Topic    string
	Data     []byte
	// Time is by the clock of the peer that stored it, and decides no order.
	Time time.Time
}

// Delivery is a batch of news from Subscribe.
type Delivery struct {
	Messages []Message
	// Position is how far the subscription has got: give it to AfterPosition to resume.
	Position uint64
	// CutOff says that the peer cannot reach the group's quorum. It keeps trying.
	CutOff bool
	// Path names the peers from the root of the multicast tree down to the
	// client's. It is empty while that peer looks for a parent.
	Path []string
}

const (
	optAfterPosition = "AfterPosition"
	optFromOldest    = "FromOldest"
)

// AfterPosition makes Subscribe begin with the first message after a position.
func AfterPosition(position uint64) Option {
	return Option{optAfterPosition, func(o *options) { o.afterPosition = &position }}
}

// FromOldest makes Subscribe begin with the oldest message that is still kept.
func FromOldest() Option {
	return Option{optFromOldest, func(o *options) { o.fromOldest = true }}
}

func (c *Client) topics() kithv1connect.TopicServiceClient {
	return kithv1connect.NewTopicServiceClient(c.rpc)
}

// Publish stores a message of up to 1 MiB on a quorum of replicas, and returns its
// position. It takes InGroup and RequestID.
func (c *Client) Publish(ctx context.Context, topic string, message []byte, opts ...Option) (position uint64, err error) {
	return c.PublishAll(ctx, topic, [][]byte{message}, opts...)
}

// PublishAll is like Publish for up to 1,000 messages with 1 MiB in all. All or
// none are stored, at consecutive positions, of which it returns the last.
func (c *Client) PublishAll(ctx context.Context, topic string, messages [][]byte, opts ...Option) (last uint64, err error) {
	o, err := gather("Publish", opts, optInGroup, optRequestID)
	if err = cmp.Or(err, api.CheckMessages(messages)); err != nil {
		return 0, err
	}
	res, err := write(ctx, c.topics().Publish, &kithv1.PublishRequest{Topic: topic, Messages: messages, Group: o.group, RequestId: o.requestID})
	return res.GetPosition(), err
}

// Subscribe yields the messages of some topics of one group, each once and in the
// order of their positions, until ctx ends or the loop does. The first Delivery
// has no messages: whatever is published after it will be yielded. Later ones
// come at least every few seconds, with or without messages.
//
// It ends with api.ErrNotFound if a message that it owes is past its retention,
// and with api.ErrUnavailable if it loses its peer. It takes InGroup, and
// AfterPosition or FromOldest.
func (c *Client) Subscribe(ctx context.Context, topics []string, opts ...Option) iter.Seq2[Delivery, error] {
	return func(yield func(Delivery, error) bool) {
		o, err := gather("Subscribe", opts, optInGroup, optAfterPosition, optFromOldest)
		req := &kithv1.SubscribeRequest{Topics: topics, Group: o.group}
		switch {
		case o.afterPosition != nil && o.fromOldest:
			err = api.Errorf(api.ErrInvalid, "a subscription begins either after a position or with the oldest message, not both")
		case o.afterPosition != nil:
			req.Start = &kithv1.SubscribeRequest_After{After: *o.afterPosition}
		case o.fromOldest:
			req.Start = &kithv1.SubscribeRequest_Oldest{Oldest: true}
		}
		if err == nil {
			err = receiveAll(ctx, c.topics().Subscribe, req, func(res *kithv1.SubscribeResponse) bool {
				return yield(Delivery{convertAll(res.GetMessages(), toMessage), res.GetPosition(), res.GetCutOff(), res.GetPath()}, nil)
			})
		}
		if err != nil && ctx.Err() == nil {
			yield(Delivery{}, err)
		}
	}
}

func toMessage(m *kithv1.TopicMessage) Message {
	return Message{m.GetPosition(), m.GetTopic(), nonNilBytes(m.GetData()), timeOrZero(m.GetTime())}
}

var errPeerSilent = api.Errorf(api.ErrUnavailable, "the peer has gone silent; check that its process is not stopped or overloaded")

// receiveAll passes on a stream whose peer gives signs of life, until it ends or
// each returns false.
func receiveAll[Req proto.Message, Res any, Stream interface {
	Receive() (Res, error)
	Close() error
}](caller context.Context, open func(context.Context, Req) (Stream, error), req Req, each func(Res) bool) error {
	// The peer must not learn of a deadline, or it would end the stream with an error.
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(caller))
	defer cancel(nil)
	defer context.AfterFunc(caller, func() { cancel(nil) })()
	silence := time.AfterFunc(maxSilence, func() { cancel(errPeerSilent) })
	defer silence.Stop()
	_, err := read(ctx, func(ctx context.Context, req Req) (none struct{}, err error) {
		stream, err := open(ctx, req)
		if err != nil {
			return none, err
		}
		defer stream.Close()
		for {
			res, err := stream.Receive()
			if err != nil {
				return none, err
			}
			if silence.Stop(); !each(res) { // the caller may take its time
				return none, nil
			}
			silence.Reset(maxSilence)
		}
	}, req)
	if err != nil && errors.Is(context.Cause(ctx), errPeerSilent) {
		return errPeerSilent
	}
	return err
}
