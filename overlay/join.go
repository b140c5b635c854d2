package overlay

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peerstore"

	"example.com/kith/api"
	pb "example.com/kith/internal/pb/overlaypb"
)

// joinTime bounds one request to join, from the newcomer's connection to the
// admin's commit and back.
const joinTime = 30 * time.Second

// Join spends the token if this peer is not a member yet, trying until it is
// admitted or refused or ctx ends. From then on the peer stays connected by
// itself. For a member Join returns at once, even with nobody reachable.
func (n *Network) Join(ctx context.Context) error {
	if !n.self.isMember() {
		if err := n.enrol(ctx); err != nil {
			return err
		}
	}
	n.started.Do(func() {
		n.spawn(n.stayConnected)
		for _, info := range n.bootstrap {
			n.spawn(func() { n.keepTrying(info) })
		}
		// A member that has forgotten everyone can still use its old token.
		if n.token != nil && len(n.Known()) == 0 {
			for _, m := range n.token.Members {
				n.Learn(m.ID, m.Addrs)
			}
		}
	})
	return n.book.save()
}

// Leave gives up this peer's certificate, so that its data directory does not
// start again without a new token. Close the network next.
func (n *Network) Leave(context.Context) error { return n.self.resign() }

func (n *Network) enrol(ctx context.Context) error {
	if n.token == nil {
		return api.Errorf(api.ErrInvalid, "this peer has left its network; to return, give --token from `peer invite`")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(n.ctx, cancel)()
	var warned time.Time
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, 3*time.Second) {
		err := n.knock(ctx)
		var version *versionError
		switch {
		case err == nil:
			return nil
		case errors.Is(err, api.ErrDenied):
			return api.Errorf(api.ErrDenied, "cannot join: %w; get a new token with `peer invite` on an admin", err)
		case errors.As(err, &version):
			return fmt.Errorf("cannot join: %w", err)
		case ctx.Err() == nil && time.Since(warned) > 30*time.Second:
			warned = time.Now()
			n.log.Warn("cannot join yet, and will keep trying; if the members have moved, give --bootstrap", "error", err)
		}
		if !sleep(ctx, pause/2+rand.N(pause)) {
			return api.Errorf(api.ErrUnavailable, "cannot join: %w; check that a member is running, and name it with --bootstrap", err)
		}
	}
}

// knock dials the members in the token and the bootstrap list at once, and asks
// them in the order in which they answer.
func (n *Network) knock(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type answer struct {
		conn network.Conn
		err  error
	}
	doors := slices.Concat(n.bootstrap, n.token.Members)
	answers := make(chan answer, len(doors))
	for _, door := range doors {
		n.host.Peerstore().AddAddrs(door.ID, door.Addrs, peerstore.TempAddrTTL)
	}
	for _, door := range doors {
		if !n.spawn(func() {
			c, err := n.dialOnce(ctx, door.ID)
			if err != nil {
				err = fmt.Errorf("no member answers: %v: %w", door.Addrs, err)
			}
			answers <- answer{c, err}
		}) {
			return errClosed
		}
	}
	// These connections began without a hello, so they can never be admitted.
	defer func() {
		for _, c := range n.swarm.Conns() {
			if n.links.pending(c) != nil {
				_ = c.Close()
			}
		}
	}()
	failure := errors.New("the token lists no member")
	for asked := false; len(doors) > 0; doors = doors[1:] {
		a := <-answers
		if a.err != nil {
			if !asked {
				failure = a.err
			}
			continue
		}
		asked = true
		if failure = n.askToJoin(ctx, a.conn); failure == nil || errors.Is(failure, api.ErrDenied) {
			break
		}
	}
	return failure
}

func (n *Network) askToJoin(ctx context.Context, c network.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, joinTime)
	defer cancel()
	n.links.extend(c, joinTime)
	request := &pb.JoinRequest{Version: ownVersion(), Claim: n.token.Claim(n.ID()), Network: []byte(n.self.network)}
	var reply pb.JoinReply
	if err := exchange(ctx, c, joinProtocol, request, &reply, maxNews); err != nil {
		return fmt.Errorf("%s did not answer: %w", c.RemoteMultiaddr(), err)
	}
	if err := checkVersion(reply.Version); err != nil {
		return err
	}
	if f := reply.Failure; f != nil {
		return api.FromCode(f.Code, printable(f.Message))
	}
	n.self.authority.Accept(reply.Revocations)
	// The way back is saved first: a member that knew nobody would be lost.
	n.book.update(c.RemotePeer(), func(door *contact) bool {
		door.proven, door.heard = c.RemoteMultiaddr(), append(door.heard, c.RemoteMultiaddr())
		return true
	})
	if err := n.book.save(); err != nil {
		return err
	}
	return n.self.admit(reply.Chain)
}
