package rpc

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	pb "example.com/kith/overlay/overlaypb"
)

// The ways in which a call fails without an answer from the handler.
var (
	// ErrNotSent means that the request certainly never reached the handler.
	ErrNotSent = errors.New("request not sent")
	// ErrNoReply means that the request may have been handled.
	ErrNoReply = errors.New("no reply")
)

const (
	// maxHandlers bounds the requests that one service handles at once.
	maxHandlers = 1024
	// envelopeBytes is room for an envelope's other fields, an error's text included.
	envelopeBytes = 8 << 10
)

// Handler answers one request. Handle makes one from a function of messages.
type Handler func(ctx context.Context, from peer.ID, req []byte) ([]byte, error)

// Service answers requests from the service of the same name on other members,
// and makes them.
type Service struct {
	channel    *Channel
	maxMessage int
	handle     Handler

	mu       sync.Mutex
	lastID   uint64
	calls    map[callID]*call
	handlers map[callID]context.CancelFunc
}

type callID struct {
	peer peer.ID
	id   uint64
}

type call struct {
	outbox *outbox // nil until the request is queued
	number uint64
	result chan result
}

type result struct {
	body []byte
	err  error
}

// Service registers a service. The caller's deadline and cancellation reach
// the handler's context, which also ends when the connection to the caller
// breaks. The handler's error keeps its api kind.
func (e *Endpoint) Service(name string, maxMessage int, handle Handler) *Service {
	s := &Service{
		maxMessage: maxMessage, handle: handle,
		// A random start keeps a late reply to an earlier run from matching.
		lastID: rand.Uint64() >> 16,
		calls:  map[callID]*call{}, handlers: map[callID]context.CancelFunc{},
	}
	s.channel = e.newChannel("service/"+name, ChannelConfig{
		MaxMessage: maxMessage + envelopeBytes, Unordered: true, Receive: s.receive,
	})
	s.channel.broken, s.channel.cfg.KeepOpen, s.channel.manySenders = s.broken, s.awaits, true
	e.Handle(s.channel.protocol, s.channel.serve)
	return s
}

// Call sends a request to a member, which may be this peer, and waits for the
// reply. It fails as soon as the dial fails or the stream breaks, with
// ErrNotSent or ErrNoReply.
func (s *Service) Call(ctx context.Context, to peer.ID, req []byte) ([]byte, error) {
	if len(req) > s.maxMessage {
		return nil, api.Errorf(api.ErrInvalid, "%w: it has %d bytes, and the limit is %d", ErrNotSent, len(req), s.maxMessage)
	}
	c := &call{result: make(chan result, 1)}
	s.mu.Lock()
	s.lastID++
	id := callID{to, s.lastID}
	s.calls[id] = c
	s.mu.Unlock()
	defer s.finish(id, result{})

	request := &pb.Envelope{Kind: pb.Envelope_KIND_REQUEST, Id: id.id, Body: req}
	if deadline, ok := ctx.Deadline(); ok {
		request.TimeoutNs = max(1, int64(time.Until(deadline)))
	}
	o, number, err := s.send(ctx, to, request)
	if err != nil {
		return nil, fmt.Errorf("%w to %s: %w", ErrNotSent, to, err)
	}
	s.mu.Lock()
	c.outbox, c.number = o, number
	s.mu.Unlock()
	if _, err := o.status(number); err != nil {
		s.broken(to, o) // before the call was tied to it
	}
	select {
	case r := <-c.result:
		return r.body, r.err
	case <-ctx.Done():
		if msg, err := proto.Marshal(&pb.Envelope{Kind: pb.Envelope_KIND_CANCEL, Id: id.id}); err == nil {
			s.channel.sendIn(o.lane, msg) // in the other lane it could overtake the request
		}
		return nil, fmt.Errorf("%w from %s: %w", ErrNoReply, to, ctx.Err())
	}
}

