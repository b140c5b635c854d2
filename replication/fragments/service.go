// Package fragments stores large values in pieces. In a group of more than three,
// each is on only some of the members.
//
// A fragment never changes and is named by its hash, so any one copy can be
// trusted. It is synced on a write quorum of its own, which therefore meets every
// read quorum: whenever the group can read a manifest, it can read the value. In
// the terms of multi-dimensional voting, each fragment is a dimension in which its
// holders have one vote each, a read needs one and a write needs all.
//
// Whoever holds a fragment looks after it: it copies it to where it belongs when
// a holder is lost or the members change, and drops it when no manifest names it.
package fragments

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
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

// State says whether an upload is needed.
type State int

// The values of State. Unnamed is final, short of a restore.
const (
	Pending State = iota // under way
	Named                // an object's manifest names its fragments
	Unnamed
)

// Service holds one peer's fragments, and moves values to and from the others.
type Service struct {
	self    string
	cluster Cluster
	log     *slog.Logger
	disk    disk
	// passes admits one pass of upkeep at a time, and transfers bounds the
	// fragments that this peer's own reads and writes hold in memory.
	passes, transfers *semaphore.Weighted

	mu      sync.Mutex
	uploads map[string]*held // by id
	// bases holds, for each group, the latest base under which anyone has meant
	// to drop a copy in favour of this peer's, or the other way round.
	bases map[string]uint32
}

// held is an upload of which this peer may hold fragments.
type held struct {
	upload *pb.Upload
	used   time.Time // when it was last stored to, asked about, or found named
	pins   int
	// unnamed says that no manifest named it when the group was last asked.
	unnamed bool
	// settled describes the situation in which its fragments were last found to be
	// in place, and when.
	settled   string
	settledAt time.Time
}

const maxTransfers = 32

// Open returns the service for the fragments in dir. Run looks after them.
func Open(dir, self string, cluster Cluster, log *slog.Logger) (*Service, error) {
	s := &Service{
		self: self, cluster: cluster, log: log, disk: disk(dir),
		passes: semaphore.NewWeighted(1), transfers: semaphore.NewWeighted(maxTransfers),
		uploads: map[string]*held{}, bases: map[string]uint32{},
	}
	uploads, err := s.disk.open(log)
	if err != nil {
		return nil, fmt.Errorf("opening the fragments in %s: %w", dir, err)
	}
	for _, upload := range uploads {
		s.uploads[string(upload.Id)] = &held{upload: upload, used: time.Now()}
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
	return s.handle(ctx, req)
}

func (s *Service) handle(ctx context.Context, req *pb.Request) ([]byte, error) {
	switch {
	case req.GetSettle():
		return nil, s.Settle(ctx, req.GetUpload().GetGroup())
	case req.GetKeep() && len(req.GetUpload().GetId()) == 0:
		for _, upload := range s.byGroup()[req.GetUpload().GetGroup()] {
			s.touch(upload)
		}
		return nil, nil
	case len(req.GetUpload().GetId()) != IDBytes:
		return nil, api.Errorf(api.ErrInvalid, "the request names no upload")
	}
	s.touch(req.Upload)
	switch action := req.Action.(type) {
	case *pb.Request_Store:
		return nil, s.store(req.Upload, action.Store)
	case *pb.Request_Fetch:
		return s.load(req.Upload, action.Fetch)
	case *pb.Request_Survey:
		return s.survey(req.Upload, action.Survey)
	case *pb.Request_Keep:
		return nil, nil
	}
	return nil, api.Errorf(api.ErrInvalid, "the peer does not know this request; upgrade it")
}

func (s *Service) touch(upload *pb.Upload) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := s.uploads[string(upload.Id)]; h != nil {
		h.used = time.Now()
	}
}

// Pin keeps an upload's fragments here, named or not, until release is called.
func (s *Service) Pin(upload *pb.Upload) (release func(), err error) {
	if len(upload.GetId()) != IDBytes {
		return nil, api.Errorf(api.ErrInvalid, "the upload's id is malformed")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.uploads[string(upload.Id)]
	if h == nil {
		if err := s.disk.create(upload); err != nil {
			return nil, err
		}
		h = &held{upload: upload}
		s.uploads[string(upload.Id)] = h
		s.cluster.Announce(upload.Group, true)
	}
	h.pins++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		h.pins, h.used, h.settled = h.pins-1, time.Now(), ""
	}, nil
}

// Import syncs a fragment on this peer alone, and returns its hash. Once a
// manifest names it, upkeep takes it to where it belongs.
func (s *Service) Import(upload *pb.Upload, data []byte) (hash []byte, err error) {
	return hashOf(data), s.store(upload, data)
}

func (s *Service) store(upload *pb.Upload, data []byte) error {
	if !s.cluster.HasRoom() {
		return api.Errorf(api.ErrUnavailable, "its disk is nearly full")
	}
	release, err := s.Pin(upload)
	if err != nil {
		return err
	}
	defer release()
	return s.disk.put(upload.Id, data)
}

func (s *Service) load(upload *pb.Upload, hash []byte) ([]byte, error) {
	data, damaged, err := s.disk.get(upload.Id, hash)
	if damaged {
		s.log.Warn("removed a damaged fragment; another holder will replace it", "group", upload.Group, "object", upload.Name)
	}
	return data, err
}

func (s *Service) survey(upload *pb.Upload, survey *pb.Survey) ([]byte, error) {
	if len(survey.GetHashes()) > batchSize {
		return nil, api.Errorf(api.ErrInvalid, "the survey asks about too many fragments")
	}
	if survey.GetDropAt() != 0 && !s.atBase(upload.Group, survey.DropAt, func() {}) {
		return nil, api.Errorf(api.ErrUnavailable, "the group's members have changed")
	}
	has := make([]byte, len(survey.GetHashes()))
	for i, hash := range survey.GetHashes() {
		found := s.disk.has(upload.Id, hash)
		if found && survey.DropAt != 0 { // this copy is about to be relied on
			_, err := s.load(upload, hash)
			found = err == nil
		}
		if found {
			has[i] = 1
		}
	}
	return has, nil
}

// atBase calls do unless a later base is known. It keeps peers with different
// ideas of the members from each dropping a copy because the other has one: a peer
// that has vouched for its copy under one base drops it only under a later one,
// and then only once that base's holders have vouched in turn.
func (s *Service) atBase(group string, base uint32, do func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bases[group] > base {
		return false
	}
	s.bases[group] = base
	do()
	return true
}

const (
	// callTimeout allows for a window of fragments on a slow link. A peer that
	// has stopped answering altogether is given up on much sooner.
	callTimeout = 2 * time.Minute
	healthEvery = 250 * time.Millisecond
	// doubtfulCall is how long a call to a peer that seems down is given.
	doubtfulCall = time.Second
)

// call sends a request to a peer, which may be this one.
func (s *Service) call(ctx context.Context, peer string, req *pb.Request) ([]byte, error) {
	if peer == s.self {
		return s.handle(ctx, req)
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
		for pause := doubtfulCall; run.Sleep(ctx, pause); pause = healthEvery {
			if s.cluster.Health(peer) != Up {
				cancel()
			}
		}
	})
	return s.cluster.Call(ctx, peer, raw)
}
