package tokens

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/access"
	"example.com/kith/internal/ledger"
	"example.com/kith/internal/ledger/ledgertest"
	"example.com/kith/internal/store"
	pb "example.com/kith/server/tokens/tokenpb"
)

type memoryDisk struct{ sync.Map }

func (d *memoryDisk) Get(key []byte) ([]byte, bool, error) {
	stored, found := d.Load(string(key))
	value, _ := stored.([]byte)
	return value, found, nil
}

func (d *memoryDisk) Write(ops ...store.Op) error {
	for _, op := range ops {
		d.Store(string(op.Key), op.Value)
	}
	return nil
}

// network is an admin's ledger, and the disk of a member that can be cut off from it.
type network struct {
	*Registry
	t      *testing.T
	disk   memoryDisk
	cutOff atomic.Bool
	reads  atomic.Int64
}

func newNetwork(t *testing.T) *network {
	return &network{t: t, Registry: &Registry{Ledger: &ledgertest.Ledger{}, IsAdmin: func() bool { return true }, Now: time.Now}}
}

func (n *network) read(ctx context.Context, name string) (value []byte, err error) {
	n.reads.Add(1)
	if n.cutOff.Load() {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	err = n.Ledger.Update(ctx, func(tx ledger.Tx) (err error) {
		value, _, err = tx.Get(name)
		return err
	})
	return value, err
}

func (n *network) startMember() *Verifier {
	v := NewVerifier(VerifierConfig{Read: n.read, Disk: &n.disk, Now: time.Now, Logger: slog.New(slog.DiscardHandler)})
	n.t.Cleanup(func() { v.Close() })
	v.Follow()
	return v
}

func (n *network) create(name string, ttl time.Duration) string {
	token, _, err := n.Create(n.t.Context(), name, []string{"read:*"}, ttl)
	if err != nil {
		n.t.Fatal(err)
	}
	return token
}

func (n *network) revoke(name string) {
	if _, err := n.Revoke(n.t.Context(), name); err != nil {
		n.t.Fatal(err)
	}
}

func (n *network) expect(v *Verifier, token string, accepted bool) *access.Caller {
	n.t.Helper()
	caller, err := v.Authenticate(n.t.Context(), "192.0.2.1:1", token)
	if accepted && err != nil || !accepted && !errors.Is(err, access.ErrBadToken) {
		n.t.Fatalf("the verdict is %v, %v", caller, err)
	}
	return caller
}

func TestATokenWorksAtOnceAndEndsWithinTenSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(t)
		v := n.startMember()
		synctest.Wait()
		revoked, brief, lasting := n.create("revoked", 0), n.create("brief", time.Second), n.create("lasting", 0)
		callers := []*access.Caller{n.expect(v, revoked, true), n.expect(v, brief, true), n.expect(v, lasting, true)}
		time.Sleep(10 * time.Second)
		if callers[1].Allows(access.Read, "", "x") {
			t.Error("an expired token's calls go on")
		}
		n.revoke("revoked")
		time.Sleep(10 * time.Second)
		if callers[0].Allows(access.Read, "", "x") || n.expect(v, lasting, true) != callers[2] || !callers[2].Allows(access.Read, "", "x") {
			t.Error("the revocation ended the calls of the wrong token")
		}
		n.create("revoked", 0)
		n.expect(v, revoked, false)
		n.expect(v, brief, false)
		if saved, _, _ := n.disk.Get([]byte(savedKey)); len(saved) == 0 || strings.Contains(string(saved), lasting[len(lasting)-16:]) {
			t.Errorf("the disk holds %q", saved)
		}
	})
}

func TestAMemberThatIsCutOffUsesWhatItLastKnew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(t)
		early, late := n.create("early", 0), n.create("late", 0)
		v := n.startMember()
		n.revoke("early")
		time.Sleep(10 * time.Second)
		n.cutOff.Store(true)
		n.revoke("late")
		for range 2 { // the second time after a restart
			n.expect(v, early, false)
			n.expect(v, late, true)
			v.Close()
			v = n.startMember()
		}
		v.Close()
		n.cutOff.Store(false)
		n.expect(n.startMember(), late, false)
	})
}

func TestGuessesAreSlowAndCostTheLedgerLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(t)
		right, v := n.create("right", 0), n.startMember()
		var guessers sync.WaitGroup
		var guesses atomic.Int64
		began := time.Now()
		for range 10 {
			guessers.Go(func() {
				for ; time.Since(began) < 10*time.Second; guesses.Add(1) {
					_, _ = v.Authenticate(t.Context(), "192.0.2.1:1", access.NewToken())
				}
			})
		}
		time.Sleep(5 * time.Second)
		if n.expect(v, right, true); time.Since(began) != 5*time.Second {
			t.Error("the right token had to wait")
		}
		guessers.Wait()
		if guesses.Load() > 130 || n.reads.Load() > 110 {
			t.Errorf("in 10 s, 10 guessers made %d guesses, and caused %d reads", guesses.Load(), n.reads.Load())
		}
	})
}

// FuzzTable holds that no stored table panics a member, or lets a header in without the token.
func FuzzTable(f *testing.F) {
	f.Add([]byte("\x0a\x0e\x0a\x08\x1a\x06read:*\x12\x02ab"), "Bearer ab")
	f.Add([]byte("\x0a\x00"), "bearer  ")
	f.Fuzz(func(t *testing.T, table []byte, header string) {
		v := NewVerifier(VerifierConfig{Now: time.Now})
		if v.use(table) != nil {
			return
		}
		v.endExpired()
		hash := access.HashToken(bearer(header))
		if k, _ := v.current(hash.ID()); k != nil && k.hash != hash {
			t.Fatalf("%q passes for %v", header, k.caller)
		}
	})
}

func TestAnAdminWhoseClockIsAheadEndsOnlyTheTokenThatItRevokes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(t)
		kept, leaked := n.create("kept", time.Hour), n.create("leaked", time.Hour)
		n.Now = func() time.Time { return time.Now().Add(24 * time.Hour) }
		if _, err := n.Revoke(t.Context(), "leaked"); err != nil {
			t.Errorf("a token that members accept cannot be revoked: %v", err)
		}
		n.create("other", 0)
		v := n.startMember()
		n.expect(v, kept, true)
		n.expect(v, leaked, false)
	})
}

func TestExpiredTokensAreUnlistedAndGiveUpTheirNamesAndRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(t)
		err := n.change(t.Context(), ledger.Act{}, func(table *pb.Table) error {
			for i := range maxTokens {
				table.Tokens = append(table.Tokens, &pb.Token{Info: &kithv1.TokenInfo{Name: fmt.Sprintf("%04d", i), Expires: timestamppb.Now()}})
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
		for i, name := range []string{"0007", "new"} {
			n.create(name, 0)
			if listed, err := n.List(t.Context()); len(listed) != i+1 || listed[i].Name != name {
				t.Errorf("after creating %q, %d tokens are listed: %v", name, len(listed), err)
			}
		}
	})
}
