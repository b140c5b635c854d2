package replication

import (
	"os"
	"path/filepath"
	"testing"

	"example.com/kith/consensus/commit"
	"example.com/kith/internal/durable/durabletest"
	"example.com/kith/replication/objects"
	pb "example.com/kith/replication/replica/replicapb"
)

func TestASupersededReplicasBackupSurvivesAPowerCut(t *testing.T) {
	t.Parallel()
	p, disk := startPeers(t, 1, noOperations)[0], durabletest.New(t)
	const id = 7
	config, writes := commit.Found(commit.Addr{Peer: string(p.self), Replica: id}, commit.FirstEpoch, 1)
	writes = append(writes, commit.Seed(commit.FirstEpoch, objects.UserPrefix+"k", objects.NewCell([]byte("only here"))))
	if err := p.Store.Write(storeOps(id, writes)...); err != nil {
		t.Fatal(err)
	}
	old := &remains{s: p.Service, id: id, Superseded: &pb.Superseded{Group: "g", Config: config}}
	orFatal(old.save(patiently(t), filepath.Join(disk.Root, "superseded", "g.kith"), &packer{}))(t)
	file := orFatal(os.Open(filepath.Join(disk.Cut(durabletest.LoseAll), "superseded", "g.kith")))(t)
	defer file.Close()
	if err := orFatal(newBackupReader(file))(t).each(func(*pb.BackupItem) error { return nil }); err != nil {
		t.Error(err)
	}
}
