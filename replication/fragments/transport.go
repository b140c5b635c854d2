package fragments

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/consensus/quorum"
	"example.com/kith/internal/run"
	pb "example.com/kith/replication/fragments/fragmentpb"
)

// transport sends requests to the holders of fragments, this peer among them.
type transport struct {
	self    string
	cluster Cluster
	// local answers the requests to this peer.
	local func(context.Context, *pb.Request) ([]byte, error)
	// carried is when a fragment last went to or came from another peer.
	carried atomic.Pointer[time.Time]
}

const (
	// callTimeout allows for all fragments under way on a slow link. A peer that
	// has stopped answering altogether is given up on much sooner.
	callTimeout = 5 * time.Minute
	healthEvery = 250 * time.Millisecond
	// suspectCallTimeout is how long a call to a peer that seems down is given.
	suspectCallTimeout = time.Second
)

// call sends a request to a peer, which may be this one.
func (t *transport) call(ctx context.Context, peer string, req *pb.Request) ([]byte, error) {
	if peer == t.self {
		return t.local(ctx, req)
	}
	if req.Upload.GetInternal() {
		req = &pb.Request{InternalUpload: req.Upload, Action: req.Action}
	}
	raw, err := proto.Marshal(req)
	if err != nil {
		return nil, err
	}
	if !req.GetSettle() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, callTimeout)
		defer cancel()
	}
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel()
	watcher.Go(func() {
		for pause := suspectCallTimeout; run.Sleep(ctx, pause); pause = healthEvery {
			if t.cluster.Health(peer) != Up {
				cancel()
			}
		}
	})
	reply, err := t.cluster.Call(ctx, peer, raw)
	if req.InternalUpload != nil && errors.Is(err, api.ErrInvalid) {
		err = api.Errorf(api.ErrUnavailable, "a replica is too old to hold the files of tasks; upgrade it")
	}
	if err == nil && len(req.GetStore())+len(reply) >= Size {
		t.carried.Store(new(time.Now()))
	}
	return reply, err
}

// whileCarrying bounds the transfer of one fragment. All fragments share the link, so
// it waits as long as any get through, and a window of them may arrive together.
func (t *transport) whileCarrying(ctx context.Context, idleTimeout time.Duration) (context.Context, context.CancelFunc) {
	return run.WithPatience(ctx, window*idleTimeout, func() time.Time { return *cmp.Or(t.carried.Load(), new(time.Time)) })
}

// callAll sends a request to members at once. replies is indexed by member.
func (t *transport) callAll(ctx context.Context, layout Layout, members quorum.Set, req *pb.Request) (replies [][]byte, answered quorum.Set, failure error) {
	replies, failures := make([][]byte, len(layout.Peers)), make([]error, len(layout.Peers))
	run.Each(members.Members(), func(_, member int) {
		replies[member], failures[member] = t.call(ctx, layout.Peers[member], req)
	})
	for _, member := range members.Members() {
		if failures[member] == nil {
			answered = answered.With(member)
		} else {
			failure = failures[member]
		}
	}
	return replies, answered, failure
}

// storeAt returns the members that synced the fragment, and why one did not.
func (t *transport) storeAt(ctx context.Context, layout Layout, members quorum.Set, upload *pb.Upload, data []byte) (stored quorum.Set, err error) {
	_, stored, err = t.callAll(ctx, layout, members, &pb.Request{Upload: upload, Action: &pb.Request_Store{Store: data}})
	return stored, err
}

// whoHas returns, for each fragment, the members that say that they have it.
func (t *transport) whoHas(ctx context.Context, layout Layout, members quorum.Set, upload *pb.Upload, survey *pb.Survey) (have []quorum.Set, answered quorum.Set) {
	replies, answered, _ := t.callAll(ctx, layout, members, &pb.Request{Upload: upload, Action: &pb.Request_Survey{Survey: survey}})
	have = make([]quorum.Set, len(survey.Hashes))
	for member, reply := range replies {
		for i := range min(len(reply), len(have)) {
			if reply[i] == 1 {
				have[i] = have[i].With(member)
			}
		}
	}
	return have, answered
}

// missingAt returns the fragments that none of the peers has, and those of the
// peers that answered every question.
func (t *transport) missingAt(ctx context.Context, peers []string, upload *pb.Upload, hashes [][]byte) (missing [][]byte, answered quorum.Set) {
	asked := Layout{Peers: peers[:min(len(peers), quorum.MaxMembers)]}
	answered = t.membersAt(asked, Up)
	for batch := range slices.Chunk(hashes, batchSize) {
		var have []quorum.Set
		have, answered = t.whoHas(ctx, asked, answered, upload, &pb.Survey{Hashes: batch})
		for i, hash := range batch {
			if have[i] == 0 {
				missing = append(missing, hash)
			}
		}
	}
	return missing, answered
}

// membersAt returns the members whose health is at least as good as worst.
func (t *transport) membersAt(l Layout, worst Health) (set quorum.Set) {
	for member, peer := range l.Peers {
		if peer == t.self || t.cluster.Health(peer) <= worst {
			set = set.With(member)
		}
	}
	return set
}

// settleAt has a peer settle a group, and retries for as long as the peer is up.
func (t *transport) settleAt(ctx context.Context, group, peer string) (err error) {
	for range run.Tries(ctx, retryAfter, retryAfter) {
		if peer != t.self && t.cluster.Health(peer) != Up {
			return nil
		}
		if _, err = t.call(ctx, peer, &pb.Request{Upload: &pb.Upload{Group: group}, Action: &pb.Request_Settle{Settle: true}}); err == nil {
			return nil
		}
	}
	return err
}
