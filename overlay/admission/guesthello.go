package admission

import (
	"context"
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/network"

	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

var errNoGuests = errors.New("the member's version of Kith knows no guests; upgrade it")

// GreetAsGuest is a guest's side of the hello. It returns the link that c becomes,
// if there is a member at its other end that serves this guest. After a failure,
// CheckMembership says whether all members would refuse.
func (s *Identity) GreetAsGuest(ctx context.Context, c network.Conn) (*link.Link, error) {
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	var theirs pb.Hello
	if err := rpc.Exchange(ctx, c, HelloProtocol, &pb.Hello{Version: ownVersion(), GuestChain: s.Signer().Chain}, &theirs, MaxNews); err != nil {
		return nil, fmt.Errorf("no answer to hello: %w", err)
	}
	if err := s.Hear(&pb.News{Revocations: theirs.Revocations}); err != nil {
		return nil, err
	}
	l, err := s.checkHello(c, &theirs)
	switch {
	case err != nil:
	case !theirs.Version.Guests:
		err = errNoGuests
	case theirs.GuestGone:
		err = errors.Join(ErrGone, s.LeaveAsGuest(ErrGone))
	case theirs.Refusal != "":
		err = fmt.Errorf("it refuses this guest: %s", link.Printable(theirs.Refusal))
	}
	if err != nil {
		return nil, link.RefusalError{Reason: err}
	}
	return l, nil
}

// Ends returns the ends of certificates that this peer knows of, for a guest to Hear.
func (s *Identity) Ends() *pb.News {
	const maxDepartures = 2048 // within MaxNews
	departures := s.authority.Departures()
	return &pb.News{Revocations: s.authority.Revocations(), Departures: departures[:min(len(departures), maxDepartures)]}
}

// Hear makes a guest store the ends of certificates, so that it trusts those peers no more.
func (s *Identity) Hear(news *pb.News) error {
	if len(s.authority.Accept(news.GetRevocations()))+len(s.authority.AcceptDepartures(news.GetDepartures())) == 0 {
		return nil
	}
	return s.save()
}

// LeaveAsGuest gives up a guest's certificate, and makes CheckMembership return why.
// If the directory joins again, it does so with a new key.
func (s *Identity) LeaveAsGuest(why error) error {
	if !s.ended.CompareAndSwap(nil, &why) {
		return nil
	}
	if err := s.resign(); err != nil {
		return err
	}
	return (&Identity{dir: s.dir}).createKey()
}
