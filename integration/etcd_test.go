package integration

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	_ "example.com/kith/server/etcd/keyspace" // it lets etcd's messages be linked beside pubsub's
)

func dialEtcd(p *node) *grpc.ClientConn {
	var conn *grpc.ClientConn
	eventually(p.t, func(context.Context) (err error) {
		logged := regexp.MustCompile(`serving the etcd API" address=(\S+)`).FindStringSubmatch(p.Log())
		if logged == nil {
			return errors.New("it has not logged the address of its etcd API")
		}
		conn, err = grpc.NewClient(logged[1], grpc.WithTransportCredentials(insecure.NewCredentials()))
		return err
	})
	p.t.Cleanup(func() { conn.Close() })
	return conn
}

func TestEtcdWritesApplyOnceAndWatchesGoOnWhenTheSequencerIsKilled(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	front := n.add()
	front.cli("init").ok()
	front.start("--etcd", "127.0.0.1:0")
	token := front.invite("--uses", "3")
	for range 3 {
		n.add().launch("--token", token, "--etcd", "127.0.0.1:0")
	}
	n.awaitReady()
	eventually(t, n.whole)
	front.cli("group", "create", "etcd", "--consistency", "ordered", "--members", "p2,p3,p4", "--timeout", patience.String()).ok()

	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	var writers sync.WaitGroup
	defer writers.Wait()
	defer cancel()
	conn := dialEtcd(front)
	kv := pb.NewKVClient(conn)
	watch, err := pb.NewWatchClient(conn).Watch(ctx)
	if err != nil {
		t.Fatal(err)
	}
	if err := watch.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: []byte("k"), StartRevision: 1}}}); err != nil {
		t.Fatal(err)
	}
	var acknowledged sync.Map // revisions by value
	var next atomic.Int64
	for range 8 {
		writers.Go(func() {
			for ctx.Err() == nil {
				value := fmt.Sprint(next.Add(1))
				if res, err := kv.Put(ctx, &pb.PutRequest{Key: []byte("k"), Value: []byte(value)}); err == nil {
					acknowledged.Store(value, res.Header.Revision)
				}
			}
		})
	}
	seen, revision := map[string]int64{}, int64(1)
	follow := func(until int64) {
		for revision < until {
			res, err := watch.Recv()
			if err != nil {
				t.Fatal(err)
			}
			for _, e := range res.Events {
				if revision++; e.Kv.ModRevision != revision || seen[string(e.Kv.Value)] != 0 {
					t.Fatalf("revision %d should be next, and a new value; got %v", revision, e.Kv)
				}
				seen[string(e.Kv.Value)] = revision
			}
		}
	}
	follow(100)
	replicas := n.except(front)
	sequencer := slices.IndexFunc(replicas, func(p *node) bool {
		status, err := pb.NewMaintenanceClient(dialEtcd(p)).Status(ctx, &pb.StatusRequest{})
		return err == nil && status.Leader == status.Header.MemberId
	})
	replicas[max(sequencer, 0)].Kill() // it may just be changing
	follow(next.Load() + 100)
	acknowledged.Range(func(value, at any) bool {
		if at := at.(int64); at <= revision && seen[value.(string)] != at {
			t.Errorf("%s was put at revision %d, and seen at %d", value, at, seen[value.(string)])
		}
		return true
	})

	n.running()[1].Kill()
	eventually(t, func(ctx context.Context) error {
		_, err := pb.NewClusterClient(conn).MemberList(metadata.AppendToOutgoingContext(ctx, rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataHasLeader), &pb.MemberListRequest{})
		if !errors.Is(err, rpctypes.ErrGRPCNoLeader) {
			return fmt.Errorf("without a quorum, a call that requires a leader gave %w", err)
		}
		return nil
	})
	front.must(func(ctx context.Context) error {
		_, err := kv.Range(ctx, &pb.RangeRequest{Key: []byte("k"), Serializable: true})
		return err
	})
	front.stop() // with a watch open, and writes that wait
}
