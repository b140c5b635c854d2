package tasks

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/access"
	"example.com/kith/internal/run"
	"example.com/kith/replication"
	pb "example.com/kith/tasks/taskpb"
)

const (
	// An id has 80 bits. In a batch, a hyphen and a suffix follow it.
	idLength, maxIDLength = 16, 64
	// maxOpen bounds the tasks that one scheduler has open.
	maxOpen = 5 * api.MaxBatchTasks
)

// shortHash returns idLength characters.
func shortHash(text string) string {
	hash := sha256.Sum256([]byte(text))
	return strings.ToLower(base32.StdEncoding.EncodeToString(hash[:]))[:idLength]
}

func checkID(id string) error {
	if id == "" {
		return api.Errorf(api.ErrInvalid, "the task's id is empty")
	}
	if len(id) < idLength || len(id) > maxIDLength {
		return errNoTask(strings.ToValidUTF8(id[:min(len(id), maxIDLength)], ""))
	}
	return nil
}

// Submit stores a task or a batch that has been checked, and makes this peer its scheduler.
func (s *Service) Submit(ctx context.Context, req *kithv1.SubmitTasksRequest) (*kithv1.SubmitTasksResponse, error) {
	spec, id := req.Spec, shortHash(cmp.Or(req.RequestId, rand.Text()))
	fingerprint := fingerprintOf(req)
	if req.RequestId != "" {
		if res, err := s.earlier(ctx, id, fingerprint); res != nil || err != nil {
			return res, err
		}
	}
	template := &pb.Record{Fingerprint: fingerprint, Owner: access.CallerOf(ctx).Owner(), Submitter: s.peers.submitter(ctx)}
	if commandOf(spec) == "" {
		var err error
		if template.Plugins, err = s.operations.pin(ctx, spec); err != nil {
			return nil, err
		}
	}
	workers, err := s.peers.matching(ctx, poolKey{commandOf(spec), spec.Where, callerOf(template.Submitter), needsUpgradedPeer(spec) || len(req.EachInputs) > 0})
	if err != nil {
		return nil, err
	}
	if req.All && len(workers) == 0 {
		return nil, api.Errorf(api.ErrNotFound, "every peer that could run the task is draining; see `peer drain --undo`")
	}
	records := expand(id, req, template, workers)
	if err := s.checkRoom(template.Owner, len(records)); err != nil {
		return nil, err
	}
	if err := s.files.hold(ctx, records); err != nil {
		return nil, err
	}
	size := perCommit(records)
	if req.All {
		size = 1 // a repeat may find other peers
	}
	if err := s.createAll(ctx, slices.Collect(slices.Chunk(records, size)), workers); err != nil {
		return nil, err
	}
	res := &kithv1.SubmitTasksResponse{Id: id}
	for _, r := range records {
		res.TaskIds = append(res.TaskIds, r.Task.Id)
	}
	return res, nil
}

// fingerprintOf leaves out whether the result is wanted, which a repeat may decide anew.
func fingerprintOf(req *kithv1.SubmitTasksRequest) []byte {
	if req.Spec.WantsResult {
		req = proto.CloneOf(req)
		req.Spec.WantsResult = false
	}
	sum := sha256.Sum256(encode(req))
	return sum[:16]
}

// checkRoom refuses more open tasks than this peer, or their owner, may have.
func (s *Service) checkRoom(owner string, tasks int) error {
	err := s.scheduler.checkRoomFor(owner, tasks)
	if err == nil && !s.scheduler.hasRoom(tasks) {
		return api.Errorf(api.ErrUnavailable, "this peer would have more than the limit of %d tasks open; wait, or use another peer", maxOpen)
	}
	return err
}

