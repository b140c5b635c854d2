package conformance

import (
	"context"
	"fmt"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"example.com/kith/conformance/cluster"
)

const (
	// members makes three replicas, and one peer with none.
	members = 4
	// patience bounds each wait. It is long, because the machine may be busy.
	patience = 2 * time.Minute
)

// system is a running cluster, with a client of each member.
type system struct {
	*cluster.Cluster
	clients []*clientv3.Client
}

func startSubject(t *testing.T) *system { return startSystem(t, cluster.StartSubject, members) }

// startReference starts the etcd whose answers are right by definition.
func startReference(t *testing.T) *system { return startSystem(t, cluster.StartEtcd, 1) }

func startSystem(t *testing.T, start func(context.Context, cluster.Config) (*cluster.Cluster, error), size int) *system {
	t.Helper()
	started, err := start(t.Context(), cluster.Config{Dir: t.TempDir(), Members: size})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if started.Stop(); t.Failed() && size > 1 {
			t.Log(started.Logs())
		}
	})
	s := &system{Cluster: started}
	for member := range size {
		client, err := started.Dial(member)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = client.Close() })
		s.clients = append(s.clients, client)
	}
	return s
}

// Members are counted round, so that one number serves for both systems.
func (s *system) client(member int) *clientv3.Client { return s.clients[member%len(s.clients)] }
func (s *system) endpoint(member int) string         { return s.Endpoints[member%len(s.Endpoints)] }
func (s *system) conn(member int) *grpc.ClientConn   { return s.client(member).ActiveConnection() }

// catchUp returns the current revision, once the member has applied it. etcd too
// answers serializable reads, and starts watches, at whatever a member has.
func (s *system) catchUp(ctx context.Context, member int) (int64, error) {
	res, err := pb.NewKVClient(s.conn(member)).Range(ctx, &pb.RangeRequest{Key: []byte("any")})
	if err != nil {
		return 0, fmt.Errorf("reading the revision: %w", err)
	}
	return res.Header.GetRevision(), nil
}

func limited(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
