package rpc

import (
	"context"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
)

// message is a pointer to the generated struct M.
type message[M any] interface {
	*M
	proto.Message
}

// Call is Service.Call for Protocol Buffers:
//
//	reply, err := rpc.Call[pb.Response](ctx, service, to, request)
//
// A reply that cannot be decoded is ErrNoReply, as the request was handled.
func Call[Reply any, P message[Reply]](ctx context.Context, s *Service, to peer.ID, request proto.Message) (*Reply, error) {
	encoded, err := proto.Marshal(request)
	if err != nil {
		return nil, api.Errorf(api.ErrInvalid, "%w: %w", ErrNotSent, err)
	}
	if encoded, err = s.Call(ctx, to, encoded); err != nil {
		return nil, err
	}
	reply := new(Reply)
	if err := proto.Unmarshal(encoded, P(reply)); err != nil {
		return nil, fmt.Errorf("%w from %s that can be read: %w", ErrNoReply, to, err)
	}
	return reply, nil
}

// Handle is the other end of Call:
//
//	service := endpoint.Service(name, maxMessage, rpc.Handle(answer))
//
// A request that cannot be decoded is api.ErrInvalid, and a nil reply is an empty
// one. A handler with replies of several types returns proto.Message.
func Handle[Request any, P message[Request], Reply proto.Message](answer func(ctx context.Context, from peer.ID, request P) (Reply, error)) Handler {
	return func(ctx context.Context, from peer.ID, encoded []byte) ([]byte, error) {
		request := P(new(Request))
		if err := proto.Unmarshal(encoded, request); err != nil {
			return nil, api.Errorf(api.ErrInvalid, "malformed request: %w", err)
		}
		reply, err := answer(ctx, from, request)
		if err != nil {
			return nil, err
		}
		return proto.Marshal(reply)
	}
}

// Receive makes a ChannelConfig.Receive that decodes each message, and drops one that is malformed.
func Receive[M any, P message[M]](receive func(from peer.ID, msg P)) func(peer.ID, []byte) {
	return func(from peer.ID, encoded []byte) {
		msg := P(new(M))
		if proto.Unmarshal(encoded, msg) == nil {
			receive(from, msg)
		}
	}
}

// SendMessage is Send for Protocol Buffers, to any number of members. It drops what a full queue refuses.
func (c *Channel) SendMessage(msg proto.Message, to ...peer.ID) {
	encoded, err := proto.Marshal(msg)
	if err != nil {
		return // only a string that is not UTF-8 fails, and the receiver would drop that
	}
	for _, id := range to {
		c.Send(id, encoded)
	}
}
