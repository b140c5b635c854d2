package kith

import (
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"example.com/kith/api"
	"example.com/kith/internal/durable"
	"example.com/kith/internal/platform"
	"example.com/kith/internal/socket"
	"example.com/kith/internal/store"
)

const storeDir = "store"

func (n *Node) openStore(ctx context.Context) (err error) {
	if n.store, err = openDataDir(ctx, n.cfg.DataDir, n.cfg.Logger); err != nil {
		return err
	}
	n.onClose(n.store.Close)
	return nil
}

// openDataDir prepares a data directory and opens its store, whose lock keeps
// other peers out of the whole directory.
func openDataDir(ctx context.Context, dir string, log *slog.Logger) (*store.Store, error) {
	// The lock would refuse too, but could not say why.
	if conn, err := socket.Dial(ctx, dir); err == nil {
		conn.Close()
		return nil, fmt.Errorf("a peer is already running in %s; ask it with `peer status`, or give this one its own --data-dir", dir)
	}
	if err := makePrivate(dir); err != nil {
		return nil, fmt.Errorf("cannot use the data directory: %w; choose another with --data-dir", err)
	}
	return store.OpenWith(filepath.Join(dir, storeDir), log, platform.From(ctx).FreeBytes)
}

// makePrivate creates dir for this user alone: it holds the peer's key, and
// whoever reaches its socket acts as the peer.
func makePrivate(dir string) error {
	if err := durable.MkdirAll(dir); err != nil {
		return err
	}
	info, err := os.Stat(dir)
	switch {
	case err != nil:
		return err
	case info.Mode()&fs.ModeSticky != 0:
		return api.Errorf(api.ErrInvalid, "%s is shared with other users", dir)
	case info.Mode().Perm() == 0o700:
		return nil
	}
	return os.Chmod(dir, 0o700)
}
