package replica_test

import (
	"os"
	"path/filepath"
	"testing"

	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
	"example.com/kith/replication/internal/peertest"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/replica"
)

func TestASupersededReplicaStaysUntilItIsSaved(t *testing.T) {
	t.Parallel()
	p := peertest.Start(t, 1, nil)[0]
	// A peer that stopped between giving a replica up and saving it.
	const id = 7
	config, writes := commit.Found(commit.Addr{Peer: string(p.Peers.Self), Replica: id}, commit.FirstEpoch, 1)
	writes = append(writes, commit.Seed(commit.FirstEpoch, objects.UserPrefix+"k", objects.NewCell([]byte("only here"))))
	if err := p.Store.Write(append(replica.StoreOps(id, writes), replica.SupersededOp("g", id, config))...); err != nil {
		t.Fatal(err)
	}
	p.Replicas.Discard(id)
	peertest.WaitUntil(t, "the key space is gone", func() bool { return len(peertest.Must(replica.StoredIDs(p.Store))(t)) == 1 })
	file := peertest.Must(os.Open(filepath.Join(filepath.Dir(p.Store.Dir()), "superseded", "g-2.kith")))(t)
	defer file.Close()
	if summary := peertest.Must(p.Restorer.Restore(peertest.Context(t), "", false, file))(t); summary.Objects != 1 {
		t.Errorf("the file has %v", summary)
	}
}

// An answer with news waits for room in the queue of calls, which nobody empties
// before the check is over.
func TestTheIncarnationCheckEndsThoughRequestsHaveFilledTheQueue(t *testing.T) {
	t.Parallel()
	peers := peertest.Start(t, 2, nil)
	witness, p := peers[0], peers[1]
	members := commit.NewMembership([]commit.Addr{{Peer: string(witness.Peers.Self), Replica: 1}, {Peer: string(p.Peers.Self), Replica: 3}})
	members.Base = commit.FirstEpoch
	configAt := func(epoch uint32) *commitpb.Config {
		return &commitpb.Config{Epoch: epoch, Incarnation: commit.FirstEpoch, Current: members}
	}
	witness.Routes.Learn("g", configAt(9), nil)
	r := p.Replicas.ReturnWithFullQueue(peertest.Context(t), "g", 3, configAt(5))
	defer r.Stop()
	if r.Context().Err() != nil {
		t.Error("the check did not end")
	}
}

func TestTheOnlyCopyStaysProtectedWhileTheReplicasLoad(t *testing.T) {
	t.Parallel()
	p := peertest.Start(t, 1, nil)[0]
	st := peertest.Must(store.Open(t.TempDir(), p.Logger))(t)
	defer st.Close()
	peertest.Check(t, replica.FoundMain(st, p.Peers.Self))
	peertest.Check(t, st.Write(store.Op{Key: []byte("group/g"), Value: []byte("undecodable")}))
	workers, _ := run.NewGroup()
	set := replica.NewSet(replica.Config{Network: p.Network, Peers: p.Peers, Routes: p.Routes, Store: st, Workers: workers})
	defer set.Close()
	if set.Start(replica.Hooks{}) == nil {
		t.Fatal("the replicas were loaded")
	}
	if st.Replace(store.ErrDamaged) == nil {
		t.Error("a store with the only copy of the main group was replaced")
	}
}
