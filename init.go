package kith

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"example.com/kith/overlay"
	"example.com/kith/replication"
)

// Init founds a new network in dataDir, whose peer is the first admin, and
// returns that peer's ID. It refuses a directory that is part of a network.
func Init(dataDir string) (id string, err error) {
	st, err := openDataDir(context.Background(), dataDir, slog.New(slog.DiscardHandler))
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, st.Close()) }()
	founder, err := overlay.Found(dataDir)
	if err != nil {
		return "", err
	}
	if err := replication.Found(st, founder); err != nil {
		return "", fmt.Errorf("cannot create the main group: %w; remove %s and try again", err, dataDir)
	}
	return founder.String(), nil
}
