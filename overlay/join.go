package overlay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peerstore"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/internal/trust"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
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
		n.workers.Go(n.stayConnected)
		if !n.policy.LoopbackOnly {
			n.workers.Start(n.detector.Run)
			n.workers.Go(n.relays.Run)
			n.workers.Go(n.upgrader.Run)
			if n.cfg.MDNS {
				n.workers.Go(n.browseLAN)
			}
		}
		for _, info := range n.bootstrap {
			n.workers.Go(func() { n.tryBootstrap(info) })
		}
		// A member that has forgotten everyone can still use its old token.
		if n.token != nil && len(n.Known()) == 0 {
			for _, m := range n.token.Members {
				n.Learn(m.ID, m.Addrs)
			}
		}
	})
	return n.book.Save()
}

// CheckToken returns the error with which Open would refuse a token's text.
func CheckToken(text string) error {
	_, err := trust.ParseToken(text)
	return err
}

// enrol gets a certificate, through a member that this peer dials or one that dials it.
func (n *Network) enrol(ctx context.Context) error {
	if n.token == nil {
		return errLeft
	}
	ctx, finish := context.WithCancelCause(ctx)
	defer context.AfterFunc(n.ctx, func() { finish(rpc.ErrClosed) })()
	var waiting sync.WaitGroup
	waiting.Go(func() { n.awaitCallers(ctx, finish) })
	err := n.keepKnocking(ctx)
	finish(nil)
	waiting.Wait()
	n.policy.SetScope(link.SameSite)
	// These connections began without a hello, so they can never be admitted.
	for _, c := range n.swarm.Conns() {
		if n.links.IsStranger(c) {
			_ = c.Close()
		}
	}
	if verdict := context.Cause(ctx); isFinal(verdict) {
		err = verdict
	}
	switch {
	case n.self.isMember():
		return nil
	case errors.Is(err, api.ErrDenied):
		return api.Errorf(api.ErrDenied, "cannot join: %w; get a new token with `peer invite` on an admin", err)
	case isFinal(err):
		return fmt.Errorf("cannot join: %w", err)
	}
	return api.Errorf(api.ErrUnavailable, "cannot join: %w; check that a member is running, and name it with --bootstrap", err)
}

// isFinal reports whether asking again would get the same refusal.
func isFinal(err error) bool {
	return errors.Is(err, api.ErrDenied) || errors.As(err, new(*versionError))
}

func (n *Network) awaitCallers(ctx context.Context, finish context.CancelCauseFunc) {
	for {
		select {
		case c := <-n.callers:
			if err := n.askToJoin(ctx, c); err == nil || isFinal(err) {
				finish(err)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (n *Network) keepKnocking(ctx context.Context) (last error) {
	for _, info := range n.bootstrap {
		n.policy.Allow(info)
	}
	var warned time.Time
	for round := 0; ; round++ {
		n.policy.SetScope(link.JoinScope(link.SubnetsOn(n.cfg.Wire), n.token.Members, n.bootstrap, round))
		err := n.knock(ctx)
		if err == nil || isFinal(err) {
			return err
		}
		if ctx.Err() != nil {
			return cmp.Or(last, err)
		}
		if last = err; round > 0 && time.Since(warned) > 30*time.Second {
			warned = time.Now()
			n.log.Warn("cannot join yet, and will keep trying. If the members have moved, give --bootstrap; "+
				"if all are behind NATs, run `peer connect` on one of them with this peer's address",
				"error", err, "address", slices.Concat(maddr.Best(n.Addrs(), 1)...).String()+"/p2p/"+n.ID().String())
		}
		if pause := link.RedialPause(round, 0); !run.Sleep(ctx, pause/2+rand.N(pause/2)) {
			return err
		}
	}
}

// knock dials the members in the token and the bootstrap list at once, and asks
// them in the order in which they answer.
func (n *Network) knock(ctx context.Context) error {
	var dialling sync.WaitGroup
	defer dialling.Wait()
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
		dialling.Go(func() {
			c, err := n.dialer.DialOnce(ctx, door.ID)
			answers <- answer{c, err}
		})
	}
	var undialled, unadmitted error
	for range doors {
		a := <-answers
		if a.err != nil {
			if undialled == nil || errors.Is(undialled, link.ErrOutOfBounds) {
				undialled = fmt.Errorf("no member answers: %w", a.err)
			}
			continue
		}
		if unadmitted = n.askToJoin(ctx, a.conn); unadmitted == nil || errors.Is(unadmitted, api.ErrDenied) {
			return unadmitted
		}
		_ = a.conn.Close()
	}
	return cmp.Or(unadmitted, undialled, errors.New("the token lists no member"))
}

func (n *Network) askToJoin(ctx context.Context, c network.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, joinTime)
	defer cancel()
	n.links.Extend(c, joinTime)
	request := &pb.JoinRequest{Version: ownVersion(), Claim: n.token.Claim(n.ID()), Network: []byte(n.self.network)}
	var reply pb.JoinReply
	if err := rpc.Exchange(ctx, c, joinProtocol, request, &reply, maxNews); err != nil {
		return fmt.Errorf("%s did not answer: %w", c.RemoteMultiaddr(), err)
	}
	if err := checkVersion(reply.Version); err != nil {
		return err
	}
	if f := reply.Failure; f != nil {
		return api.FromCode(f.Code, link.Printable(f.Message))
	}
	n.self.authority.Accept(reply.Revocations)
	// The way back is saved first: a member that knew nobody would be lost.
	n.book.Update(c.RemotePeer(), func(door *link.Contact) bool {
		if c.Stat().Direction == network.DirOutbound {
			door.LastDialled = c.RemoteMultiaddr()
		}
		for _, m := range n.token.Members {
			if m.ID == door.ID {
				door.Gossiped = m.Addrs
			}
		}
		return true
	})
	if err := n.book.Save(); err != nil {
		return err
	}
	return n.self.admit(reply.Chain)
}
