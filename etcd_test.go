package kith

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/server/etcd/etcdpb"
)

func TestEtcdAPI(t *testing.T) {
	t.Parallel()
	holder := startEtcdNode(t, testConfig(t))
	if _, err := holder.Range(holder.ctx, under("a")); status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), "peer group create etcd") {
		t.Errorf("without the group, a range gave %v", err)
	}
	holder.createGroup()
	holder.equal("the first revision", holder.put("first", ""), 2)
	cfg := testConfig(t)
	cfg.Name, cfg.Token = "other", got(holder.node.Client().Invite(holder.ctx, client.Invitation{}))(t)
	u := startEtcdNode(t, cfg) // it has no replica

	u.run("ranges", checkEtcdRanges)
	holder.run("serializable reads see the peer's own writes", func(u etcdUser) {
		for i := range 50 {
			u.put("own", fmt.Sprint(i))
			u.equal("the key", u.list(&pb.RangeRequest{Key: []byte("own"), Serializable: true}), fmt.Sprint("own=", i))
		}
	})
	u.run("long ranges", checkEtcdLongRanges)
	u.run("transactions", checkEtcdTransactions)
	u.run("limits", checkEtcdLimits)
	u.run("watches", checkEtcdWatches)
	holder.run("watches at a replica", checkEtcdWatches)
	u.run("leases", checkEtcdLeases)
	u.run("locks", checkEtcdLocks)
	u.run("elections", checkEtcdElections)
	u.run("cluster", func(u etcdUser) { checkEtcdCluster(u, holder) })
	u.run("gateway", checkEtcdGateway)
	u.run("Kith's own commands", func(u etcdUser) {
		peer, group := u.node.Client(), client.InGroup(api.EtcdGroup)
		revision := u.put("/shared", "from etcd")
		object := got(peer.Get(u.ctx, "/shared", group))(u)
		u.equal("the object", []any{string(object.Value), object.Version}, []any{"from etcd", revision})
		got(peer.Put(u.ctx, "/shared", []byte("kith"), group))(u)
		u.equal("the key", u.list(under("/shared")), "/shared=kith")
	})
	u.run("import", func(u etcdUser) { checkEtcdImport(u, holder) })
	u.run("scans of deleted keys", checkEtcdScansOfDeletedKeys)
}

func checkEtcdRanges(u etcdUser) {
	first := u.put("r/b", "1")
	u.put("r/c", "3")
	u.put("r/a", "2")
	last := u.put("r/b", "4")
	for want, change := range map[string]func(*pb.RangeRequest){
		"r/a=2 r/b=4 r/c=3 of 3":  func(*pb.RangeRequest) {},
		"r/a=2 r/b=4 of 3 (more)": func(r *pb.RangeRequest) { r.Limit = 2 },
		"r/b=1 of 1":              func(r *pb.RangeRequest) { r.Revision = first },
		" of 3":                   func(r *pb.RangeRequest) { r.CountOnly = true },
		"r/a= r/b= r/c= of 3":     func(r *pb.RangeRequest) { r.KeysOnly, r.Serializable = true, true },
		"r/c=3 of 3 (more)":       func(r *pb.RangeRequest) { r.SortOrder, r.Limit = pb.RangeRequest_DESCEND, 1 },
		"r/a=2 r/c=3 r/b=4 of 3":  func(r *pb.RangeRequest) { r.SortTarget = pb.RangeRequest_VALUE },
		"r/b=4 r/c=3 r/a=2 of 3":  func(r *pb.RangeRequest) { r.SortTarget = pb.RangeRequest_CREATE },
		"r/b=4 of 3":              func(r *pb.RangeRequest) { r.MinModRevision, r.Limit = last, 1 },
		" of 0":                   func(r *pb.RangeRequest) { r.RangeEnd = []byte("a") },
	} {
		req := under("r/")
		change(req)
		res := got(u.Range(u.ctx, req))(u)
		u.equal(req.String(), fmt.Sprint(pairs(res.Kvs...), " of ", res.Count, map[bool]string{true: " (more)"}[res.More]), want)
		u.equal("the header's revision", res.Header.Revision, last)
	}
	u.fails(rpctypes.ErrGRPCFutureRev)(u.Range(u.ctx, &pb.RangeRequest{Key: []byte("r/b"), Revision: last + 1}))
	got(u.Compact(u.ctx, &pb.CompactionRequest{Revision: last}))(u)
	u.fails(rpctypes.ErrGRPCCompacted)(u.Range(u.ctx, &pb.RangeRequest{Key: []byte("r/b"), Revision: first}))
	u.fails(rpctypes.ErrGRPCCompacted)(u.Compact(u.ctx, &pb.CompactionRequest{Revision: last}))
	u.equal("a deletion of nothing", got(u.DeleteRange(u.ctx, &pb.DeleteRangeRequest{Key: []byte("r/none")}))(u).Header.Revision, last)
}