// createAll starts no task before all are stored: running ones would slow the storing.
func (s *Service) createAll(ctx context.Context, parts [][]record, workers []peer.ID) error {
	fresh := make([][]record, len(parts))
	// The first goes alone, and so decides between two uses of one request id.
	var err error
	if fresh[0], err = s.create(ctx, parts[0]); err == nil {
		var commits errgroup.Group
		commits.SetLimit(parallelism / 4)
		for i := 1; i < len(parts); i++ {
			commits.Go(func() (err error) {
				fresh[i], err = s.create(ctx, parts[i])
				return err
			})
		}
		if err = commits.Wait(); err != nil {
			err = api.Errorf(api.ErrUnknown, "a part of the batch %s is stored and will run, but perhaps not all: %v", parts[0][0].Task.Id[:idLength], err)
		}
	}
	if errors.Is(err, api.ErrUnknown) {
		run.Wake(s.scheduler.resync)
	}
	for _, r := range slices.Concat(fresh...) {
		s.scheduler.add(r, workers)
	}
	return err
}

func (k *scheduler) hasRoom(tasks int) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.jobs)+tasks <= maxOpen
}

func errReused() error {
	return api.Errorf(api.ErrInvalid, "the request id was used for a different task; choose a new id")
}

// earlier returns the tasks of a submission that is stored in full, even if no peer
// could run it now.
func (s *Service) earlier(ctx context.Context, id string, fingerprint []byte) (*kithv1.SubmitTasksResponse, error) {
	res, size := &kithv1.SubmitTasksResponse{Id: id}, 1
	for from := recordPrefix + id; from != ""; {
		records, next, err := s.store.page(ctx, id, from)
		if err != nil {
			return nil, err
		}
		for _, r := range records {
			if !bytes.Equal(r.Fingerprint, fingerprint) {
				return nil, errReused()
			}
			res.TaskIds, size = append(res.TaskIds, r.Task.Id), int(r.BatchSize)
		}
		from = next
	}
	if len(res.TaskIds) < size {
		return nil, nil
	}
	return res, nil
}

// expand returns the records of a submission.
func expand(id string, req *kithv1.SubmitTasksRequest, template *pb.Record, workers []peer.ID) (records []record) {
	now := timestamppb.Now()
	add := func(suffix string) record {
		task := &kithv1.Task{Id: id + suffix, Spec: proto.CloneOf(req.Spec), State: kithv1.TaskState_TASK_STATE_WAITING, Submitted: now}
		records = append(records, record{&pb.Record{Task: task, Fingerprint: template.Fingerprint, Plugins: template.Plugins, Owner: template.Owner, Submitter: template.Submitter}})
		return records[len(records)-1]
	}
	switch {
	case req.All:
		for _, worker := range workers {
			add("-" + shortHash(string(worker))[:8]).OnlyOn = []byte(worker)
		}
	case len(req.Each) > 0:
		for i, arg := range req.Each { // all as wide as the last, so that they sort
			spec := add(fmt.Sprintf("-%0*d", len(fmt.Sprint(len(req.Each))), i+1)).Task.Spec
			spec.Args = append(spec.Args, arg)
			if i < len(req.EachInputs) {
				spec.Inputs = append(spec.Inputs, req.EachInputs[i].GetInputs()...)
			}
		}
	default:
		add("")
	}
	for _, r := range records {
		r.BatchSize = uint32(len(records))
	}
	return records
}

// create stores the records that no earlier try has, and returns them. One does not stand for
// the others: each expires by itself, and a repeat may divide a batch differently.
func (s *Service) create(ctx context.Context, records []record) (fresh []record, err error) {
	var keys []replication.Key
	for _, r := range records {
		keys = append(keys, key(recordPrefix+r.Task.Id))
	}
	outcome, err := s.store.groups.Transact(ctx, replication.Update{Run: func(tx *replication.Tx) ([]byte, error) {
		tx.Prefetch(keys...)
		isNew := make([]byte, len(records))
		for i, r := range records {
			object, err := tx.Get(keys[i])
			if err != nil {
				return nil, err
			}
			if object.Version == 0 {
				putRecord(tx, r)
				tx.Put(key(openPrefix+r.Task.Id), []byte(s.peers.self), 0)
				isNew[i] = 1
			} else if stored, _ := decodeRecord(object.Name, object.Value); !bytes.Equal(stored.Fingerprint, r.Fingerprint) {
				return nil, errReused()
			}
		}
		return isNew, nil
	}})
	for i, r := range records {
		if i < len(outcome.Result) && outcome.Result[i] == 1 {
			fresh = append(fresh, r)
		}
	}
	return fresh, err
}
