package discovery

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"example.com/kith/api"
	"example.com/kith/internal/duplex"
	"example.com/kith/monitor/spread"
)

// portAttr carries a service's port in dissemination, which knows only attributes:
// as 80, or as 53/udp.
const portAttr = "kith.port"

// Spec describes a resource of the local peer. With Port, Address or Open it is a service.
type Spec struct {
	Name  string
	Attrs map[string]string
	// Port is on this machine's loopback interface.
	Port int
	// Address is a HOST:PORT that this machine can reach. It must come from the
	// peer's own operator.
	Address string
	// Open makes the service's connections, in place of an address.
	Open func(context.Context, Caller) (duplex.Stream, error)
	// UDP makes the service one of datagrams.
	UDP bool
	// Allow, unless empty, lists who alone may connect: members by name or ID,
	// guests by ID, and API tokens as token:NAME.
	Allow []string
	Check Check
}

// Validate reports the first mistake, as api.ErrInvalid.
func (s Spec) Validate() error {
	switch {
	case s.Port < 0 || s.Port > 65535:
		return checkPort(s.Port)
	case s.Port != 0 && s.Address != "":
		return api.Errorf(api.ErrInvalid, "a service has a port on loopback or an address; keep one")
	case s.protocol() == "" && (s.UDP || len(s.Allow) > 0):
		return api.Errorf(api.ErrInvalid, "udp and allow are for a service; give it a port or an address")
	}
	return cmp.Or(api.CheckName("resource", s.Name), checkAttrs(s.Attrs), checkAddress(s.Address), checkAllow(s.Allow), s.Check.validate(s.port()))
}

// port is the one that the service is published with, or 0.
func (s Spec) port() int {
	_, port, _ := SplitAddress(s.Address)
	return cmp.Or(s.Port, port)
}

func (s Spec) protocol() Protocol {
	if s.Port == 0 && s.Address == "" && s.Open == nil {
		return ""
	}
	return Target{UDP: s.UDP}.protocol()
}

func (s Spec) clone() Spec {
	s.Attrs, s.Allow, s.Check = maps.Clone(s.Attrs), slices.Clone(s.Allow), s.Check.clone()
	return s
}

func (s Spec) listedLike(t Spec) bool {
	return maps.Equal(s.Attrs, t.Attrs) && s.protocol() == t.protocol() && s.checkedLike(t)
}

func (s Spec) checkedLike(t Spec) bool {
	return s.Port == t.Port && s.Address == t.Address && reflect.DeepEqual(s.Check, t.Check)
}

// disseminated returns the attributes, and among them the port.
func (s Spec) disseminated() map[string]string {
	if s.protocol() == "" {
		return s.Attrs
	}
	attrs := map[string]string{portAttr: strconv.Itoa(s.port())}
	if s.UDP {
		attrs[portAttr] += "/udp"
	}
	maps.Copy(attrs, s.Attrs)
	return attrs
}

// TakePort removes from disseminated attributes the one that carries a service's
// port, and returns what it said.
func TakePort(attrs map[string]string) (port int, _ Protocol) {
	text, isService := attrs[portAttr]
	if !isService {
		return 0, ""
	}
	delete(attrs, portAttr)
	text, udp := strings.CutSuffix(text, "/udp")
	port, _ = strconv.Atoi(text)
	return port, Target{UDP: udp}.protocol()
}

func checkAddress(address string) error {
	if address == "" {
		return nil
	}
	host, port, ok := SplitAddress(address)
	ip, err := netip.ParseAddr(host)
	isName := host != "" && len(host) <= maxText && strings.Trim(strings.ToLower(host), "abcdefghijklmnopqrstuvwxyz0123456789-_.") == ""
	if !ok || port == 0 || ip.IsUnspecified() || err != nil && !isName || !utf8.ValidString(address) || len(address) > api.MaxNameBytes {
		return api.Errorf(api.ErrInvalid, "%.100q is no address of a service; write it like 192.168.1.20:631 or nas.lan:445", address)
	}
	return nil
}

func checkAttrs(attrs map[string]string) error {
	size := 0
	for key, value := range attrs {
		size += len(key) + len(value)
		switch {
		case size > api.MaxAttrsBytes:
			return api.Errorf(api.ErrInvalid, "the attributes exceed the limit of 16 KiB")
		case key == "":
			return api.Errorf(api.ErrInvalid, "an attribute has no name; write it as KEY=VALUE")
		case key == portAttr:
			return api.Errorf(api.ErrInvalid, "the attribute %s is reserved; give the resource a port instead", portAttr)
		case !utf8.ValidString(key) || !utf8.ValidString(value):
			return api.Errorf(api.ErrInvalid, "the attribute %q is not UTF-8", key)
		}
	}
	if _, ok := spread.ClassOf(attrs); !ok {
		return api.Errorf(api.ErrInvalid, "the attribute %s is %q; choose low, normal or high", spread.ClassAttr, attrs[spread.ClassAttr])
	}
	return nil
}
