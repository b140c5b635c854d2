package discovery

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/discovery/locate/locatepb"
	"example.com/kith/internal/access"
	"example.com/kith/internal/duplex"
	"example.com/kith/overlay/rpc"
)

const (
	// handshakeTime bounds reaching a holder and hearing its answer.
	handshakeTime = 10 * time.Second
	// A peer of the first release reads no handshake beyond 2 KiB, of which a name may take half.
	maxHandshake, maxHandshakeText = 2 << 10, 700
)

// tunnels carries connections to services, on this peer and on others.
type tunnels struct {
	ctx      context.Context
	peers    *peers
	tunnel   *rpc.Tunnel
	backends *backends
	own      *registry
	guests   *guestServices
}

// connect returns once the holder has connected to its service.
func (t *tunnels) connect(ctx context.Context, target Target, holder Resource) (*Conn, error) {
	request := &locatepb.Dial{Name: holder.Name, Udp: target.UDP, Port: uint32(target.Port), Own: target.Peer != ""}
	if target.Peer != "" && isGuests(holder.Attrs) {
		request.Own, request.Guest = false, holder.Attrs[guestIDAttr]
	}
	if c := access.CallerOf(ctx); c != nil {
		request.Caller = &locatepb.Caller{Role: string(c.Role), Id: c.ID, Name: clip(c.Name)}
	}
	if holder.Peer == t.peers.self {
		stream, port, err := t.open(ctx, holder.Peer, request)
		if err != nil {
			return nil, err
		}
		holder.Port = port
		return &Conn{stream, holder}, nil
	}
	stream, reply, err := handshake(ctx, func(ctx context.Context) (rpc.Stream, error) { return t.tunnel.Dial(ctx, holder.Peer) }, request)
	switch {
	case err != nil:
		if ctx.Err() == nil && !errors.Is(err, rpc.ErrTooManyTunnels) {
			t.peers.monitor.Check(holder.Peer)
		}
		return nil, api.Errorf(api.ErrUnavailable, "%v", err)
	case reply.GetRefusal() != "":
		_ = stream.Reset()
		return nil, api.FromCode(cmp.Or(reply.GetCode(), api.Code(api.ErrUnavailable)), reply.GetRefusal())
	case reply.GetUdp() != target.UDP: // a peer of the first release has not seen the question
		_ = stream.Reset()
		return nil, api.Errorf(api.ErrNotFound, "it has no UDP service %.64q", holder.Name)
	}
	holder.Port = cmp.Or(int(reply.GetPort()), holder.Port)
	return &Conn{stream, holder}, nil
}

func handshake(ctx context.Context, open func(context.Context) (rpc.Stream, error), request *locatepb.Dial) (rpc.Stream, *locatepb.Dialled, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTime)
	defer cancel()
	stream, err := open(ctx)
	if err != nil {
		return nil, nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = stream.Reset() })
	reply := &locatepb.Dialled{}
	if err = rpc.WriteMessage(stream, request); err == nil {
		err = readHandshake(stream, reply)
	}
	if inTime := stop(); !inTime {
		return nil, nil, errors.New("it did not answer in time")
	}
	if err != nil {
		_ = stream.Reset()
		return nil, nil, err
	}
	return stream, reply, nil
}

// serveTunnel takes a name, never an address, so only what was published can be reached.
func (t *tunnels) serveTunnel(from peer.ID, s rpc.Stream) error {
	return answerDial(t.ctx, s, func(request *locatepb.Dial) (duplex.Stream, int, error) { return t.open(t.ctx, from, request) })
}

// answerDial is the other end of handshake. It returns when the connection has ended.
func answerDial(ctx context.Context, s rpc.Stream, open func(*locatepb.Dial) (_ duplex.Stream, port int, _ error)) error {
	_ = s.SetDeadline(time.Now().Add(handshakeTime)) // a broken stream fails below
	request := &locatepb.Dial{}
	if err := readHandshake(s, request); err != nil {
		return err
	}
	service, port, err := open(request)
	if err != nil {
		return rpc.WriteMessage(s, &locatepb.Dialled{Refusal: clip(err.Error()), Code: api.Code(err)})
	}
	if err := rpc.WriteMessage(s, &locatepb.Dialled{Port: uint32(port), Udp: request.GetUdp()}); err != nil {
		_ = service.Reset()
		return err
	}
	_ = s.SetDeadline(time.Time{})
	duplex.Splice(ctx, service, s)
	return nil
}

// open connects a member, or the guest or token that it speaks for, to a service of this peer.
func (t *tunnels) open(ctx context.Context, from peer.ID, request *locatepb.Dial) (_ duplex.Stream, port int, _ error) {
	member, _ := t.peers.monitor.Member(from)
	caller := Caller{Role: memberRole, ID: from.String(), Name: member.Name}
	if c := request.GetCaller(); c != nil {
		caller = Caller{Role: c.GetRole(), ID: c.GetId(), Name: c.GetName()}
	}
	target := Target{Name: request.GetName(), UDP: request.GetUdp(), Port: int(request.GetPort())}
	if request.GetOwn() {
		target.Peer = t.peers.self.String()
	}
	service := t.own.service
	if guest := request.GetGuest(); guest != "" {
		service = func(name string) (Spec, error) { return t.guests.service(guest, name) }
	}
	return t.backends.open(ctx, service, target, caller)
}

func clip(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), maxHandshakeText)], "?")
}

// readHandshake reads one message and not a byte more.
func readHandshake(r io.Reader, msg proto.Message) error {
	return protodelim.UnmarshalOptions{MaxSize: maxHandshake}.UnmarshalFrom(unbuffered{r}, msg)
}

type unbuffered struct{ io.Reader }

func (r unbuffered) ReadByte() (byte, error) {
	var b [1]byte
	_, err := io.ReadFull(r.Reader, b[:])
	return b[0], err
}
