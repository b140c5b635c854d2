package backup_test

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/kith/consensus/commit"
	"example.com/kith/internal/store"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/backup"
	"example.com/kith/replication/fragments"
	"example.com/kith/replication/internal/peertest"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/replica"
	pb "example.com/kith/replication/replica/replicapb"
)

// alone is the cluster of a peer that knows no others.
type alone struct{ fragments.Cluster }

func (alone) Announce(string, bool)                    {}
func (alone) Holders(context.Context, string) []string { return nil }
func (alone) HasRoom() bool                            { return true }

func TestABrieflyFullDiskCostsASupersededReplicaNoLargeObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const id, self, roomy, low = 7, "self", 1 << 40, 100 << 20
		dir, log, free := t.TempDir(), slog.New(slog.DiscardHandler), atomic.Uint64{}
		free.Store(roomy)
		disk := peertest.Must(store.OpenWith(filepath.Join(dir, "store"), log, free.Load))(t)
		defer disk.Close()
		parts := peertest.Must(fragments.Open(filepath.Join(dir, fragments.Dir), self, alone{}, log))(t)
		key, value := objects.UserPrefix+"large", bytes.Repeat([]byte("x"), fragments.Size)
		upload := fragments.NewUpload("g", key)
		manifest := &objectpb.Manifest{Upload: upload.Id, Size: fragments.Size, Hashes: [][]byte{peertest.Must(parts.Import(upload, value))(t)}}
		config, writes := commit.Found(commit.Addr{Peer: self, Replica: id}, commit.FirstEpoch, 1)
		writes = append(writes, commit.Seed(commit.FirstEpoch, key, wire.Encode(&objectpb.Cell{Manifest: manifest})))
		peertest.Check(t, disk.Write(replica.StoreOps(id, writes)...))

		free.Store(low)
		peertest.WaitUntil(t, "the disk is short of space", func() bool { return disk.Space() != store.Roomy })
		time.AfterFunc(time.Second, func() { free.Store(roomy) })
		archiver := &backup.Archiver{Self: self, Store: disk, Fragments: parts, Logger: log, NetworkID: func() string { return "" }}
		old := &pb.Superseded{Group: "g", Config: config}
		path := archiver.FreePath(old)
		if !archiver.Save(peertest.Context(t), id, old) {
			t.Fatal("it was not saved")
		}
		if file, err := os.ReadFile(path); !bytes.Contains(file, value) {
			t.Errorf("the large object is given up: %v", err)
		}
	})
}
