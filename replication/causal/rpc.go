package causal

import (
	"cmp"
	"context"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/wire"
	"example.com/kith/monitor"
	pb "example.com/kith/replication/causal/causalpb"
)

// call gives up when the monitor finds the peer dead.
func (s *Service) call(ctx context.Context, to peer.ID, req *pb.Request) (*pb.Page, error) {
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	defer s.cfg.Monitor.OnDeparture(to, cancel)()
	raw, err := s.rpc.Call(ctx, to, wire.Encode(req))
	page := &pb.Page{}
	return page, cmp.Or(err, proto.Unmarshal(raw, page))
}

func (s *Service) handle(ctx context.Context, from peer.ID, raw []byte) ([]byte, error) {
	req := &pb.Request{}
	if proto.Unmarshal(raw, req) != nil || api.CheckName("group", req.Group.GetName()) != nil ||
		req.Group.Name == api.MainGroup || !api.Consistency(req.Group.Consistency).Weak() {
		return nil, api.Errorf(api.ErrInvalid, "malformed request about a causal group")
	}
	if req.Pull == nil {
		return nil, s.onRecheck(ctx, req.Group)
	}
	h, err := s.adopt(ctx, req.Group, from)
	if err != nil {
		return nil, err
	}
	page, err := h.onPull(from, req.Pull)
	return wire.Encode(page), err
}

// onRecheck follows the creation, change or deletion of a group.
func (s *Service) onRecheck(ctx context.Context, group *pb.Group) error {
	if s.held(group.Name) == nil && s.strict.KnownTraits(group.Name).Consistency == "" {
		return nil
	}
	checking, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if s.strict.Deleted(checking, group.Name, group.Founded) {
		if h := s.held(group.Name); h != nil && h.group.Founded <= group.Founded {
			s.drop(h)
		}
		return nil
	}
	_, err := s.Open(ctx, group.Name)
	return err
}

// tell has some peers look at a group again, and waits for the live ones.
func (s *Service) tell(ctx context.Context, group *pb.Group, peers []peer.ID) {
	var calls sync.WaitGroup
	for _, id := range peers {
		if s.stateOf(id) == monitor.Alive {
			calls.Go(func() { _, _ = s.call(ctx, id, &pb.Request{Group: group}) }) // or they find out by themselves
		}
	}
	calls.Wait()
}