// send queues an envelope, waiting for room if need be.
func (s *Service) send(ctx context.Context, to peer.ID, e *pb.Envelope) (*outbox, uint64, error) {
	msg, err := proto.Marshal(e)
	for err == nil && ctx.Err() == nil {
		o := s.channel.outbox(s.channel.laneFor(to, msg))
		if o == nil {
			return nil, 0, ErrClosed
		}
		if number, err := o.push(msg); err == nil {
			return o, number, nil
		}
		err = o.awaitRoom(ctx)
	}
	if err == nil {
		err = ctx.Err()
	}
	return nil, 0, err
}

func (s *Service) trySend(to peer.ID, e *pb.Envelope) {
	if msg, err := proto.Marshal(e); err == nil {
		s.channel.Send(to, msg)
	}
}

// awaits reports whether a call to a peer is open. Its stream then stays, so that broken tells of its end.
func (s *Service) awaits(to peer.ID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id := range s.calls {
		if id.peer == to {
			return true
		}
	}
	return false
}

func (s *Service) finish(id callID, r result) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.calls[id]; c != nil {
		delete(s.calls, id)
		c.result <- r
	}
}

// broken fails the calls that a broken stream leaves without a reply. If o is
// nil the stream was the inbound one, on which replies and cancellations come.
func (s *Service) broken(id peer.ID, o *outbox) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, c := range s.calls {
		if key.peer != id || c.outbox == nil || (o != nil && c.outbox != o) {
			continue
		}
		switch left, err := c.outbox.status(c.number); {
		case left:
			c.result <- result{err: fmt.Errorf("%w from %s: the connection broke", ErrNoReply, id)}
		case err != nil:
			c.result <- result{err: fmt.Errorf("%w to %s: %w", ErrNotSent, id, err)}
		default:
			continue
		}
		delete(s.calls, key)
	}
	for key, cancel := range s.handlers {
		if o == nil && key.peer == id {
			cancel()
		}
	}
}

func (s *Service) receive(from peer.ID, msg []byte) {
	e := new(pb.Envelope)
	if proto.Unmarshal(msg, e) != nil {
		return
	}
	id := callID{from, e.Id}
	switch e.Kind {
	case pb.Envelope_KIND_REQUEST:
		s.start(id, e)
	case pb.Envelope_KIND_REPLY:
		s.finish(id, result{e.Body, decodeFailure(e.Failure)})
	case pb.Envelope_KIND_CANCEL:
		s.mu.Lock()
		defer s.mu.Unlock()
		if cancel := s.handlers[id]; cancel != nil {
			cancel()
		}
	}
}

func (s *Service) start(id callID, request *pb.Envelope) {
	e := s.channel.endpoint
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.handlers[id] != nil {
		return
	}
	if len(s.handlers) >= maxHandlers {
		busy := api.Errorf(api.ErrUnavailable, "%s is handling too many requests", e.host.ID())
		s.trySend(id.peer, &pb.Envelope{Kind: pb.Envelope_KIND_REPLY, Id: id.id, Failure: EncodeFailure(busy)})
		return
	}
	ctx, cancel := context.WithCancel(e.ctx)
	s.handlers[id] = cancel
	e.workers.Go(func() {
		defer cancel()
		s.answer(ctx, id, request)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.handlers, id)
	})
}

func (s *Service) answer(ctx context.Context, id callID, request *pb.Envelope) {
	if request.TimeoutNs > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(request.TimeoutNs))
		defer cancel()
	}
	body, err := s.handle(ctx, id.peer, request.Body)
	if err == nil && len(body) > s.maxMessage {
		err = fmt.Errorf("the reply has %d bytes, and the limit is %d", len(body), s.maxMessage)
	}
	reply := &pb.Envelope{Kind: pb.Envelope_KIND_REPLY, Id: id.id, Failure: EncodeFailure(err)}
	if err == nil {
		reply.Body = body
	}
	// A context that a broken stream ended may belong to a caller who still waits.
	if _, _, err := s.send(ctx, id.peer, reply); err != nil && s.channel.endpoint.conns.Connected(id.peer) {
		s.trySend(id.peer, reply)
	}
}
