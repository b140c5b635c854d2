package kith

import (
	"context"
	"errors"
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
	"example.com/kith/overlay/admission"
	"example.com/kith/replication"
	"example.com/kith/replication/replica"
)

// Init founds a new network in dataDir, whose peer is the first admin, and
// returns that peer's ID. It refuses a directory that is part of a network.
func Init(dataDir string) (id string, err error) {
	st, err := openDataDir(context.Background(), dataDir, slog.New(slog.DiscardHandler))
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, st.Close()) }()
	founder, err := admission.Found(dataDir)
	if err != nil {
		return "", err
	}
	if err := replication.Found(st, founder); err != nil {
		return "", fmt.Errorf("cannot create the main group: %w; remove %s and try again", err, dataDir)
	}
	return founder.String(), nil
}

// Adopt vouches that a data directory which was moved here is the latest, and
// binds it to this machine. The original must never run again. Without this,
// Start refuses a directory from another machine, and the replicas in a copy do
// not vote until they have caught up from the others.
func Adopt(dataDir string) error {
	if err := admission.Adopt(dataDir); err != nil {
		return err
	}
	return replica.Adopt(filepath.Join(dataDir, "store"))
}

const storeDir = "store"

// openDataDir prepares a data directory and opens its store, whose lock keeps
// other peers out of the whole directory.
func openDataDir(ctx context.Context, dir string, log *slog.Logger) (*store.Store, error) {
	if err := prepareDataDir(ctx, dir); err != nil {
		return nil, err
	}
	return store.OpenWith(filepath.Join(dir, storeDir), log, platform.From(ctx).FreeBytes)
}

func prepareDataDir(ctx context.Context, dir string) error {
	// The lock would refuse too, but could not say why.
	if conn, err := socket.Dial(ctx, dir); err == nil {
		conn.Close()
		return fmt.Errorf("a peer is already running in %s; ask it with `peer status`, or give this one its own --data-dir", dir)
	}
	if err := makePrivate(dir); err != nil {
		return fmt.Errorf("cannot use the data directory: %w; choose another with --data-dir", err)
	}
	return nil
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
