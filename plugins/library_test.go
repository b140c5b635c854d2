package plugins

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/ledger"
	"example.com/kith/internal/ledger/ledgertest"
	"example.com/kith/replication/types"
)

type object struct {
	types.Object
	ctx context.Context
}

func (o object) Context() context.Context { return o.ctx }
func (object) SetState([]byte)            {}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// peerOn returns the library of one more peer of a network.
func peerOn(t *testing.T, shared ledger.Ledger, cacheDir string) *Library {
	l := New(Config{
		Ledger: shared, IsAdmin: func() bool { return true }, Reserved: []string{"queue.push"}, CacheDir: cacheDir, Logger: slog.New(slog.DiscardHandler),
		Read: func(ctx context.Context, name string) (value []byte, err error) {
			err = shared.Update(ctx, func(tx ledger.Tx) (err error) {
				value, _, err = tx.Get(name)
				return err
			})
			return value, err
		},
	})
	t.Cleanup(func() { l.Close() })
	return l
}

// token returns the example, with a custom section of this many 128-byte blocks.
func token(t *testing.T, blocks int) []byte {
	code, err := os.ReadFile("examples/token/token.wasm")
	must(t, err)
	return append(code, bytes.Repeat(append([]byte{0, 126, 1, 'x'}, make([]byte, 124)...), blocks)...)
}

func add(t *testing.T, l *Library, code []byte) *kithv1.AddPluginResponse {
	t.Helper()
	res, err := l.Add(t.Context(), &kithv1.AddPluginRequest{Module: code})
	must(t, err)
	return res
}

func draw(t *testing.T, l *Library) error {
	pin, err := l.Pin(t.Context())
	must(t, err)
	ops, err := l.Open(pin)
	must(t, err)
	_, err = ops["token.draw"].Op(object{ctx: t.Context()}, nil)
	return err
}

func TestModulesAreFetchedVerifiedAndCached(t *testing.T) {
	t.Parallel()
	shared, cache, code := &ledgertest.Ledger{}, t.TempDir(), token(t, 9000) // two chunks
	admin, hash := peerOn(t, shared, t.TempDir()), hashOf(code)
	add(t, admin, code)
	must(t, draw(t, peerOn(t, shared, cache)))

	must(t, shared.Update(t.Context(), func(tx ledger.Tx) error {
		first, _, _ := tx.Get(chunkName(hash, 0))
		return tx.Put(chunkName(hash, 1), first)
	}))
	must(t, draw(t, peerOn(t, shared, cache))) // it has its own copy
	must(t, os.WriteFile(filepath.Join(cache, hash+".wasm"), token(t, 1), 0o600))
	unlucky := peerOn(t, shared, cache)
	if err := draw(t, unlucky); !errors.Is(err, types.ErrAbandoned) || !strings.Contains(err.Error(), "does not match its hash") {
		t.Fatalf("with both copies damaged, got %v", err)
	}
	add(t, admin, code)
	must(t, draw(t, unlucky))

	machineCode, _ := filepath.Glob(filepath.Join(cache, compiledDir, hash, "*", "*"))
	for _, file := range machineCode {
		must(t, os.Truncate(file, 40))
	}
	must(t, draw(t, peerOn(t, shared, cache)))
}

func TestBadModulesAreRefused(t *testing.T) {
	t.Parallel()
	l, code := peerOn(t, &ledgertest.Ledger{}, t.TempDir()), token(t, 0)
	named := func(op string) []byte { return bytes.Replace(code, []byte("token.draw"), []byte(op), 1) }
	for want, req := range map[string]*kithv1.AddPluginRequest{
		"not a WebAssembly module": {Module: []byte("package main")},
		"limit of 32 MiB":          {Module: make([]byte, api.MaxPluginBytes+1)},
		"cannot be compiled":       {Module: code[:len(code)/2]},
		"is built in":              {Module: named("queue.draw")},
		"name it TYPE.OP":          {Module: named("token\x1bdraw")},
		"defines 0 operations":     {Module: named("          ")},
		"give 1 to 1024":           {Module: code, MaxMemoryMib: 4096},
		"give 100ms to 24h":        {Module: code, MaxTime: durationpb.New(-time.Second)},
	} {
		if _, err := l.Add(t.Context(), req); !errors.Is(err, api.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if list, err := l.List(t.Context()); err != nil || len(list) > 0 {
		t.Errorf("the list is %v, %v", list, err)
	}
}

func TestUnusedModulesAreDeletedLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := &ledgertest.Ledger{}
		l, old, current := peerOn(t, shared, t.TempDir()), token(t, 1), token(t, 2)
		stored := func(code []byte) bool {
			_, err := l.download(t.Context(), hashOf(code), uint64(len(code)))
			return err == nil
		}
		add(t, l, old)
		time.Sleep(2 * keepUnused)
		if replaced := add(t, l, current).Replaced["token"]; replaced != hashOf(old) || !stored(old) {
			t.Errorf("it replaced %q; a computation may still need that, and it is stored: %v", replaced, stored(old))
		}
		time.Sleep(2 * keepUnused)
		l.modules.mu.Lock()
		if len(l.modules.modules) > 0 {
			t.Errorf("%d idle modules are in memory", len(l.modules.modules))
		}
		l.modules.mu.Unlock()
		l.sweep(t.Context())
		if stored(old) || !stored(current) {
			t.Errorf("stored: the old %v, the current %v", stored(old), stored(current))
		}
	})
}

func TestNewProject(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]string{"tally": "tally", "My Votes!": "my-votes", "counter": "mycounter", "日本": "tally"} {
		dir := filepath.Join(t.TempDir(), name)
		if kind, err := NewProject(dir); kind != want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", name, kind, err, want)
		}
		if _, err := NewProject(dir); !errors.Is(err, api.ErrInvalid) {
			t.Errorf("%s was overwritten: %v", name, err)
		}
	}
}
