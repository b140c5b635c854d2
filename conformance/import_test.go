package conformance

import (
	"errors"
	"fmt"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"example.com/kith/conformance/cluster"
)

func TestImport(t *testing.T) {
	if cluster.SubjectIsEtcd() {
		t.Skip("only Kith imports")
	}
	t.Parallel()
	ctx, etcd, subject := limited(t), startReference(t), startSubject(t)
	const lease = 7
	check(t, etcd.send(ctx, 0, &pb.LeaseGrantRequest{ID: lease, TTL: longTTL}).err)
	for i := range 20 {
		check(t, etcd.send(ctx, 0, &pb.TxnRequest{Success: putsOf(fmt.Sprintf("\xff%d/", i%12), 100, int64(i%2*lease))}).err)
	}
	_, err := subject.Peer(ctx, "etcd", "import", etcd.endpoint(0))
	check(t, err)

	kith := subject.client(members - 1)
	want, err := etcd.client(0).Get(ctx, "", clientv3.WithPrefix())
	check(t, err)
	got, err := kith.Get(ctx, "", clientv3.WithPrefix())
	check(t, err)
	if len(got.Kvs) != len(want.Kvs) {
		t.Fatalf("%d of %d keys have come", len(got.Kvs), len(want.Kvs))
	}
	for i, kv := range got.Kvs {
		if was := want.Kvs[i]; string(kv.Key) != string(was.Key) || string(kv.Value) != string(was.Value) || kv.Lease != was.Lease || kv.ModRevision < was.ModRevision {
			t.Fatalf("etcd has %v, and Kith %v", was, kv)
		}
	}
	if res := <-kith.Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(want.Header.Revision+1)); !errors.Is(res.Err(), rpctypes.ErrCompacted) {
		t.Errorf("a watch that resumes from etcd's revision is not told to read afresh: %v", res.Err())
	}
	_, err = kith.Revoke(ctx, lease)
	check(t, err)
	left, err := kith.Get(ctx, "", clientv3.WithPrefix(), clientv3.WithCountOnly())
	check(t, err)
	if left.Count != want.Count/2 || left.Header.Revision <= want.Header.Revision {
		t.Errorf("without the lease there are %d of %d keys, at revision %d after etcd's %d", left.Count, want.Count, left.Header.Revision, want.Header.Revision)
	}
}
