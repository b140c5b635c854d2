package locks

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/replication"
	pb "example.com/kith/replication/locks/lockpb"
	"example.com/kith/replication/objects"
)

// Show says who holds a lock, and who waits for it.
func (s *Service) Show(ctx context.Context, k Key) (*kithv1.LockState, error) {
	r, err := s.store.update(ctx, k, func(*record) {})
	if err != nil {
		return nil, err
	}
	return s.describe(k, r.queue), nil
}

// List returns up to 1,000 of a group's locks that are held or waited for.
func (s *Service) List(ctx context.Context, group string) (locks []*kithv1.LockState, more bool, err error) {
	page, next, err := s.store.scan(ctx, replication.Key{Group: group, Space: objects.LineSpace}, "", 0)
	for _, object := range page {
		queue := &pb.Queue{}
		if err := proto.Unmarshal(object.Value, queue); err != nil {
			return nil, false, err
		}
		locks = append(locks, s.describe(Key{group, queue.Name}, queue))
	}
	return locks, next != "", err
}

func (s *Service) describe(k Key, queue *pb.Queue) *kithv1.LockState {
	state := &kithv1.LockState{Name: k.name, Group: k.group}
	for i, entry := range queue.Entries {
		claim := &kithv1.LockClaim{Caller: entry.Caller, Mode: string(api.LockLease), Since: timestamp(entry.SinceMillis), Ttl: durationpb.New(ttlOf(entry))}
		at := peer.ID(entry.Peer)
		if entry.Token {
			claim.Mode = string(api.LockToken)
		}
		if i > 0 || queue.Beat == 0 {
			state.Waiters = append(state.Waiters, claim)
		} else {
			state.Holder, state.Renewed = claim, timestamp(queue.BeatMillis)
			state.Lapsed = !looksLive(queue, s.store.clock.Now())
			if entry.Token && len(queue.BeatBy) > 0 {
				at = peer.ID(queue.BeatBy)
			}
		}
		claim.Peer = &kithv1.PeerRef{Id: at.String(), Name: s.nameOf(at)}
	}
	return state
}

func timestamp(millis int64) *timestamppb.Timestamp {
	if millis == 0 {
		return nil
	}
	return timestamppb.New(time.UnixMilli(millis))
}
