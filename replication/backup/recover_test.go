package backup_test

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
	"example.com/kith/internal/durable/durabletest"
	"example.com/kith/internal/store"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/backup"
	"example.com/kith/replication/internal/peertest"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
)

func TestRecoveryRefusesAPartOfATransactionUnlessTold(t *testing.T) {
	t.Parallel()
	p := peertest.Start(t, 1, nil)[0]
	r := p.Replicas.Get(api.MainGroup)
	// What a read leaves behind at a replica that missed the transaction.
	stray := &commitpb.Object{Version: uint64(r.Status().Config.Epoch) << 32, Value: objects.NewCell([]byte("100"))}
	if err := p.Store.Write(store.Op{Key: replica.Key(r.ID, "o"+objects.UserPrefix+"x"), Value: wire.Encode(stray)}); err != nil {
		t.Fatal(err)
	}
	if _, err := p.Restorer.Refound(peertest.Context(t), r, false); !errors.Is(err, api.ErrCondition) || !strings.Contains(err.Error(), `wrote "x";`) || p.Replicas.Get(api.MainGroup) != r {
		t.Fatalf("recovery says %v", err)
	}
	peertest.Must(p.Restorer.Refound(peertest.Context(t), r, true))(t)
	if got := peertest.Must(p.Get(peertest.Context(t), &kithv1.GetRequest{Name: "x"}))(t); string(got.GetValue()) != "100" {
		t.Errorf("x is %v", got)
	}
}

func TestRecoveryDoesNotPassOverASurvivorThatIsSilent(t *testing.T) {
	t.Parallel()
	peers := peertest.Start(t, 3, nil)
	peers[1].Replicas.Get(api.MainGroup).Halt()
	peers[2].Stop()
	peertest.WaitUntil(t, "p2 is missed", func() bool { return !peers[0].Peers.Alive(peers[2].Peers.Self) })
	r := peers[0].Replicas.Get(api.MainGroup)
	if err := peers[0].Restorer.Gather(peertest.Context(t), r, time.Second); !errors.Is(err, api.ErrUnavailable) || !strings.Contains(err.Error(), "p1 does not answer") {
		t.Errorf("with p1 running: %v", err)
	}
	peers[1].Stop()
	peertest.WaitUntil(t, "p1 is missed", func() bool { return !peers[0].Peers.Alive(peers[1].Peers.Self) })
	if err := peers[0].Restorer.Gather(peertest.Context(t), r, time.Second, time.Minute/2); err != nil {
		t.Errorf("with p1 stopped: %v", err)
	}
}

func TestASupersededReplicasBackupSurvivesAPowerCut(t *testing.T) {
	t.Parallel()
	p, disk := peertest.Start(t, 1, nil)[0], durabletest.New(t)
	const id = 7
	config, writes := commit.Found(commit.Addr{Peer: string(p.Peers.Self), Replica: id}, commit.FirstEpoch, 1)
	writes = append(writes, commit.Seed(commit.FirstEpoch, objects.UserPrefix+"k", objects.NewCell([]byte("only here"))))
	if err := p.Store.Write(replica.StoreOps(id, writes)...); err != nil {
		t.Fatal(err)
	}
	archiver := &backup.Archiver{Store: p.Store, NetworkID: p.Network.NetworkID}
	peertest.Check(t, archiver.Write(peertest.Context(t), id, &pb.Superseded{Group: "g", Config: config}, filepath.Join(disk.Root, "superseded", "g.kith")))
	file := peertest.Must(os.Open(filepath.Join(disk.Cut(durabletest.LoseAll), "superseded", "g.kith")))(t)
	defer file.Close()
	if err := backup.Verify(file); err != nil {
		t.Error(err)
	}
}

func TestSavingAnIncarnationAgainSparesItsFirstFile(t *testing.T) {
	t.Parallel()
	p := peertest.Start(t, 1, nil)[0]
	const id = 7
	config, writes := commit.Found(commit.Addr{Peer: string(p.Peers.Self), Replica: id}, commit.FirstEpoch, 1)
	writes = append(writes, commit.Seed(commit.FirstEpoch, objects.UserPrefix+"k", objects.NewCell([]byte("only here"))))
	peertest.Check(t, p.Store.Write(replica.StoreOps(id, writes)...))
	archiver := &backup.Archiver{Store: p.Store, NetworkID: p.Network.NetworkID}
	old := &pb.Superseded{Group: "g", Config: config}
	for range 2 {
		peertest.Check(t, archiver.Write(peertest.Context(t), id, old, archiver.FreePath(old)))
	}
	if files, _ := filepath.Glob(filepath.Join(p.Store.Dir(), "..", "superseded", "*.kith")); len(files) != 2 {
		t.Errorf("two saves left %v", files)
	}
}
