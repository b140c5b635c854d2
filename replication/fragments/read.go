package fragments

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"example.com/kith/api"
	"example.com/kith/consensus/quorum"
	"example.com/kith/internal/run"
	pb "example.com/kith/replication/fragments/fragmentpb"
)

// keepEvery is how often a reader tells the holders that it is still there.
const keepEvery = collectAfter / 4

// Read calls emit with the fragments of a manifest in order, each checked against
// its hash. They stay readable until it returns, even if the object is replaced
// meanwhile. It gives up on a fragment that nobody has offered for idleTimeout.
func (s *Service) Read(ctx context.Context, upload *pb.Upload, hashes [][]byte, idleTimeout time.Duration, emit func([]byte) error) error {
	asking, stop := context.WithTimeout(ctx, idleTimeout)
	layout, err := s.transport.cluster.Layout(asking, upload.Group)
	stop()
	if err != nil {
		return err
	}
	return s.ReadFrom(ctx, layout, upload, hashes, idleTimeout, emit)
}

// ReadFrom is Read from the given members, which need not be the group's any more.
func (s *Service) ReadFrom(ctx context.Context, layout Layout, upload *pb.Upload, hashes [][]byte, idleTimeout time.Duration, emit func([]byte) error) error {
	r := &reader{transport: s.transport, transfers: s.transfers, upload: upload, layout: layout, idleTimeout: idleTimeout}
	ctx, cancel := context.WithCancel(ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer cancel()
	workers.Go(func() { r.keepAlive(ctx) })

	type fetched struct {
		data []byte
		err  error
	}
	var ahead []chan fetched
	for len(hashes)+len(ahead) > 0 {
		for ; len(hashes) > 0 && len(ahead) < window; hashes = hashes[1:] {
			hash, result := hashes[0], make(chan fetched, 1)
			ahead = append(ahead, result)
			workers.Go(func() {
				data, err := r.fetch(ctx, hash)
				result <- fetched{data, err}
			})
		}
		next := <-ahead[0]
		ahead = ahead[1:]
		if next.err != nil {
			return next.err
		}
		if err := emit(next.data); err != nil {
			return err
		}
	}
	return nil
}

// Preserve keeps all of a group's fragments from being collected until ctx ends.
func (s *Service) Preserve(ctx context.Context, group string, members []string) {
	r := &reader{transport: s.transport, transfers: s.transfers, upload: &pb.Upload{Group: group}, layout: Layout{Peers: members}}
	r.findOthers(ctx)
	r.keepAlive(ctx)
}

// reader is one Read.
type reader struct {
	*transport
	transfers   *semaphore.Weighted
	upload      *pb.Upload
	layout      Layout
	idleTimeout time.Duration

	mu sync.Mutex
	// others hold fragments of the group without being members in layout: they
	// have yet to hand them over, or have joined since.
	others []string
}

func (r *reader) otherHolders() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.others)
}

func (r *reader) findOthers(ctx context.Context) {
	found := r.cluster.Holders(ctx, r.upload.Group)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, peer := range found {
		if !slices.Contains(r.layout.Peers, peer) && !slices.Contains(r.others, peer) {
			r.others = append(r.others, peer)
		}
	}
}

func (r *reader) keepAlive(ctx context.Context) {
	keep := &pb.Request{Upload: r.upload, Action: &pb.Request_Keep{Keep: true}}
	for run.Sleep(ctx, keepEvery) {
		round, cancel := context.WithTimeout(ctx, keepEvery)
		run.Each(slices.Concat(r.layout.Peers, r.otherHolders()), func(_ int, peer string) {
			_, _ = r.call(round, peer, keep) // fetch reports what matters
		})
		cancel()
	}
}

// sources returns the peers to ask: this one, then those that are up, among
// them first the fragment's owners.
func (r *reader) sources(hash []byte) []string {
	owners := r.layout.owners(hash)
	var near, far []string
	for _, member := range r.layout.ranked(hash) {
		if owners.Has(member) {
			near = append(near, r.layout.Peers[member])
		} else {
			far = append(far, r.layout.Peers[member])
		}
	}
	peers := slices.DeleteFunc(slices.Concat(near, far, r.otherHolders()), func(peer string) bool { return peer == r.self })
	health := map[string]Health{}
	for _, peer := range peers {
		health[peer] = r.cluster.Health(peer)
	}
	slices.SortStableFunc(peers, func(a, b string) int { return cmp.Compare(health[a], health[b]) })
	return slices.Insert(peers, 0, r.self)
}

func (r *reader) fetch(ctx context.Context, hash []byte) ([]byte, error) {
	if r.transfers.Acquire(ctx, 1) != nil {
		return nil, context.Cause(ctx)
	}
	defer r.transfers.Release(1)
	ctx, cancel := r.whileCarrying(ctx, r.idleTimeout)
	defer cancel()
	for began, pause := time.Now(), time.Duration(0); time.Since(began)+pause < r.idleTimeout && run.Sleep(ctx, pause); pause = retryAfter {
		if data := r.fetchFromAny(ctx, hash); data != nil {
			return data, nil
		}
		r.findOthers(ctx)
	}
	return nil, errNoPart(r.upload)
}

// fetchFromAny also gives the fragment back to its owners that lack it.
func (r *reader) fetchFromAny(ctx context.Context, hash []byte) []byte {
	var lacking quorum.Set
	for _, peer := range r.sources(hash) {
		data, err := r.call(ctx, peer, &pb.Request{Upload: r.upload, Action: &pb.Request_Fetch{Fetch: hash}})
		if err == nil && len(data) > 0 && (peer == r.self || bytes.Equal(hashOf(data), hash)) {
			_, _ = r.storeAt(ctx, r.layout, lacking&r.layout.owners(hash), r.upload, data) // a repair tries again
			return data
		}
		if errors.Is(err, api.ErrNotFound) {
			lacking = lacking.With(slices.Index(r.layout.Peers, peer))
		}
	}
	return nil
}