func checkEtcdLongRanges(u etcdUser) {
	for i := range 6 {
		u.put(fmt.Sprint("long/", i), strings.Repeat(fmt.Sprint(i), 800<<10))
	}
	for limit, want := range map[int64]string{0: "6 6 false", 3: "3 6 true", 4: "4 6 true", 6: "6 6 false"} {
		req := under("long/")
		req.Limit = limit
		whole, merged, parts := got(u.Range(u.ctx, req))(u), &pb.RangeResponse{}, 0
		u.equal("keys, count and more", fmt.Sprint(len(whole.Kvs), whole.Count, whole.More), want)
		for stream := got(u.RangeStream(u.ctx, req))(u); ; parts++ {
			part, err := stream.Recv()
			if errors.Is(err, io.EOF) {
				break
			}
			proto.Merge(merged, got(part, err)(u).RangeResponse)
		}
		if !proto.Equal(whole, merged) || limit == 0 && parts < 2 {
			u.Errorf("with the limit %d, %d parts have %s, and the whole has %s", limit, parts, pairs(merged.Kvs...), pairs(whole.Kvs...))
		}
	}
	// A reply past the limit undoes its transaction.
	long := opRange(under("long/"))
	if _, err := u.Txn(u.ctx, then(opPut("long/x", ""), long, long, long, long)); status.Code(err) != codes.ResourceExhausted {
		u.Errorf("a reply of 19 MiB gave %v", err)
	}
	u.equal("what it put", u.list(under("long/x")), "")

	w, req := u.openWatch(), watchUnder("long/", 0)
	req.PrevKv, req.Fragment = true, true
	w.create(req)
	got(u.DeleteRange(u.ctx, &pb.DeleteRangeRequest{Key: req.Key, RangeEnd: req.RangeEnd}))(u)
	for _, want := range []string{"2 true", "2 true", "2 false"} {
		res := w.next()
		u.equal("a fragment", fmt.Sprint(len(res.Events), res.Fragment), want)
	}
}

