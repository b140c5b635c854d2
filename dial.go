package kith

import (
	"context"
	"errors"
	"net"

	"example.com/kith/api"
	"example.com/kith/discovery"
	"example.com/kith/internal/run"
)

// Addr is the type of the addresses of Node.Dial and Node.Listen. As the RemoteAddr
// of an accepted connection it tells who is calling: its Role is member, guest or
// token, and its ID has been proved.
type Addr = discovery.Addr

// ListenOptions describe the service of a Listen. Every field is optional.
type ListenOptions struct {
	Attrs map[string]string
	// Allow lists who alone may connect: members by name or ID, guests by ID, and
	// API tokens as token:NAME.
	Allow []string
}

// Dial connects to the best holder of a service. The address is the service's name,
// or as for the proxy NAME.kith:PORT or PEER.peer.kith:PORT, so Dial can be the
// DialContext of an http.Transport. The network is "tcp". ctx bounds the connecting
// only. The connection also has a CloseWrite method, and ends with the node.
func (n *Node) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	if network != "tcp" && network != "tcp4" && network != "tcp6" {
		return nil, api.Errorf(api.ErrInvalid, "Dial makes connections of tcp, not of %.20q", network)
	}
	host, port, ok := discovery.SplitAddress(address)
	if !ok {
		host = address
	}
	target, err := discovery.ParseHost(host, port)
	if errors.Is(err, api.ErrDenied) { // it is no host of the zone
		target = discovery.Target{Name: address}
	} else if err != nil {
		return nil, err
	}
	conn, err := n.dialer.Dial(ctx, target)
	if err != nil {
		return nil, err
	}
	return conn.NetConn(n.self, n.dialled.Start)
}

// Listen publishes a service that has no port on this machine, until the listener
// or the node is closed. When it returns, other peers can reach it. It fails with
// api.ErrCondition if this peer holds the name already. A guest needs the grant offer:NAME.
func (n *Node) Listen(ctx context.Context, name string, o ListenOptions) (net.Listener, error) {
	listener, err := n.publisher.Listen(ctx, discovery.Spec{Name: name, Attrs: o.Attrs, Allow: o.Allow})
	if err != nil {
		return nil, err
	}
	return listener, nil
}

// publisher is a member's discovery.Directory, or a discovery.Guest.
type publisher interface {
	Listen(context.Context, discovery.Spec) (*discovery.Listener, error)
}

// useDialer gives the node its way to services. It comes before the parts that use one.
func (n *Node) useDialer(dialer discovery.Dialer, own publisher, self discovery.Caller) {
	n.dialer, n.publisher, n.self = dialer, own, self
	n.dialled, _ = run.NewGroup()
	n.onClose(n.dialled.Close)
}
