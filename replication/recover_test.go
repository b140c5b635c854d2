package replication

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/store"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/objects"
)

func TestRecoveryRefusesAPartOfATransactionUnlessTold(t *testing.T) {
	t.Parallel()
	p := startPeers(t, 1, noOperations)[0]
	r := p.held(api.MainGroup)
	// What a read leaves behind at a replica that missed the transaction.
	stray := &commitpb.Object{Version: uint64(r.status().Config.Epoch) << 32, Value: objects.NewCell([]byte("100"))}
	if err := p.Store.Write(store.Op{Key: replicaKey(r.id, "o"+objects.UserPrefix+"x"), Value: wire.Encode(stray)}); err != nil {
		t.Fatal(err)
	}
	if _, err := p.refound(patiently(t), r, false); !errors.Is(err, api.ErrCondition) || !strings.Contains(err.Error(), `wrote "x";`) || p.held(api.MainGroup) != r {
		t.Fatalf("recovery says %v", err)
	}
	orFatal(p.refound(patiently(t), r, true))(t)
	if got := orFatal(p.Get(patiently(t), &kithv1.GetRequest{Name: "x"}))(t); string(got.GetValue()) != "100" {
		t.Errorf("x is %v", got)
	}
}

func TestASupersededReplicaStaysUntilItIsSaved(t *testing.T) {
	t.Parallel()
	p := startPeers(t, 1, noOperations)[0]
	// A peer that stopped between giving a replica up and saving it.
	const id = 7
	config, writes := commit.Found(commit.Addr{Peer: string(p.self), Replica: id}, commit.FirstEpoch, 1)
	writes = append(writes, commit.Seed(commit.FirstEpoch, objects.UserPrefix+"k", objects.NewCell([]byte("only here"))))
	old := &replica{s: p.Service, group: "g", id: id}
	old.replaceStanding(commit.Status{Config: config})
	if err := p.Store.Write(append(storeOps(id, writes), old.supersededOp())...); err != nil {
		t.Fatal(err)
	}
	p.discard(id)
	waitUntil(t, "the key space is gone", func() bool { return len(orFatal(storedReplicaIDs(p.Store))(t)) == 1 })
	file := orFatal(os.Open(filepath.Join(filepath.Dir(p.Store.Dir()), "superseded", "g-2.kith")))(t)
	defer file.Close()
	if summary := orFatal(p.restore(patiently(t), "", false, file))(t); summary.Objects != 1 {
		t.Errorf("the file has %v", summary)
	}
}

func TestRecoveryDoesNotPassOverASurvivorThatIsSilent(t *testing.T) {
	t.Parallel()
	peers := startPeers(t, 3, noOperations)
	peers[1].held(api.MainGroup).halt()
	peers[2].stop()
	waitUntil(t, "p2 is missed", func() bool { return !peers[0].alive(peers[2].self) })
	r := peers[0].held(api.MainGroup)
	if err := r.gather(patiently(t), time.Second); !errors.Is(err, api.ErrUnavailable) || !strings.Contains(err.Error(), "p1 does not answer") {
		t.Errorf("with p1 running: %v", err)
	}
	peers[1].stop()
	waitUntil(t, "p1 is missed", func() bool { return !peers[0].alive(peers[1].self) })
	if err := r.gather(patiently(t), time.Second, time.Minute/2); err != nil {
		t.Errorf("with p1 stopped: %v", err)
	}
}
