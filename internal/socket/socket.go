// Package socket is what the two ends of the control API agree on: where the
// Unix socket is, and how failures travel over it.
package socket

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"

	"example.com/kith/api"
)

const (
	name = "api.sock"
	// maxPath is the longest socket address that every system takes.
	maxPath = 103
)

// MaxMessageBytes bounds one message. It leaves room for the largest plugin,
// and for the largest transaction in JSON, where bytes are base64.
const MaxMessageBytes = api.MaxPluginBytes + 1<<10

// Path returns the socket of the peer whose state is in dataDir.
func Path(dataDir string) string { return filepath.Join(dataDir, name) }

// Listen creates the socket, replacing one that a killed peer left. The caller
// must hold the data directory's lock, and removes Path when it is done.
func Listen(dataDir string) (net.Listener, error) {
	if err := os.Remove(Path(dataDir)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return withAddress(dataDir, func(address string) (net.Listener, error) {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: address, Net: "unix"})
		if err != nil {
			return nil, err
		}
		listener.SetUnlinkOnClose(false) // the address means nothing after this call
		return listener, nil
	})
}

// Dial connects to the socket.
func Dial(ctx context.Context, dataDir string) (net.Conn, error) {
	return withAddress(dataDir, func(address string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", address)
	})
}

// withAddress calls use with an address of the socket that is short enough.
// Linux can name a deep directory by an open descriptor.
func withAddress[T any](dataDir string, use func(address string) (T, error)) (none T, err error) {
	path, err := filepath.Abs(Path(dataDir)) // a relative path could begin with @, which is special
	if err != nil {
		return none, err
	}
	if len(path) <= maxPath {
		return use(path)
	}
	if runtime.GOOS != "linux" {
		return none, fmt.Errorf("the socket path %s is longer than %d bytes; choose a shorter data directory", path, maxPath)
	}
	dir, err := os.Open(dataDir)
	if err != nil {
		return none, err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), name))
}
