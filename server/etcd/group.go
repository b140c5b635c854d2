package etcd

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/quorum"
	"example.com/kith/internal/run"
	"example.com/kith/replication"
	"example.com/kith/replication/ordered"
	"example.com/kith/replication/ordered/orderedpb"
	"example.com/kith/replication/replica"
	"example.com/kith/replication/replica/replicapb"
	"example.com/kith/replication/routing"
	"example.com/kith/server/etcd/keyspace"
	"example.com/kith/server/etcd/watch"
)

// term stands for Raft's, which some clients expect to be above 0 and never to fall.
const term = 1

// group is an ordered group, as the one member of a cluster of etcd.
type group struct {
	keys                keyspace.Client
	hub                 *watch.Hub
	router              *routing.Router
	clusterID, memberID uint64
}

func orderedService(groups *replication.Service) *ordered.Service {
	return &ordered.Service{Client: groups.Client, Router: groups.Router}
}

func newGroup(cfg Config) *group {
	service := orderedService(cfg.Groups)
	g := &group{router: cfg.Groups.Router, clusterID: idOf(cfg.Network + "/" + cfg.Group), memberID: idOf(string(cfg.Groups.Peers.Self))}
	g.keys = keyspace.Client{Runner: spaceChecker{service, g}, Group: cfg.Group}
	g.hub = watch.NewHub(history{service, g.keys}, cfg.ProgressEvery)
	g.keys.Seen = g.hub.Seen
	return g
}

func idOf(name string) uint64 {
	hash := sha256.Sum256([]byte(name))
	return binary.BigEndian.Uint64(hash[:])
}

// sign completes a header that has its revision.
func (g *group) sign(h *pb.ResponseHeader) *pb.ResponseHeader {
	h.ClusterId, h.MemberId, h.RaftTerm = g.clusterID, g.memberID, term
	return h
}

// header is for a response that needs no replica.
func (g *group) header() *pb.ResponseHeader {
	return g.sign(&pb.ResponseHeader{Revision: g.hub.Seen()})
}

type headed interface{ GetHeader() *pb.ResponseHeader }

// answer completes a response of the keyspace.
func answer[Res headed](g *group, res Res, err error) (Res, error) {
	if err == nil {
		g.hub.Saw(g.sign(res.GetHeader()).Revision)
	}
	return res, err
}

// hasQuorum goes by what this peer has heard, and takes the best view of a group that it
// does not know. Replicas with full disks count, since they still serve reads.
func (g *group) hasQuorum() bool {
	route := g.router.Routes.Get(g.keys.Group)
	if route.Config == nil || g.router.Liveness.CanWrite(route, "") || len(g.fullDisks(route)) > 0 {
		return true
	}
	g.router.Locator.Search(route.Group) // its members may have changed
	return false
}

func (g *group) fullDisks(route routing.Route) []peer.ID {
	return slices.DeleteFunc(replica.Members(route.Config), func(id peer.ID) bool {
		return g.router.Liveness.Hindrance(route.Group, id) != replicapb.Hindrance_HINDRANCE_DISK_FULL
	})
}

// outOfSpace reports whether full disks keep the group from writing.
func (g *group) outOfSpace() bool {
	route := g.router.Routes.Get(g.keys.Group)
	return len(g.fullDisks(route)) > 0 && !g.router.Liveness.CanWrite(route, "")
}

// askAboutSpace is for a peer without a replica, which hears of disks only in answers. It
// returns once a write quorum has said that it votes, or all have answered or run out of time.
func (g *group) askAboutSpace(ctx context.Context) {
	route := g.router.Routes.Get(g.keys.Group)
	members := replica.Members(route.Config)
	if slices.Contains(members, g.router.Peers.Self) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var mu sync.Mutex
	var voting quorum.Set
	run.Each(members, func(seat int, id peer.ID) {
		if !g.router.Peers.Alive(id) {
			return
		}
		_, err := g.router.Caller.Call(ctx, id, route.Group, &replicapb.Request{Body: &replicapb.Request_Locate{Locate: &replicapb.Locate{}}})
		if err != nil || !g.router.Liveness.Up(route, id) {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		if voting = voting.With(seat); commit.Quorums(route.Config.Current).IsWrite(voting) {
			cancel()
		}
	})
}

// explainWatch returns the status with which a stream of watchers ends.
func (g *group) explainWatch(ctx context.Context, err error) error {
	if errors.Is(err, watch.ErrCutOff) {
		return rpctypes.ErrGRPCNoLeader
	}
	return g.keys.Explain(ctx, err)
}

// history is the source of a group's watchers.
type history struct {
	service *ordered.Service
	keys    keyspace.Client
}

func (h history) Revision(ctx context.Context) (int64, error) {
	res, err := h.keys.Status(ctx, false)
	return res.GetHeader().GetRevision(), err
}

func (h history) Watch(ctx context.Context, req *orderedpb.ChangesRequest, send func(*orderedpb.Changes) error) error {
	return h.service.Watch(ctx, h.keys.Group, req, send)
}

// spaceChecker tells a write that was refused for want of space from one that timed out.
type spaceChecker struct {
	keyspace.Runner
	group *group
}

func (r spaceChecker) Run(ctx context.Context, group, program string, mode ordered.Mode, request []byte) ([]byte, error) {
	reply, err := r.Runner.Run(ctx, group, program, mode, request)
	writes := mode == ordered.Write || mode == ordered.Free // a disk can be too full even for deletions
	if writes && api.Code(err) == api.Code(api.ErrUnavailable) && r.group.outOfSpace() {
		return nil, rpctypes.ErrGRPCNoSpace
	}
	return reply, err
}
