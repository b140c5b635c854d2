package admission

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"

	"example.com/kith/api"
	"example.com/kith/internal/platform"
	"example.com/kith/internal/run"
	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

// joinTimeout bounds one request to join, from the newcomer's connection to the
// admin's commit and back.
const joinTimeout = 30 * time.Second

// Joiner is a newcomer's side of joining.
type Joiner struct {
	ctx       context.Context
	self      *Identity
	log       *slog.Logger
	wire      platform.Wire
	host      host.Host
	links     *link.Table
	book      *link.Book
	policy    *link.Policy
	dialer    *link.Dialer
	callers   <-chan network.Conn
	bootstrap []peer.AddrInfo
	guestName string
}

// NewJoiner returns a Joiner that asks the members in the token, those in bootstrap, and any that greeter meets.
func NewJoiner(cfg Config, greeter *Greeter, bootstrap []peer.AddrInfo) *Joiner {
	j := newJoiner(cfg, bootstrap)
	j.callers = greeter.callers
	return j
}

// NewGuestJoiner is NewJoiner for a guest, which nobody can dial.
func NewGuestJoiner(cfg Config, name string, bootstrap []peer.AddrInfo) *Joiner {
	j := newJoiner(cfg, bootstrap)
	j.guestName = name
	return j
}

func newJoiner(cfg Config, bootstrap []peer.AddrInfo) *Joiner {
	return &Joiner{
		ctx: cfg.Workers.Context(), self: cfg.Self, log: cfg.Logger, wire: cfg.Wire, host: cfg.Host, links: cfg.Links,
		book: cfg.Book, policy: cfg.Policy, dialer: cfg.Dialer, bootstrap: bootstrap,
	}
}

// Join spends the token if this peer is not a member yet, trying until it is
// admitted or refused or ctx ends.
func (j *Joiner) Join(ctx context.Context) error {
	if !j.self.IsMember() {
		if err := j.getCertificate(ctx); err != nil || !j.self.guest {
			return err
		}
	}
	// A member that has forgotten everyone can still use its old token. A guest's sponsor may fail before naming others.
	if token := j.self.token; token != nil && (j.self.guest || len(j.book.IDs()) == 0) {
		for _, m := range token.Members {
			j.book.AddGossiped(m.ID, m.Addrs)
		}
	}
	return nil
}

// getCertificate asks a member that this peer dials or one that dials it.
func (j *Joiner) getCertificate(ctx context.Context) error {
	if j.self.token == nil {
		return ErrLeft
	}
	ctx, finish := context.WithCancelCause(ctx)
	defer context.AfterFunc(j.ctx, func() { finish(rpc.ErrClosed) })()
	var waiting sync.WaitGroup
	waiting.Go(func() { j.awaitCallers(ctx, finish) })
	err := j.keepAsking(ctx)
	finish(nil)
	waiting.Wait()
	j.policy.SetScope(link.SameSite)
	// These connections began without a hello, so they can never be admitted.
	for _, c := range j.host.Network().Conns() {
		if j.links.IsStranger(c) {
			_ = c.Close()
		}
	}
	if cause := context.Cause(ctx); isFinal(cause) {
		err = cause
	}
	switch {
	case j.self.IsMember():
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

func (j *Joiner) awaitCallers(ctx context.Context, finish context.CancelCauseFunc) {
	for {
		select {
		case c := <-j.callers:
			if err := j.askToJoin(ctx, c); err == nil || isFinal(err) {
				finish(err)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (j *Joiner) keepAsking(ctx context.Context) (last error) {
	for _, info := range j.bootstrap {
		j.policy.Allow(info)
	}
	var warned time.Time
	for round := 0; ; round++ {
		j.policy.SetScope(link.JoinScope(link.SubnetsOn(j.wire), j.self.token.Members, j.bootstrap, round))
		err := j.askMembers(ctx)
		if err == nil || isFinal(err) {
			return err
		}
		if ctx.Err() != nil {
			return cmp.Or(last, err)
		}
		last = err
		if round > 0 && time.Since(warned) > 30*time.Second {
			warned = time.Now()
			j.warn(err)
		}
		if pause := link.RedialPause(round, 0); !run.Sleep(ctx, pause/2+rand.N(pause/2)) {
			return err
		}
	}
}

func (j *Joiner) warn(err error) {
	if j.self.guest {
		j.log.Warn("cannot join yet, and will keep trying. If the members have moved, give --bootstrap", "error", err)
		return
	}
	j.log.Warn("cannot join yet, and will keep trying. If the members have moved, give --bootstrap; "+
		"if all are behind NATs, run `peer connect` on one of them with this peer's address",
		"error", err, "address", slices.Concat(maddr.Best(maddr.OfHost(j.host), 1)...).String()+"/p2p/"+j.self.id.String())
}

// askMembers dials the members in the token and the bootstrap list at once, and asks
// them in the order in which they answer.
func (j *Joiner) askMembers(ctx context.Context) error {
	var dialling sync.WaitGroup
	defer dialling.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type answer struct {
		conn network.Conn
		err  error
	}
	members := slices.Concat(j.bootstrap, j.self.token.Members)
	answers := make(chan answer, len(members))
	for _, member := range members {
		j.host.Peerstore().AddAddrs(member.ID, member.Addrs, peerstore.TempAddrTTL)
	}
	for _, member := range members {
		dialling.Go(func() {
			c, err := j.dialer.DialOnce(ctx, member.ID)
			answers <- answer{c, err}
		})
	}
	var dialErr, joinErr error
	for range members {
		a := <-answers
		if a.err != nil {
			if dialErr == nil || errors.Is(dialErr, link.ErrOutOfBounds) {
				dialErr = fmt.Errorf("no member answers: %w", a.err)
			}
			continue
		}
		joinErr = j.askToJoin(ctx, a.conn)
		if joinErr == nil || errors.Is(joinErr, api.ErrDenied) {
			return joinErr
		}
		_ = a.conn.Close()
	}
	return cmp.Or(joinErr, dialErr, errors.New("the token lists no member"))
}

func (j *Joiner) askToJoin(ctx context.Context, c network.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	j.links.Extend(c, joinTimeout)
	request := &pb.JoinRequest{Version: ownVersion(), Claim: j.self.token.Claim(j.self.id), Network: []byte(j.self.network), GuestName: j.guestName}
	var reply pb.JoinReply
	if err := rpc.Exchange(ctx, c, JoinProtocol, request, &reply, MaxNews); err != nil {
		return fmt.Errorf("%s did not answer: %w", c.RemoteMultiaddr(), err)
	}
	if err := checkVersion(reply.Version); err != nil {
		return err
	}
	if j.self.guest && !reply.Version.Guests {
		return errNoGuests
	}
	if f := reply.Failure; f != nil {
		return api.FromCode(f.Code, link.Printable(f.Message))
	}
	j.self.authority.Accept(reply.Revocations)
	// Save this member before the certificate: after a crash, a peer that knew nobody could not reconnect.
	j.book.Update(c.RemotePeer(), func(member *link.Contact) bool {
		if c.Stat().Direction == network.DirOutbound {
			member.LastDialled = c.RemoteMultiaddr()
		}
		for _, m := range j.self.token.Members {
			if m.ID == member.ID {
				member.Gossiped = m.Addrs
			}
		}
		return true
	})
	if err := j.book.Save(); err != nil {
		return err
	}
	return j.self.admit(reply.Chain)
}
