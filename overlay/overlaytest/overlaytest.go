// Package overlaytest builds networks on loopback for tests.
package overlaytest

import (
	"context"
	"testing"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/internal/ledger/ledgertest"
	"example.com/kith/overlay"
	"example.com/kith/overlay/admission"
)

const longWait = time.Minute

// Ledger is a ledger in memory. Its zero value is empty and ready.
type Ledger = ledgertest.Ledger

// New returns n members, each connected to all the others. The first is the
// admin. They are closed when the test ends.
func New(t testing.TB, n int) []*overlay.Network {
	t.Helper()
	members := []*overlay.Network{Found(t, t.TempDir())}
	for len(members) < n {
		members = append(members, Add(t, members[0], t.TempDir()))
	}
	deadline := time.Now().Add(longWait)
	for i, a := range members {
		for _, b := range members[:i] {
			a.Learn(b.ID(), b.Addrs())
			for a.Connect(t.Context(), b.ID()) != nil || !b.Connected(a.ID()) {
				if time.Now().After(deadline) {
					t.Fatalf("%s and %s did not connect", a.ID(), b.ID())
				}
				time.Sleep(5 * time.Millisecond)
			}
		}
	}
	return members
}

// Found creates a network in dir and starts its admin, with a ledger in memory.
func Found(t testing.TB, dir string) *overlay.Network {
	t.Helper()
	if _, err := admission.Found(dir); err != nil {
		t.Fatal(err)
	}
	admin := Restart(t, dir)
	admin.SetLedger(new(Ledger))
	return admin
}

// Add starts a new member in dir, invited by admin.
func Add(t testing.TB, admin *overlay.Network, dir string) *overlay.Network {
	t.Helper()
	token, err := admin.Invite(t.Context(), admission.InviteOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return start(t, dir, token)
}

// Restart starts the member in dir again, after it was closed.
func Restart(t testing.TB, dir string) *overlay.Network {
	t.Helper()
	return start(t, dir, "")
}

func start(t testing.TB, dir, token string) *overlay.Network {
	t.Helper()
	n, err := overlay.Open(overlay.Config{Dir: dir, Token: token, Listen: []ma.Multiaddr{ma.StringCast("/ip4/127.0.0.1/tcp/0")}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := n.Close(); err != nil {
			t.Error(err)
		}
	})
	ctx, cancel := context.WithTimeout(t.Context(), longWait)
	defer cancel()
	if err := n.Join(ctx); err != nil {
		t.Fatal(err)
	}
	return n
}