func checkEtcdTransactions(u etcdUser) {
	before := u.put("t/a", "old")
	valueIs := func(key, value string) []*pb.Compare {
		return []*pb.Compare{{Key: []byte(key), Target: pb.Compare_VALUE, TargetUnion: &pb.Compare_Value{Value: []byte(value)}}}
	}
	// The nested comparison sees the old value, and the range the new ones.
	nested := &pb.TxnRequest{Compare: valueIs("t/a", "old"), Success: []*pb.RequestOp{opPut("t/b", "yes")}, Failure: []*pb.RequestOp{opPut("t/b", "no")}}
	res := got(u.Txn(u.ctx, then(opPut("t/a", "new"), opTxn(nested), opRange(under("t/")))))(u)
	u.equal("its range", pairs(res.Responses[2].GetResponseRange().Kvs...), "t/a=new t/b=yes")
	u.equal("its revision", res.Header.Revision, before+1)

	all := &pb.Compare{Key: []byte("t/"), RangeEnd: []byte("t0"), Target: pb.Compare_VERSION, Result: pb.Compare_GREATER, TargetUnion: &pb.Compare_Version{Version: 1}}
	for _, compare := range [][]*pb.Compare{valueIs("t/none", ""), {all}} {
		u.equal("a false comparison", got(u.Txn(u.ctx, &pb.TxnRequest{Compare: compare}))(u).Succeeded, false)
	}
	u.fails(rpctypes.ErrGRPCLeaseNotFound)(u.Txn(u.ctx, then(opPut("t/c", ""), &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte("t/d"), Lease: 7}}})))
	u.fails(rpctypes.ErrGRPCKeyNotFound)(u.Put(u.ctx, &pb.PutRequest{Key: []byte("t/c"), IgnoreValue: true}))
	u.equal("the previous value", pairs(got(u.Put(u.ctx, &pb.PutRequest{Key: []byte("t/a"), IgnoreValue: true, PrevKv: true}))(u).PrevKv), "t/a=new")
	u.equal("the deleted", pairs(got(u.Txn(u.ctx, then(opDelete("t/", "t0"))))(u).Responses[0].GetResponseDeleteRange().PrevKvs...), "t/a=new t/b=yes")
}

func checkEtcdLimits(u etcdUser) {
	many := slices.Repeat([]*pb.RequestOp{opRange(under("x"))}, 128)
	got(u.Txn(u.ctx, then(many...)))(u)
	u.fails(rpctypes.ErrGRPCTooManyOps)(u.Txn(u.ctx, then(opTxn(then(many...)))))
	u.fails(rpctypes.ErrGRPCDuplicateKey)(u.Txn(u.ctx, then(opPut("x", ""), opTxn(then(opPut("x", ""))))))
	u.fails(rpctypes.ErrGRPCDuplicateKey)(u.Txn(u.ctx, then(opPut("x", ""), opDelete("w", "y"))))
	u.fails(rpctypes.ErrGRPCKeyNotFound)(u.Txn(u.ctx, then(&pb.RequestOp{})))
	_, err := u.Txn(u.ctx, then(slices.Repeat([]*pb.RequestOp{{}}, 300_000)...))
	u.contains(status.Convert(err).Message(), "limit of 200,000 fields")
	u.fails(rpctypes.ErrGRPCEmptyKey)(u.Put(u.ctx, &pb.PutRequest{}))
	u.fails(rpctypes.ErrGRPCValueProvided)(u.Put(u.ctx, &pb.PutRequest{Key: []byte("x"), Value: []byte("x"), IgnoreValue: true}))
	u.fails(rpctypes.ErrGRPCRequestTooLarge)(u.Put(u.ctx, &pb.PutRequest{Key: []byte("x"), Value: make([]byte, 1536<<10)}))
	u.fails(rpctypes.ErrGRPCInvalidSortOption)(u.Range(u.ctx, &pb.RangeRequest{Key: []byte("x"), SortTarget: 9}))
	u.fails(rpctypes.ErrGRPCLeaseTTLTooLarge)(u.LeaseGrant(u.ctx, &pb.LeaseGrantRequest{TTL: 9e9 + 1}))
}

