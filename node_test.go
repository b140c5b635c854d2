package kith

import (
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/kith/api"
	"example.com/kith/internal/durable/durabletest"
)

func testConfig(t *testing.T) Config {
	return Config{
		DataDir: t.TempDir(), Name: "test", Listen: []string{"/ip4/127.0.0.1/tcp/0"},
		Logger: slog.New(slog.DiscardHandler),
	}
}

func TestNodeStartsAgainAfterFailureAndAfterClose(t *testing.T) {
	cfg := testConfig(t)
	if _, err := Start(t.Context(), cfg); !errors.Is(err, api.ErrInvalid) {
		t.Fatalf("a node of no network started with %v", err)
	}
	if _, err := Init(cfg.DataDir); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"1", "2"} {
		node, err := Start(t.Context(), cfg)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := Start(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), "already running") {
			t.Errorf("a second node in the directory started with %v", err)
		}
		if got, err := node.Client().Call(t.Context(), "starts", "counter.add", []byte("1")); err != nil || string(got) != want {
			t.Errorf("counted %q, %v; want %s", got, err, want)
		}
		if err := errors.Join(node.Close(), node.Close()); err != nil {
			t.Fatal(err)
		}
		<-node.Done()
		if _, err := node.Client().Status(t.Context()); !errors.Is(err, api.ErrUnavailable) {
			t.Errorf("a closed node answered with %v", err)
		}
	}
}

func TestDataDirectoryIsMadePrivateUnlessShared(t *testing.T) {
	for before, want := range map[fs.FileMode]fs.FileMode{0o755: 0o700, 0o777 | fs.ModeSticky: 0o777} {
		dir := t.TempDir()
		if err := os.Chmod(dir, before); err != nil {
			t.Fatal(err)
		}
		_, initErr := Init(dir)
		info, err := os.Stat(dir)
		if err != nil {
			t.Fatal(err)
		}
		if info.Mode().Perm() != want || (initErr == nil) != (want == 0o700) {
			t.Errorf("a directory of mode %v now has %v; Init returned %v", before, info.Mode(), initErr)
		}
	}
}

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
