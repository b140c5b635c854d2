package server

import (
	"context"
	"errors"
	"net/netip"

	"connectrpc.com/connect/v2"
	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/api/client"
	kithv1 "example.com/kith/api/kith/v1"
	v1 "example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/discovery"
	"example.com/kith/internal/duplex"
	"example.com/kith/overlay/guest"
)

// guestResources has the methods of kith.v1.ResourceService that a guest answers itself.
type guestResources struct {
	v1.UnimplementedResourceServiceHandler
	own    *discovery.Guest
	dialer dialService
}

func guestResourceMethods(own *discovery.Guest, dialer discovery.Dialer) map[string]connect.ServerFunc {
	local := connect.NewServer()
	v1.RegisterResourceServiceHandler(local, guestResources{own: own, dialer: dialService{dialer}})
	call := func(ctx context.Context, spec connect.Spec, stream connect.ServerStream) error {
		return local.Call(ctx, spec.Procedure, nil, stream)
	}
	return map[string]connect.ServerFunc{
		v1.ResourceServiceAddResourceProcedure: call, v1.ResourceServiceRemoveResourceProcedure: call, v1.ResourceServiceListResourcesProcedure: call,
		v1.ResourceServiceForwardProcedure: call, v1.ResourceServiceDialServiceProcedure: call,
	}
}

func (s guestResources) AddResource(ctx context.Context, req *kithv1.AddResourceRequest) (*kithv1.AddResourceResponse, error) {
	held, err := s.own.Add(ctx, specOf(req))
	return &kithv1.AddResourceResponse{Resource: heldMessage(held)}, err
}

func (s guestResources) RemoveResource(ctx context.Context, req *kithv1.RemoveResourceRequest) (*kithv1.RemoveResourceResponse, error) {
	return &kithv1.RemoveResourceResponse{}, s.own.Remove(ctx, req.GetName())
}

func (s guestResources) ListResources(_ context.Context, req *kithv1.ListResourcesRequest) (*kithv1.ListResourcesResponse, error) {
	if req.GetAll() {
		return nil, api.Errorf(api.ErrDenied, "permission denied: a guest may list only its own resources; `peer find` shows the others that it is granted")
	}
	res := &kithv1.ListResourcesResponse{}
	for _, held := range s.own.Local() {
		res.Resources = append(res.Resources, heldMessage(held))
	}
	return res, nil
}

func (s guestResources) Forward(ctx context.Context, req *kithv1.ForwardRequest, stream v1.ResourceServiceForwardServerStream) error {
	return s.dialer.Forward(ctx, req, stream)
}

func (s guestResources) DialService(ctx context.Context, stream v1.ResourceServiceDialServiceServerStream) error {
	return s.dialer.DialService(ctx, stream)
}

// GuestDialer returns a guest's way to services, which is through a member's API.
func GuestDialer(members *guest.Members, own *discovery.Guest) discovery.Dialer {
	return guestDialer{members, own}
}

type guestDialer struct {
	members *guest.Members
	own     *discovery.Guest
}

func (d guestDialer) Avoid(t discovery.Target, listen netip.AddrPort) (undo func()) {
	return d.own.Avoid(t, listen)
}

// ask makes a call that is safe to repeat at one member after another. After a
// success, the connection to the member is kept until done.
func (d guestDialer) ask(ctx context.Context, call func(context.Context, *client.Client) error) (done func(), err error) {
	for tried := []*guest.Member{}; ; {
		member, done, unreachable := d.members.Pick(ctx, tried)
		if unreachable != nil {
			return nil, unreachable
		}
		attempt, cancel := context.WithCancel(ctx)
		stop := member.OnPassedOver(cancel)
		err := call(attempt, client.NewWithTransport(member.Transport))
		stop()
		if cancel(); err == nil {
			return done, nil
		}
		done()
		if tried = append(tried, member); !errors.Is(err, api.ErrUnavailable) || ctx.Err() != nil || !d.members.HasOther(tried) {
			return nil, err
		}
	}
}

func (d guestDialer) Dial(ctx context.Context, t discovery.Target) (*discovery.Conn, error) {
	if err := t.Validate(); err != nil {
		return nil, err
	}
	var conn *client.Conn
	done, err := d.ask(ctx, func(ctx context.Context, member *client.Client) (err error) {
		conn, err = member.DialService(ctx, client.Target(t))
		return err
	})
	if err != nil {
		return nil, err
	}
	return &discovery.Conn{Stream: duplex.OnEnd(conn, done), Holder: resourceOf(conn.Holder)}, nil
}

func (d guestDialer) Holders(ctx context.Context, t discovery.Target) (holders []discovery.Resource, _ error) {
	if err := t.Validate(); err != nil {
		return nil, err
	}
	var found []client.Resource
	done, err := d.ask(ctx, func(ctx context.Context, member *client.Client) (err error) {
		found, err = member.Holders(ctx, client.Target(t))
		return err
	})
	if err != nil {
		return nil, err
	}
	done()
	for _, r := range found {
		holders = append(holders, resourceOf(r))
	}
	return holders, nil
}

func resourceOf(r client.Resource) discovery.Resource {
	id, _ := peer.Decode(r.PeerID) // a member has said so
	return discovery.Resource{Name: r.Name, Peer: id, PeerName: r.PeerName, Attrs: r.Attrs, Port: r.Port, Protocol: discovery.Protocol(r.Protocol)}
}
