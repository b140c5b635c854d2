package proxy

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/duplex"
)

// The numbers of RFC 1928, and of RFC 1929 for passwords.
const (
	socks4Version, socksVersion, passwordVersion = 4, 5, 1

	methodNone, methodPassword, noMethod = 0, 2, 0xff
	commandConnect                       = 1
	addressIPv4, addressName, addressIP6 = 1, 3, 4

	succeeded, failed, notAllowed, hostUnreachable, refused, badCommand, badAddress = 0, 1, 2, 4, 5, 7, 8
)

func socks4Refusal() []byte { return []byte{0, 0x5b, 0, 0, 0, 0, 0, 0} }

func socksReply(code byte) []byte {
	return []byte{socksVersion, code, 0, addressIPv4, 0, 0, 0, 0, 0, 0}
}

// fields reads the parts of SOCKS messages. After an error it returns zeros.
type fields struct {
	from io.Reader
	err  error
}

func (f *fields) bytes(n int) []byte {
	field := make([]byte, n)
	if f.err == nil {
		_, f.err = io.ReadFull(f.from, field)
	}
	return field
}

func (f *fields) byte() byte { return f.bytes(1)[0] }

// counted reads a length, and so many bytes.
func (f *fields) counted() []byte { return f.bytes(int(f.byte())) }

// serveSOCKS returns why it made no connection, or nil once that has ended.
func serveSOCKS(ctx context.Context, g *gate, c *client) error {
	ctx, err := greet(ctx, g, c)
	if err != nil {
		return err
	}
	host, port, code, err := readRequest(c)
	if err != nil {
		_, _ = c.Write(socksReply(code)) // it is closed anyway
		return err
	}
	_ = c.SetDeadline(time.Time{})
	service, err := g.dial(ctx, host, port)
	if _, broken := c.Write(socksReply(socksCode(err))); err != nil {
		return err
	} else if broken != nil {
		return errors.Join(broken, service.Reset())
	}
	duplex.Splice(ctx, c, service)
	return nil
}

// greet agrees on a method of authentication, and carries it out.
func greet(ctx context.Context, g *gate, c *client) (context.Context, error) {
	in := &fields{from: c}
	in.byte() // the version
	methods := in.counted()
	switch {
	case in.err != nil:
		return nil, in.err
	case g.open && slices.Contains(methods, methodNone):
		_, err := c.Write([]byte{socksVersion, methodNone})
		return ctx, err
	case !slices.Contains(methods, methodPassword):
		_, _ = c.Write([]byte{socksVersion, noMethod}) // it is closed anyway
		return nil, errNoToken
	}
	if _, err := c.Write([]byte{socksVersion, methodPassword}); err != nil {
		return nil, err
	}
	version, user, password := in.byte(), in.counted(), in.counted()
	if in.err != nil || version != passwordVersion {
		return nil, cmp.Or(in.err, errNoToken)
	}
	ctx, refusal := g.admit(ctx, c.pass, cmp.Or(string(password), string(user)))
	status := byte(succeeded)
	if refusal != nil {
		status = failed
	}
	_, err := c.Write([]byte{passwordVersion, status})
	return ctx, cmp.Or(refusal, err)
}

// readRequest returns, with an error, the code to reply with.
func readRequest(from io.Reader) (host string, port int, code byte, _ error) {
	in := &fields{from: from}
	version, command, _, kind := in.byte(), in.byte(), in.byte(), in.byte()
	switch kind {
	case addressName:
		host = string(in.counted())
	case addressIPv4:
		host = net.IP(in.bytes(net.IPv4len)).String()
	case addressIP6:
		host = net.IP(in.bytes(net.IPv6len)).String()
	default:
		return "", 0, badAddress, cmp.Or(in.err, errors.New("the address is of an unknown type"))
	}
	port = int(binary.BigEndian.Uint16(in.bytes(2)))
	switch {
	case in.err != nil || version != socksVersion:
		return "", 0, failed, cmp.Or(in.err, errors.New("the request is not of SOCKS 5"))
	case command != commandConnect:
		return "", 0, badCommand, errors.New("the only command is CONNECT")
	}
	return host, port, succeeded, nil
}

func socksCode(err error) byte {
	switch {
	case err == nil:
		return succeeded
	case errors.Is(err, api.ErrDenied):
		return notAllowed
	case errors.Is(err, api.ErrNotFound):
		return hostUnreachable
	case errors.Is(err, api.ErrUnavailable):
		return refused
	}
	return failed
}
