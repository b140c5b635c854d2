// Package fragments stores large values in pieces. In a group of more than three,
// each is on only some of the members.
//
// A fragment never changes and is named by its hash, so any one copy can be
// trusted. It is synced on a write quorum of its own, which therefore meets every
// read quorum: whenever the group can read a manifest, it can read the value. In
// the terms of multi-dimensional voting, each fragment is a dimension in which its
// holders have one vote each, a read needs one and a write needs all.
//
// Whoever holds a fragment repairs it: it copies it to where it belongs when
// a holder is lost or the members change, and drops it when no manifest names it.
package fragments

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	pb "example.com/kith/replication/fragments/fragmentpb"
)

const (
	// Size is the size of every fragment but a value's last.
	Size = 1 << 20
	// MaxMessage bounds a request and a reply.
	MaxMessage = Size + 8<<10
	// IDBytes is the length of an upload's id.
	IDBytes = 16
)

// Health is what a peer seems to be.
type Health int

// The values of Health.
const (
	Up   Health = iota
	Down        // not answering, but it may be back in a moment
	Lost        // down for so long that others should stand in
)

// Cluster is what a Service needs of the network and the groups.
type Cluster interface {
	// Call has another peer Handle a request.
	Call(ctx context.Context, peer string, request []byte) ([]byte, error)
	Health(peer string) Health
	// Layout returns a group's members as a quorum confirms them. It fails with
	// api.ErrNotFound only if the group certainly does not exist.
	Layout(ctx context.Context, group string) (Layout, error)
	// States returns the present states of uploads to one group.
	States(ctx context.Context, group string, uploads []*pb.Upload) ([]State, error)
	// Announce says whether this peer holds fragments of a group, and Holders
	// finds those that do.
	Announce(group string, holds bool)
	Holders(ctx context.Context, group string) []string
	// HasRoom reports whether this peer's disk can take more.
	HasRoom() bool
}

// State is the state of an upload.
type State int

// The values of State. Unnamed is final, short of a restore.
const (
	Pending State = iota // under way
	Named                // an object's manifest names its fragments
	Unnamed
)

// Service holds one peer's fragments, and moves values to and from the others.
type Service struct {
	inventory *inventory
	transport *transport
	repairer  *repairer
	// transfers bounds the fragments that this peer's own reads and writes hold in memory.
	transfers *semaphore.Weighted
}

const maxTransfers = 32

// Open returns the service for the fragments in dir. Run repairs them.
func Open(dir, self string, cluster Cluster, log *slog.Logger) (*Service, error) {
	inv := &inventory{
		files: disk(dir), announce: cluster.Announce, hasRoom: cluster.HasRoom, log: log,
		uploads: map[string]*localUpload{}, bases: map[string]uint32{},
	}
	s := &Service{inventory: inv, transfers: semaphore.NewWeighted(maxTransfers)}
	s.transport = &transport{self: self, cluster: cluster, local: s.handle}
	s.repairer = &repairer{transport: s.transport, inventory: inv, log: log, passes: semaphore.NewWeighted(1)}
	uploads, err := inv.files.open(log)
	if err != nil {
		return nil, fmt.Errorf("opening the fragments in %s: %w", dir, err)
	}
	for _, upload := range uploads {
		inv.uploads[string(upload.Id)] = &localUpload{upload: upload, used: time.Now()}
		cluster.Announce(upload.Group, true)
	}
	return s, nil
}

// Handle answers another peer's request.
func (s *Service) Handle(ctx context.Context, raw []byte) ([]byte, error) {
	req := &pb.Request{}
	if err := proto.Unmarshal(raw, req); err != nil {
		return nil, api.Errorf(api.ErrInvalid, "the request for fragments is malformed: %w", err)
	}
	if req.InternalUpload != nil {
		req.Upload = req.InternalUpload
	}
	return s.handle(ctx, req)
}

func (s *Service) handle(ctx context.Context, req *pb.Request) ([]byte, error) {
	switch {
	case req.GetSettle():
		return nil, s.Settle(ctx, req.GetUpload().GetGroup())
	case req.GetKeep() && len(req.GetUpload().GetId()) == 0:
		for _, upload := range s.inventory.byGroup()[req.GetUpload().GetGroup()] {
			s.inventory.touch(upload)
		}
		return nil, nil
	case len(req.GetUpload().GetId()) != IDBytes:
		return nil, api.Errorf(api.ErrInvalid, "the request names no upload")
	}
	s.inventory.touch(req.Upload)
	switch action := req.Action.(type) {
	case *pb.Request_Store:
		return nil, s.inventory.store(req.Upload, action.Store)
	case *pb.Request_Fetch:
		return s.inventory.load(req.Upload, action.Fetch)
	case *pb.Request_Survey:
		return s.inventory.survey(req.Upload, action.Survey)
	case *pb.Request_Keep:
		return nil, nil
	}
	return nil, api.Errorf(api.ErrInvalid, "the peer does not know this request; upgrade it")
}

// Import syncs a fragment on this peer alone, and returns its hash. Once a
// manifest names it, a repair takes it to where it belongs.
func (s *Service) Import(upload *pb.Upload, data []byte) (hash []byte, err error) {
	return hashOf(data), s.inventory.store(upload, data)
}

// Pin keeps an upload's fragments here, named or not, until release is called.
func (s *Service) Pin(upload *pb.Upload) (release func(), err error) { return s.inventory.pin(upload) }

// Run repairs and collects this peer's fragments until ctx ends. A peer that
// holds none sends nothing.
func (s *Service) Run(ctx context.Context) { s.repairer.run(ctx) }

// Settle returns once every fragment of a group that this peer holds is on a
// write quorum of the current members. An empty group means all of them.
func (s *Service) Settle(ctx context.Context, group string) error {
	return s.repairer.settle(ctx, group)
}

// SettleAt has each of the peers that is up Settle a group.
func (s *Service) SettleAt(ctx context.Context, group string, peers []string) error {
	failures := make([]error, len(peers))
	run.Each(peers, func(i int, peer string) { failures[i] = s.transport.settleAt(ctx, group, peer) })
	return errors.Join(failures...)
}