func checkEtcdWatches(u etcdUser) {
	start := u.put("w/a", "1")
	u.put("w/a", "2")
	w, past := u.openWatch(), watchUnder("w/", start)
	past.PrevKv = true
	u.equal("the first id", w.create(past).WatchId, 0)
	u.equal("the past", w.events(2), "PUT w/a=1, PUT w/a=2 was w/a=1")
	got(u.Txn(u.ctx, then(opDelete("w/a", ""), opPut("w/b", "3"))))(u)
	u.equal("a transaction's events in one response", w.events(1), "DELETE w/a= was w/a=2, PUT w/b=3")
	elsewhere := u.put("elsewhere", "")
	notice := w.progress()
	u.equal("the notice", []int64{notice.WatchId, notice.Header.Revision}, []int64{-1, elsewhere})
	u.equal("the cancellation", w.ask(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: &pb.WatchCancelRequest{}}}).Canceled, true)

	deletions := &pb.WatchCreateRequest{Key: []byte("w/b"), WatchId: 7, Filters: []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_NOPUT}}
	w.create(deletions)
	u.equal("the same id", w.create(deletions).CancelReason, "mvcc: duplicate watch ID provided on the WatchStream")
	u.put("w/b", "4")
	last := got(u.DeleteRange(u.ctx, &pb.DeleteRangeRequest{Key: []byte("w/b")}))(u).Header.Revision
	u.equal("what passes the filter", w.events(1), "DELETE w/b=")

	got(u.Compact(u.ctx, &pb.CompactionRequest{Revision: last}))(u)
	w.create(past)
	ended := w.next()
	u.equal("a compacted watcher", []any{ended.Canceled, ended.CompactRevision}, []any{true, last})

	id := w.create(&pb.WatchCreateRequest{Key: []byte("w/idle"), ProgressNotify: true}).WatchId
	notice = w.next()
	u.equal("an idle watcher's notice", []int64{notice.WatchId, notice.Header.Revision}, []int64{id, last})
}

func checkEtcdLeases(u etcdUser) {
	short, long := u.grant(0), u.grant(600)
	u.fails(rpctypes.ErrGRPCLeaseExist)(u.LeaseGrant(u.ctx, &pb.LeaseGrantRequest{ID: long, TTL: 5}))
	w := u.openWatch()
	w.create(watchUnder("l/", 0))
	got(u.Put(u.ctx, &pb.PutRequest{Key: []byte("l/long"), Lease: long}))(u)
	u.equal("the put", w.events(1), "PUT l/long=")
	if _, err := u.Put(u.ctx, &pb.PutRequest{Key: []byte("l/short"), Lease: short}); !errors.Is(err, rpctypes.ErrGRPCLeaseNotFound) { // or the machine has stalled
		u.equal("the expiry", w.events(2), "PUT l/short=, DELETE l/short=")
	}
	renewals := got(u.LeaseKeepAlive(u.ctx))(u)
	got(0, errors.Join(renewals.Send(&pb.LeaseKeepAliveRequest{ID: long}), renewals.Send(&pb.LeaseKeepAliveRequest{ID: short}), renewals.CloseSend()))(u)
	u.equal("the renewals", []int64{got(renewals.Recv())(u).TTL, got(renewals.Recv())(u).TTL}, []int64{600, 0})
	lease := got(u.LeaseTimeToLive(u.ctx, &pb.LeaseTimeToLiveRequest{ID: long, Keys: true}))(u)
	u.equal("the lease", fmt.Sprintf("%d %t %s", lease.GrantedTTL, lease.TTL > 400, lease.Keys), "600 true [l/long]")
	u.equal("the leases", got(u.LeaseLeases(u.ctx, &pb.LeaseLeasesRequest{}))(u).Leases, []*pb.LeaseStatus{{ID: long}})
	got(u.LeaseRevoke(u.ctx, &pb.LeaseRevokeRequest{ID: long}))(u)
	u.equal("the revocation", w.events(1), "DELETE l/long=")
	u.equal("what is left", got(u.LeaseTimeToLive(u.ctx, &pb.LeaseTimeToLiveRequest{ID: long}))(u).TTL, -1)
	u.fails(rpctypes.ErrGRPCLeaseNotFound)(u.LeaseRevoke(u.ctx, &pb.LeaseRevokeRequest{ID: long}))
}

