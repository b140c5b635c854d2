package forward

import (
	"bufio"
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"example.com/kith/api"
	"example.com/kith/discovery"
	"example.com/kith/internal/duplex"
	"example.com/kith/internal/run"
)

const (
	maxSessions = 1024
	// With every session taken, one that has been idle for evictAfter makes room,
	// since a DNS client takes a new port for each question.
	evictAfter = time.Second
	// What a session holds while its holder is being reached, or is slow. More is dropped.
	maxQueued, maxQueuedBytes = 256, 256 << 10
)

// sessions gives each client of a UDP port its own connection to the service.
type sessions struct {
	socket *net.UDPConn
	dial   func(context.Context) (*discovery.Conn, error)
	idle   time.Duration

	mu       sync.Mutex
	byClient *simplelru.LRU[netip.AddrPort, *session]
}

type session struct {
	client netip.AddrPort
	frames chan []byte
	queued atomic.Int64 // the bytes in frames
	end    context.CancelFunc

	// sessions.mu guards these.
	used   time.Time
	expiry *time.Timer
}

func newSessions(socket *net.UDPConn, dial func(context.Context) (*discovery.Conn, error), idle time.Duration) *sessions {
	byClient, _ := simplelru.NewLRU(maxSessions, func(_ netip.AddrPort, s *session) { // the size is positive
		s.expiry.Stop()
		s.end()
	})
	return &sessions{socket: socket, dial: dial, idle: idle, byClient: byClient}
}

// serve returns when the socket is closed, ctx has ended, and so has every session.
func (all *sessions) serve(ctx context.Context, refused func(error)) {
	var running sync.WaitGroup
	defer running.Wait()
	buffer := make([]byte, duplex.MaxDatagram)
	for {
		n, client, err := all.socket.ReadFromUDPAddrPort(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			run.Sleep(ctx, time.Millisecond) // Windows reports here that an earlier client has gone
			continue
		}
		s := all.use(client)
		if s == nil {
			if s, err = all.open(ctx, client, &running); err != nil {
				refused(err)
				continue
			}
		}
		s.enqueue(duplex.Frame(buffer[:n]))
	}
}

// use returns a client's session, if it has one, and starts its idle time anew.
func (all *sessions) use(client netip.AddrPort) *session {
	all.mu.Lock()
	defer all.mu.Unlock()
	s, ok := all.byClient.Get(client)
	if ok {
		s.used = time.Now()
		s.expiry.Reset(all.idle)
	}
	return s
}

func (all *sessions) open(ctx context.Context, client netip.AddrPort, running *sync.WaitGroup) (*session, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if _, oldest, _ := all.byClient.GetOldest(); all.byClient.Len() == maxSessions && time.Since(oldest.used) < evictAfter {
		return nil, api.Errorf(api.ErrUnavailable, "this port has reached its limit of %d UDP clients", maxSessions)
	}
	ctx, end := context.WithCancel(ctx)
	s := &session{client: client, frames: make(chan []byte, maxQueued), end: end, used: time.Now()}
	s.expiry = time.AfterFunc(all.idle, func() { all.remove(s) })
	all.byClient.Add(client, s)
	running.Go(func() {
		defer all.remove(s)
		all.carry(ctx, s)
	})
	return s, nil
}

func (all *sessions) remove(s *session) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if current, _ := all.byClient.Peek(s.client); current == s {
		all.byClient.Remove(s.client)
	}
}

// enqueue is for one goroutine.
func (s *session) enqueue(frame []byte) {
	if len(s.frames) < cap(s.frames) && s.queued.Load()+int64(len(frame)) <= maxQueuedBytes {
		s.queued.Add(int64(len(frame)))
		s.frames <- frame
	}
}

func (all *sessions) carry(ctx context.Context, s *session) {
	service, err := all.dial(ctx)
	if err != nil {
		return // the client's next datagram tries again
	}
	var replies sync.WaitGroup
	defer replies.Wait()
	context.AfterFunc(ctx, func() { _ = service.Reset() })
	replies.Go(func() {
		defer all.remove(s)
		for from := bufio.NewReader(service); ; {
			datagram, err := duplex.ReadDatagram(from)
			if err != nil {
				return
			}
			all.use(s.client)
			_, _ = all.socket.WriteToUDPAddrPort(datagram, s.client) // UDP may lose it
		}
	})
	for {
		select {
		case frame := <-s.frames:
			s.queued.Add(-int64(len(frame)))
			if _, err := service.Write(frame); err != nil {
				all.remove(s)
			}
		case <-ctx.Done():
			return
		}
	}
}
