package guest

import (
	"context"
	"math"
	"net"
	"net/http"
	"sync"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"

	"example.com/kith/api"
	"example.com/kith/internal/socket"
	"example.com/kith/overlay/admission"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

// state says how good a member is to call. The best is the least.
type state int

const (
	well state = iota
	cutOff
	late
)

func (s state) problem() string {
	return [...]string{well: "", cutOff: "it cannot reach a quorum of the main group", late: "it does not answer"}[s]
}

// Member is a guest's connection to one member.
type Member struct {
	// Transport reaches the member's control API.
	Transport connect.Transport

	link *link.Link
	http *http.Transport
	ctx  context.Context
	end  context.CancelFunc
	wake chan struct{}

	// Members.mu guards these.
	name    string
	state   state
	rtt     time.Duration
	busy    int
	holds   *pb.GuestServices
	refusal error // its answer to those

	mu       sync.Mutex
	inFavour context.Context
	passOver context.CancelFunc
}

func newMember(ctx context.Context, l *link.Link) *Member {
	m := &Member{link: l, wake: make(chan struct{}, 1)}
	m.ctx, m.end = context.WithCancel(ctx)
	m.inFavour, m.passOver = context.WithCancel(context.Background())
	m.http = &http.Transport{
		Protocols: plainHTTP2(), DisableCompression: true, MaxConnsPerHost: 4,
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: window},
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			s, err := open(m.ctx, l.Conn, admission.GuestAPIProtocol)
			if err != nil {
				return nil, err
			}
			return s, nil
		},
	}
	m.Transport = connecthttp.NewTransport(&http.Client{Transport: m.http}, "http://member",
		connecthttp.WithCompressors(), connecthttp.WithCompressMinBytes(math.MaxInt32), connecthttp.WithReadMaxBytes(socket.MaxMessageBytes))
	return m
}

// relays counts those on the way to the member.
func (m *Member) relays() int {
	if m.link.Relayed() {
		return 1
	}
	return 0
}

// OnPassedOver calls move once another member is better than this one, unless stop is called first.
func (m *Member) OnPassedOver(move func()) (stop func() bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return context.AfterFunc(m.inFavour, move)
}

func (m *Member) setPassedOver(passedOver bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if passedOver {
		m.passOver()
	} else if m.inFavour.Err() != nil {
		m.inFavour, m.passOver = context.WithCancel(context.Background())
	}
}

// checkIn returns the member's answer if there was one, even with an error.
func (m *Member) checkIn(ctx context.Context, request *pb.CheckIn) (*pb.Briefing, error) {
	ctx, cancel := context.WithTimeout(ctx, silentAfter)
	defer cancel()
	briefing := new(pb.Briefing)
	if err := rpc.Exchange(ctx, m.link.Conn, admission.GuestCheckInProtocol, request, briefing, 2*admission.MaxNews); err != nil {
		return nil, err
	}
	if f := briefing.Failure; f != nil {
		return briefing, api.FromCode(f.Code, link.Printable(f.Message))
	}
	return briefing, nil
}

func (m *Member) close() {
	_ = m.link.Conn.Close()
	m.http.CloseIdleConnections()
}