func checkEtcdLocks(u etcdUser) {
	w := u.openWatch()
	w.create(watchUnder("door/", 0))
	lock := func(ctx context.Context, lease int64) <-chan error {
		got(u.LeaseGrant(u.ctx, &pb.LeaseGrantRequest{ID: lease, TTL: 600}))(u)
		done := make(chan error, 1)
		go func() {
			done <- u.conn.Invoke(ctx, "/v3lockpb.Lock/Lock", &etcdpb.LockRequest{Name: []byte("door"), Lease: lease}, &etcdpb.LockResponse{})
		}()
		u.equal("the place", w.events(1), fmt.Sprintf("PUT door/%x=", lease))
		return done
	}
	impatient, giveUp := context.WithCancel(u.ctx)
	defer giveUp()
	got(0, <-lock(u.ctx, 0xa))(u)
	lock(impatient, 0xb)
	expiring, last := lock(u.ctx, 0xc), lock(u.ctx, 0xd)
	giveUp()
	u.equal("one who hangs up", w.events(1), "DELETE door/b=")
	got(u.LeaseRevoke(u.ctx, &pb.LeaseRevokeRequest{ID: 0xc}))(u)
	u.equal("one whose lease ends", status.Convert(<-expiring).Message(), "mutex: session is expired")
	select {
	case err := <-last:
		u.Fatalf("a lock that is held was answered with %v", err)
	default:
	}
	got(0, u.conn.Invoke(u.ctx, "/v3lockpb.Lock/Unlock", &etcdpb.UnlockRequest{Key: []byte("door/a")}, &etcdpb.Done{}))(u)
	got(0, <-last)(u)
}

func checkEtcdElections(u etcdUser) {
	const service = "/v3electionpb.Election/"
	name := &etcdpb.LeaderRequest{Name: []byte("chair")}
	u.equal("no leader", status.Convert(u.conn.Invoke(u.ctx, service+"Leader", name, &etcdpb.LeaderResponse{})).Message(), "election: no leader")
	first, second := &etcdpb.CampaignResponse{}, &etcdpb.CampaignResponse{}
	got(0, u.conn.Invoke(u.ctx, service+"Campaign", &etcdpb.CampaignRequest{Name: name.Name, Lease: u.grant(600), Value: []byte("ada")}, first))(u)
	observer := got(u.conn.NewStream(u.ctx, &grpc.StreamDesc{ServerStreams: true}, service+"Observe"))(u)
	got(0, observer.SendMsg(name))(u)
	observed := func() string {
		res := &etcdpb.LeaderResponse{}
		return string(got(res, observer.RecvMsg(res))(u).Kv.Value)
	}
	u.equal("the leader", observed(), "ada")
	won := make(chan error, 1)
	go func() {
		won <- u.conn.Invoke(u.ctx, service+"Campaign", &etcdpb.CampaignRequest{Name: name.Name, Value: []byte("ben")}, second)
	}()
	proclaim := &etcdpb.ProclaimRequest{Leader: first.Leader, Value: []byte("ada again")}
	got(0, u.conn.Invoke(u.ctx, service+"Proclaim", proclaim, &etcdpb.Done{}))(u)
	u.equal("the proclamation", observed(), "ada again")
	got(0, u.conn.Invoke(u.ctx, service+"Resign", &etcdpb.ResignRequest{Leader: first.Leader}, &etcdpb.Done{}))(u)
	u.equal("the successor", []any{observed(), <-won}, []any{"ben", nil})
	u.equal("a late proclamation", status.Convert(u.conn.Invoke(u.ctx, service+"Proclaim", proclaim, &etcdpb.Done{})).Message(), "election: not leader")
}

func checkEtcdCluster(u, holder etcdUser) {
	maintenance := pb.NewMaintenanceClient(u.conn)
	here, there := got(maintenance.Status(u.ctx, &pb.StatusRequest{}))(u), got(pb.NewMaintenanceClient(holder.conn).Status(u.ctx, &pb.StatusRequest{}))(u)
	u.equal("the cluster and its leader", []uint64{here.Header.ClusterId, here.Leader}, []uint64{there.Header.ClusterId, there.Header.MemberId})
	u.equal("the alarms", got(maintenance.Alarm(u.ctx, &pb.AlarmRequest{}))(u).Alarms, "[]")
	for authority, want := range map[string]string{"forwarded.test:12379": "forwarded.test:12379", "127.0.0.1": u.node.etcd.Addr()} {
		members := got(pb.NewClusterClient(u.dial(grpc.WithAuthority(authority)).conn).MemberList(u.ctx, &pb.MemberListRequest{}))(u).Members
		u.equal("the members", fmt.Sprint(len(members), members[0].ClientURLs), "1 [http://"+want+"]")
	}
	_, err := got(maintenance.Snapshot(u.ctx, &pb.SnapshotRequest{}))(u).Recv()
	u.equal("a snapshot", err, status.Error(codes.Unimplemented, "Kith has no Snapshot: use `peer backup` and `peer restore`"))
}

