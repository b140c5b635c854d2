package discovery

import (
	"cmp"
	"fmt"
	"net"
	"strconv"
	"strings"

	"example.com/kith/api"
	"example.com/kith/discovery/locate"
)

// Protocol is what a service carries.
type Protocol string

// The protocols. A resource that is no service has none.
const (
	TCP Protocol = "tcp"
	UDP Protocol = "udp"
)

// Target says which service a connection is for.
type Target struct {
	// Name is the service's. Without it, Peer and Port name the service.
	Name string
	// AnyCase takes a name that differs in the case of ASCII letters, if nobody holds the very one.
	AnyCase bool
	// Peer, unless empty, is the only holder that will do: its name or its ID.
	Peer string
	Port int
	// UDP asks for a service of datagrams, which then travel as duplex.Frame makes them.
	UDP bool
}

// Validate reports the first mistake, as api.ErrInvalid.
func (t Target) Validate() error {
	switch {
	case len(t.Peer) > api.MaxNameBytes:
		return api.CheckName("peer", t.Peer)
	case t.Port == 0:
		return api.CheckName("resource", t.Name)
	case t.Name != "" || t.Peer == "":
		return api.Errorf(api.ErrInvalid, "a port goes with a peer, in place of a service's name")
	}
	return checkPort(t.Port)
}

func (t Target) String() string {
	if t.Name == "" {
		return fmt.Sprintf("port %d of %.64q", t.Port, t.Peer)
	}
	return fmt.Sprintf("%.64q", t.Name)
}

func (t Target) protocol() Protocol {
	if t.UDP {
		return UDP
	}
	return TCP
}

// ParseHost returns the service that a host name and a port stand for: NAME.kith
// and NAME.resource.kith with any port, or PEER.peer.kith with a published one.
// It refuses every other host with api.ErrDenied.
func ParseHost(host string, port int) (Target, error) {
	name, inZone := cutDomain(strings.TrimSuffix(host, "."), zone)
	if !inZone {
		return Target{}, api.Errorf(api.ErrDenied, "%.100q is not a service of this network; those are NAME.kith and PEER.peer.kith:PORT", host)
	}
	if peer, ok := cutDomain(name, "peer"); ok {
		target := Target{Peer: peer, Port: port}
		return target, cmp.Or(checkPort(port), target.Validate())
	}
	name, _ = cutDomain(name, "resource")
	target := Target{Name: name, AnyCase: true}
	return target, target.Validate()
}

// cutDomain returns what stands before a domain at the end of a host name, or else the whole.
func cutDomain(host, domain string) (before string, found bool) {
	if rest, ok := strings.CutSuffix(locate.Fold(host), "."+domain); ok && rest != "" {
		return host[:len(rest)], true
	}
	return host, false
}

func checkPort(port int) error {
	if port < 1 || port > 65535 {
		return api.Errorf(api.ErrInvalid, "the port is %d; give 1 to 65535", port)
	}
	return nil
}

// SplitAddress is net.SplitHostPort for a port that is a number.
func SplitAddress(addr string) (host string, port int, ok bool) {
	host, text, err := net.SplitHostPort(addr)
	number, bad := strconv.ParseUint(text, 10, 16)
	return host, int(number), err == nil && bad == nil
}

// CheckListen refuses, as api.ErrInvalid, an address that is not HOST:PORT.
func CheckListen(addr string) error {
	if _, _, ok := SplitAddress(addr); !ok {
		return api.Errorf(api.ErrInvalid, "%.100q is no address to listen on; write it like 127.0.0.1:8600", addr)
	}
	return nil
}
