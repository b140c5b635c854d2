package routing

import (
	"context"

	"example.com/kith/replication/objects/objectpb"
	pb "example.com/kith/replication/replica/replicapb"
)

// Peek runs a read on the copy of the nearest replica, which may be stale. It returns
// nil if that one does not answer soon, or if the group seems to have no quorum: a read
// that then fails leaves no doubt, where the write after it might.
func (rt *Router) Peek(ctx context.Context, group string, read *objectpb.Command) *objectpb.Result {
	if !rt.Liveness.CanWrite(rt.Routes.Get(group), "") {
		return nil
	}
	if r := rt.Replicas.Get(group); r != nil {
		result, _ := r.ReadLocal(read)
		return result
	}
	nearest := rt.nearestFirst(group, "")[0]
	ctx, cancel := context.WithTimeout(ctx, MinHedgeDelay+2*rt.distance(nearest))
	defer cancel()
	res, _ := rt.Caller.Call(ctx, nearest, group, &pb.Request{Body: &pb.Request_Peek{Peek: read}})
	return res.GetResult()
}
