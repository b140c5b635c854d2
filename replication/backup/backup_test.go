package backup_test

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/run"
	"example.com/kith/replication/backup"
	"example.com/kith/replication/fragments"
	"example.com/kith/replication/internal/peertest"
	"example.com/kith/replication/objects"
	pb "example.com/kith/replication/replica/replicapb"
)

// slowSearch is a cluster in which the search for fragments lasts until done is closed.
type slowSearch struct {
	alone
	done <-chan struct{}
}

func (s slowSearch) Holders(context.Context, string) []string {
	<-s.done
	return nil
}

// A backup has seconds to begin, and checking one large object can take longer.
func TestABackupBeginsBeforeItsFirstLargeObjectIsChecked(t *testing.T) {
	p := peertest.WithGroups(t)
	uploader := &fragments.Uploader{Peers: p.Peers, Client: p.Client, Liveness: p.Fetcher.Liveness, Fragments: p.Restorer.Fragments}
	txn := peertest.Must(objects.PutTxn(&kithv1.PutRequest{Group: api.MainGroup, Name: "large"}))(t)
	peertest.Must(uploader.Put(peertest.Context(t), txn, strings.NewReader("a fragment"), time.Minute))(t)

	workers, _ := run.NewGroup()
	defer workers.Close()
	search, endSearch := context.WithTimeout(t.Context(), backup.Idle/3)
	defer endSearch()
	parts := peertest.Must(fragments.Open(t.TempDir(), string(p.Peers.Self), slowSearch{done: search.Done()}, p.Logger))(t)
	exporter := &backup.Exporter{Peers: p.Peers, Store: p.Store, Client: p.Client, Fragments: parts, Workers: workers, Logger: p.Logger, NetworkID: p.Network.NetworkID}
	r := p.Replicas.Get(api.MainGroup)
	chunk := peertest.Must(exporter.NextChunk(peertest.Context(t), r, &pb.Backup{}))(t)
	if search.Err() != nil {
		t.Fatal("the first chunk waited for the large object")
	}
	endSearch()
	last := peertest.Must(exporter.NextChunk(peertest.Context(t), r, &pb.Backup{Session: chunk.Session}))(t)
	peertest.Check(t, backup.Verify(bytes.NewReader(slices.Concat(chunk.Data, last.Data))))
	if !last.Last || !slices.Equal(last.Lost, []string{"large"}) {
		t.Errorf("the backup ends with %v", last)
	}
}
