package kith

import (
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/platform"
	"example.com/kith/internal/run"
	"example.com/kith/internal/store"
	"example.com/kith/replication/replica"
)

func TestEtcdNoSpace(t *testing.T) {
	t.Parallel()
	var free atomic.Uint64
	free.Store(1 << 30)
	holder := startEtcdNodeOn(t, platform.Platform{FreeBytes: free.Load}, testConfig(t))
	holder.createGroup()
	cfg := testConfig(t)
	cfg.Name, cfg.Token = "other", got(holder.node.Client().Invite(holder.ctx, client.Invitation{}))(t)
	other := startEtcdNode(t, cfg) // it has no replica
	leave := func(mib uint64, level store.Space) {
		free.Store(mib << 20)
		holder.await("the peer measures its disk", func() bool { return holder.node.store.Space() == level })
	}
	both := func(name string, test func(etcdUser)) {
		holder.run(name+", at the replica", test)
		other.run(name+", elsewhere", test)
	}
	refusesPuts := func(u etcdUser) {
		u.equal("the alarms, before any write has failed", u.alarms(), "[NOSPACE]")
		u.fails(rpctypes.ErrGRPCNoSpace)(u.Put(u.ctx, &pb.PutRequest{Key: []byte("kept"), Value: []byte("refused")}))
		u.fails(rpctypes.ErrGRPCNoSpace)(u.LeaseGrant(u.ctx, &pb.LeaseGrantRequest{TTL: 600}))
		u.health("/health", 503, `{"health":"false","reason":"ALARM NOSPACE"}`)
		u.health("/health?exclude=NOSPACE", 200, `"true"`)
		u.health("/readyz", 200, "ok")
		u.equal("the key", u.list(under("kept")), "kept=v")
	}
	works := func(u etcdUser) {
		u.equal("the alarms", u.alarms(), "[]")
		u.health("/health", 200, `{"health":"true","reason":""}`)
		u.put("kept", "v")
	}
	both("room", works)
	holder.put("spare", "v")

	leave(100, store.Low)
	both("low", refusesPuts)
	other.equal("the keys deleted", got(other.DeleteRange(other.ctx, &pb.DeleteRangeRequest{Key: []byte("spare")}))(t).Deleted, 1)

	leave(40, store.Full)
	both("full", func(u etcdUser) {
		refusesPuts(u)
		u.fails(rpctypes.ErrGRPCNoSpace)(u.DeleteRange(u.ctx, &pb.DeleteRangeRequest{Key: []byte("kept")}))
	})

	leave(1024, store.Roomy)
	both("room again", works)
}

// Whichever replica is asked first, in one of the rounds it has room.
func TestEtcdNoSpaceAtAnotherReplica(t *testing.T) {
	t.Parallel()
	var free [2]atomic.Uint64
	free[0].Store(140 << 20) // so near the limit, a peer measures often
	free[1].Store(140 << 20)
	first := startEtcdNodeOn(t, platform.Platform{FreeBytes: free[0].Load}, testConfig(t))
	join := func(name string, machine platform.Platform) etcdUser {
		cfg := testConfig(t)
		cfg.Name, cfg.Token = name, got(first.node.Client().Invite(first.ctx, client.Invitation{}))(t)
		return startEtcdNodeOn(t, machine, cfg)
	}
	holders := []etcdUser{first, join("second", platform.Platform{FreeBytes: free[1].Load})}
	other := join("other", platform.Platform{})
	ids := []peer.ID{first.node.replication.Peers.Self, holders[1].node.replication.Peers.Self}
	first.await("it knows the second peer", func() bool { return len(first.node.replication.Peers.OnlyAlive(ids)) == len(ids) })
	got(first.node.Client().CreateGroup(first.ctx, api.EtcdGroup, client.GroupSettings{Consistency: api.Ordered, Members: []string{"test", "second"}}))(t)
	other.await("it knows both replicas", func() bool {
		other.put("kept", "v")
		router := other.node.replication.Router
		route := router.Routes.Get(api.EtcdGroup)
		return len(replica.Members(route.Config)) == len(ids) && router.Liveness.CanWrite(route, "")
	})
	for i, holder := range holders {
		leave := func(mib uint64, level store.Space) {
			free[i].Store(mib << 20)
			holder.await("the peer measures its disk", func() bool { return holder.node.store.Space() == level })
		}
		leave(100, store.Low)
		other.health("/health", 503, "ALARM NOSPACE")
		leave(140, store.Roomy)
		other.equal("the alarms with room", other.alarms(), "[]")
		leave(100, store.Low)
		other.equal("the alarms", other.alarms(), "[NOSPACE]")
		leave(140, store.Roomy)
		other.health("/health", 200, `"true"`)
	}
}

func (u etcdUser) await(what string, condition func() bool) {
	u.Helper()
	for !condition() {
		if !run.Sleep(u.ctx, 10*time.Millisecond) {
			u.Fatalf("timed out before %s", what)
		}
	}
}

func (u etcdUser) alarms() (types []pb.AlarmType) {
	u.Helper()
	for _, alarm := range got(pb.NewMaintenanceClient(u.conn).Alarm(u.ctx, &pb.AlarmRequest{}))(u).Alarms {
		types = append(types, alarm.Alarm)
	}
	return types
}

func (u etcdUser) health(path string, code int, want string) {
	u.Helper()
	c := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	u.answers(u.request(c, http.MethodGet, "http://"+u.node.etcd.Addr()+path, nil), code, want)
}