func checkEtcdScansOfDeletedKeys(u etcdUser) {
	for batch := range 10 {
		var puts []*pb.RequestOp
		for i := range 128 {
			puts = append(puts, opPut(fmt.Sprint("gone/", batch, "/", i), ""))
		}
		got(u.Txn(u.ctx, then(puts...)))(u)
	}
	all := &pb.DeleteRangeRequest{Key: []byte("gone/"), RangeEnd: []byte("gone0")}
	got(u.DeleteRange(u.ctx, all))(u)
	// Comparisons of a large value use up all but a little of the limit, and take no time.
	u.put("large", strings.Repeat("x", 1_000_000))
	differs := &pb.Compare{Key: []byte("large"), Target: pb.Compare_VALUE, Result: pb.Compare_NOT_EQUAL}
	nested := &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: &pb.TxnRequest{Compare: slices.Repeat([]*pb.Compare{differs}, 62)}}}
	deletion := &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: all}}
	for count, want := range map[int]codes.Code{1: codes.OK, 32: codes.ResourceExhausted} {
		_, err := u.Txn(u.ctx, then(append(slices.Repeat([]*pb.RequestOp{nested}, 8), slices.Repeat([]*pb.RequestOp{deletion}, count)...)...))
		u.equal(fmt.Sprint(count, " deletions of 1,280 deleted keys"), status.Code(err), want)
	}
}

// checkEtcdImport has the etcd API stand in for etcd.
func checkEtcdImport(u, admin etcdUser) {
	lease := u.grant(600)
	got(u.Put(u.ctx, &pb.PutRequest{Key: []byte("leased"), Value: []byte("v"), Lease: lease}))(u)
	for batch := range 6 {
		var puts []*pb.RequestOp
		for i := range 100 {
			puts = append(puts, opPut(fmt.Sprint("many/", batch, "/", i), "v"))
		}
		got(u.Txn(u.ctx, then(puts...)))(u)
	}
	everything := &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}}
	original := got(u.Range(u.ctx, everything))(u)

	cfg := testConfig(u.T)
	cfg.EtcdGroup = "copy"
	target, from := startEtcdNode(u.T, cfg), client.EtcdSource{Endpoint: "http://" + admin.node.etcd.Addr()}
	done := got(target.node.Client().ImportEtcd(u.ctx, "copy", from))(u)
	u.equal("the summary", []any{done.Keys, done.SourceRevision}, []any{original.Count, original.Header.Revision})
	copied := got(target.Range(u.ctx, everything))(u)
	if pairs(copied.Kvs...) != pairs(original.Kvs...) || copied.Kvs[0].ModRevision <= original.Header.Revision {
		u.Errorf("the copy has %d keys of %d, the first at revision %d", copied.Count, original.Count, copied.Kvs[0].ModRevision)
	}
	u.equal("the lease's keys", fmt.Sprintf("%s", got(target.LeaseTimeToLive(u.ctx, &pb.LeaseTimeToLiveRequest{ID: lease, Keys: true}))(u).Keys), "[leased]")
	w := target.openWatch()
	w.create(watchUnder("many/", original.Header.Revision+1))
	u.equal("a watcher that resumes", w.next().CompactRevision, done.Revision)
	for group, want := range map[string]error{"copy": api.ErrCondition, api.MainGroup: api.ErrInvalid} {
		if _, err := target.node.Client().ImportEtcd(u.ctx, group, from); !errors.Is(err, want) {
			u.Errorf("an import into %s gave %v, want %v", group, err, want)
		}
	}
}
