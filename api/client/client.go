// Package client is the Go API of Kith. A Client talks to one peer: a separate
// process, through the socket in its data directory, or a kith.Node in this
// process. The package imports neither libp2p nor Badger.
//
// Test errors with errors.Is against the kinds in package api. After
// api.ErrUnavailable a write certainly was not applied. After api.ErrUnknown it
// may have been, and it is safe to repeat if it has a RequestID.
//
// A call whose context has no deadline gets one of ten seconds from the peer.
package client

import (
	"os"
	"path/filepath"

	"connectrpc.com/connect/v2"
)

// Client calls one peer. It is safe for concurrent use.
type Client struct {
	rpc *connect.Client
	// conns is nil if the caller brought the transport.
	conns interface{ CloseIdleConnections() }
}

// New returns a client of the peer whose state is in dataDir. It connects on
// the first call, and again whenever the peer has restarted.
func New(dataDir string) *Client {
	transport := &socketTransport{dataDir: dataDir}
	c := NewWithTransport(transport)
	c.conns = transport
	return c
}

// NewWithTransport returns a client that reaches its peer through transport.
func NewWithTransport(transport connect.Transport) *Client {
	return &Client{rpc: connect.NewClient(transport)}
}

// Close releases the client's idle connections. It does not stop the peer.
func (c *Client) Close() error {
	if c.conns != nil {
		c.conns.CloseIdleConnections()
	}
	return nil
}

// DefaultDataDir returns where a peer keeps its state unless told otherwise:
// kith in the user's XDG state directory.
func DefaultDataDir() (string, error) {
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "kith"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", err
	}
	return filepath.Join(home, ".local", "state", "kith"), nil
}
