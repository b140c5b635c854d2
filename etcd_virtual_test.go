package kith

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/platform"
	"example.com/kith/internal/simnet"
	"example.com/kith/replication/ordered"
	"example.com/kith/replication/ordered/orderedpb"
	"example.com/kith/server/etcd/keyspace"
)

const fullDisk, lowDisk, roomyDisk = 40 << 20, 100 << 20, 1 << 40

// virtualGroup is three peers in virtual time. keys is a client at the first, which is the sequencer.
type virtualGroup struct {
	links    *simnet.Network
	free     [3]atomic.Uint64
	services [3]*ordered.Service
	keys     keyspace.Client
}

func virtualAddress(peer int) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 0, byte(1 + peer)}) }

func startVirtualGroup(t *testing.T, members ...string) *virtualGroup {
	// No group can be founded in 2000, where virtual time begins.
	time.Sleep(time.Until(time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)))
	t.Cleanup(func() { time.Sleep(5 * time.Minute) }) // the libraries' last timers run out
	g := &virtualGroup{links: simnet.New(simnet.Link{})}
	var admin *client.Client
	for i := range g.free {
		cfg := testConfig(t)
		cfg.Name, cfg.Listen = fmt.Sprint("p", i), []string{fmt.Sprintf("/ip4/%s/tcp/4747", virtualAddress(i))}
		if i == 0 {
			got(Init(cfg.DataDir))(t)
		} else {
			cfg.Token = got(admin.Invite(t.Context(), client.Invitation{}))(t)
		}
		g.free[i].Store(roomyDisk)
		idle := func(int) (availability, performance float64, err error) { return 1, 1, nil }
		machine := platform.Platform{Wire: g.links.Boot(virtualAddress(i)), NoSocket: true, FreeBytes: g.free[i].Load, Meter: idle}
		node := got(Start(platform.With(t.Context(), machine), cfg))(t)
		t.Cleanup(func() { got(0, node.Close())(t) })
		g.services[i] = &ordered.Service{Client: node.replication.Client, Router: node.replication.Router}
		if i == 0 {
			admin = node.Client()
		}
	}
	time.Sleep(5 * time.Second)
	got(admin.CreateGroup(t.Context(), api.EtcdGroup, client.GroupSettings{Consistency: api.Ordered, Members: members}))(t)
	time.Sleep(5 * time.Second)
	g.keys = keyspace.Client{Runner: g.services[0], Group: api.EtcdGroup, Seen: func() int64 { return 0 }}
	return g
}

func TestEtcdLeasesOutlastDisksThatRefuseRenewals(t *testing.T) {
	const ttl = 4
	for _, c := range []struct {
		name          string
		during, after [3]uint64
		lastIsCutOff  bool
	}{
		{"all are full", [3]uint64{fullDisk, fullDisk, fullDisk}, [3]uint64{roomyDisk, roomyDisk, roomyDisk}, false},
		{"the others are full, and then low", [3]uint64{roomyDisk, fullDisk, fullDisk}, [3]uint64{roomyDisk, lowDisk, lowDisk}, false},
		{"one is full, and one cut off", [3]uint64{roomyDisk, fullDisk, roomyDisk}, [3]uint64{roomyDisk, roomyDisk, roomyDisk}, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := startVirtualGroup(t, "p0", "p1", "p2")
				spend := func(seconds time.Duration, free [3]uint64, cutOff bool) {
					for i := range free {
						g.free[i].Store(free[i])
					}
					g.links.SetLinks(func(from, to netip.Addr) simnet.Link {
						return simnet.Link{Blocked: cutOff && (from == virtualAddress(2) || to == virtualAddress(2))}
					})
					time.Sleep(seconds * time.Second)
				}
				id := got(g.keys.Grant(t.Context(), &pb.LeaseGrantRequest{TTL: ttl}))(t).ID
				exists := func() bool {
					return got(g.keys.TimeToLive(t.Context(), &pb.LeaseTimeToLiveRequest{ID: id}))(t).TTL >= 0
				}
				spend(ttl+5, c.during, c.lastIsCutOff)
				if spend(ttl-1, c.after, false); !exists() {
					t.Error("the lease has ended before its holder had its time to renew it")
				}
				if spend(3*ttl, c.after, false); exists() {
					t.Error("the lease does not end")
				}
			})
		})
	}
}

func TestEtcdWatchersCatchUpOverASlowLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const puts = 5
		g := startVirtualGroup(t, "p0")
		for range puts {
			got(g.keys.Txn(t.Context(), then(opPut("a", strings.Repeat("v", 1<<20)))))(t)
		}
		g.links.SetLinks(func(_, _ netip.Addr) simnet.Link { return simnet.Link{BytesPerSecond: 600_000} })
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		events := 0
		err := g.services[2].Watch(ctx, api.EtcdGroup, &orderedpb.ChangesRequest{After: 1}, func(page *orderedpb.Changes) error {
			if events += len(page.Events); page.Through > puts {
				cancel()
			}
			return nil
		})
		if events != puts {
			t.Errorf("%d events came, and then: %v", events, err)
		}
	})
}
