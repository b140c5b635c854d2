package routing

import (
	"context"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	pb "example.com/kith/replication/replica/replicapb"
)

// Peek reads the copy of the nearest replica, which may be stale. It returns
// nil if that one does not answer soon, or if the group seems to have no quorum: a read
// that then fails leaves no doubt, where the write after it might.
func (rt *Router) Peek(ctx context.Context, group string, keys ...string) []*objectpb.Entry {
	if !rt.Liveness.CanWrite(rt.Routes.Get(group), "") {
		return nil
	}
	if r := rt.Replicas.Get(group); r != nil {
		result, _ := r.ReadLocal(objects.ReadCommand(keys...))
		return entriesOf(result, keys)
	}
	nearest := rt.nearestFirst(group, "")[0]
	ctx, cancel := context.WithTimeout(ctx, MinHedgeDelay+2*rt.distance(nearest))
	defer cancel()
	return rt.Caller.Peek(ctx, nearest, group, keys...)
}

// Peek reads one replica's copy of some objects, without a quorum or locks.
// It returns nil if the replica fails, or an object is marked.
func (c *Caller) Peek(ctx context.Context, at peer.ID, group string, keys ...string) []*objectpb.Entry {
	res, _ := c.Call(ctx, at, group, &pb.Request{Body: &pb.Request_Peek{Peek: objects.ReadCommand(keys...)}})
	return entriesOf(res.GetResult(), keys)
}

func entriesOf(result *objectpb.Result, keys []string) []*objectpb.Entry {
	if len(result.GetEntries()) != len(keys) {
		return nil
	}
	return result.GetEntries()
}
