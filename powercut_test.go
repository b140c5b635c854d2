package kith

import (
	"errors"
	"io"
	"path/filepath"
	"testing"

	"example.com/kith/api"
	"example.com/kith/internal/durable/durabletest"
)

func TestANewNetworkSurvivesAPowerCut(t *testing.T) {
	t.Parallel()
	disk := durabletest.New(t)
	if _, err := Init(filepath.Join(disk.Root, "peer")); err != nil {
		t.Fatal(err)
	}
	dir := filepath.Join(disk.Cut(durabletest.LoseAll), "peer")
	if got, err := Salvage(dir, api.MainGroup, io.Discard); err != nil || len(got.Doubts) > 0 {
		t.Errorf("its store holds %+v: %v", got, err)
	}
	if _, err := Init(dir); !errors.Is(err, api.ErrCondition) {
		t.Errorf("founding another network there: %v", err)
	}
}
