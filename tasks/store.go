package tasks

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/replication"
	pb "example.com/kith/tasks/taskpb"
)

// The objects of a task, each under its prefix and the task's id.
const (
	space            = "task"
	recordPrefix     = "t/" // a Record
	openPrefix       = "o/" // the submitting peer's ID, until the task ends
	checkpointPrefix = "c/" // the latest checkpoint, until the task ends
	outputPrefix     = "l/" // + /stream/page: output
	resultPrefix     = "r/" // the archive of what the run that counts has left in $PEER_OUTPUT
	barPrefix        = "x/" // for a batch, see barKey

	pageBytes = 1 << 20
	// retention is how long a task and its output are kept after its end: a day,
	// and the time that the group takes to be sure of that without wall clocks.
	retention = 25 * time.Hour
)

// The two streams of output.
const stdout, stderr = 0, 1

// store keeps tasks in the main group.
type store struct{ groups Groups }

func key(name string) replication.Key { return replication.Key{Space: space, Name: name} }

func pageKey(id string, stream int, page uint64) replication.Key {
	return key(fmt.Sprintf("%s%s/%d/%d", outputPrefix, id, stream, page))
}

func errNoTask(id string) error {
	return api.Errorf(api.ErrNotFound, "there is no task with the id %q; `peer task list` shows the ids, until 24 hours after each task's end", id)
}

func decodeRecord(id string, raw []byte) (record, error) {
	r := record{&pb.Record{}}
	if len(raw) == 0 {
		return r, errNoTask(id)
	}
	if proto.Unmarshal(raw, r.Record) != nil || r.GetTask().GetSpec() == nil {
		return r, fmt.Errorf("the record of the task %s is damaged", id)
	}
	if needsUpgradedPeer(r.Task.Spec) {
		r.Task.Spec.Name = strings.TrimSuffix(r.Task.Spec.Name, upgradeMark)
	}
	return r, nil
}

func (s store) read(ctx context.Context, id string) (record, error) {
	object, err := s.groups.Read(ctx, key(recordPrefix+id))
	if err != nil {
		return record{}, err
	}
	return decodeRecord(id, object.Value)
}

// update changes a record in a transaction, and returns it as it was before and after.
func (s store) update(ctx context.Context, id string, change func(record, *replication.Tx) error) (before, after record, err error) {
	outcome, err := s.groups.Transact(ctx, replication.Update{Run: func(tx *replication.Tx) ([]byte, error) {
		object, err := tx.Get(key(recordPrefix + id))
		if err != nil {
			return nil, err
		}
		r, err := decodeRecord(id, object.Value)
		if err != nil {
			return nil, err
		}
		result := &pb.Change{Before: proto.CloneOf(r.Record), After: r.Record}
		if err := change(r, tx); err != nil {
			return nil, err
		}
		if !proto.Equal(result.Before, result.After) {
			putRecord(tx, r)
		}
		return encode(result), nil
	}})
	result := &pb.Change{}
	if err == nil && (proto.Unmarshal(outcome.Result, result) != nil || result.After.GetTask().GetSpec() == nil) {
		err = fmt.Errorf("a replica returned a damaged record of the task %s", id)
	}
	return record{result.Before}, record{result.After}, err
}

// write commits changes that depend on no read.
func (s store) write(ctx context.Context, change func(*replication.Tx)) error {
	_, err := s.groups.Transact(ctx, replication.Update{Run: func(tx *replication.Tx) ([]byte, error) {
		change(tx)
		return nil, nil
	}})
	return err
}

func putRecord(tx *replication.Tx, r record) {
	if !r.ended() {
		tx.Put(key(recordPrefix+r.Task.Id), r.stored(), 0)
		return
	}
	tx.Put(key(recordPrefix+r.Task.Id), r.stored(), retention)
	tx.Delete(key(openPrefix + r.Task.Id))
	if r.Task.Checkpoints > 0 {
		tx.Delete(key(checkpointPrefix + r.Task.Id))
	}
}

// perCommit returns how many of some records fit one transaction, at three objects each.
func perCommit(records []record) int {
	largest := 1
	for _, r := range records {
		largest = max(largest, proto.Size(r.Record))
	}
	return max(1, min(api.MaxTxnObjects/3, api.MaxValueBytes/largest))
}

// putOutput stores a run's output, which outlasts the record a little.
func putOutput(tx *replication.Tx, r record, output [2][]byte) {
	r.StdoutBytes, r.StderrBytes = uint64(len(output[stdout])), uint64(len(output[stderr]))
	for stream, data := range output {
		for page, part := range slices.Collect(slices.Chunk(data, pageBytes)) {
			tx.Put(pageKey(r.Task.Id, stream, uint64(page)), part, retention+time.Minute)
		}
	}
}

// open returns the objects under openPrefix, named by id.
func (s store) open(ctx context.Context) (all []replication.Object, err error) {
	for from := openPrefix; from != ""; {
		var page []replication.Object
		if page, from, err = s.groups.Scan(ctx, key(openPrefix), from, 0); err != nil {
			return nil, err
		}
		for _, object := range page {
			object.Name = object.Name[len(openPrefix):]
			all = append(all, object)
		}
	}
	return all, nil
}

// page returns some of the records whose ids begin with prefix, as Scan does.
func (s store) page(ctx context.Context, prefix, from string) (records []record, next string, err error) {
	objects, next, err := s.groups.Scan(ctx, key(recordPrefix+prefix), from, 0)
	if err != nil {
		return nil, "", err
	}
	records, err = decodeRecords(objects)
	return records, next, err
}

// decodeRecords leaves out the objects that were deleted.
func decodeRecords(objects []replication.Object) (records []record, err error) {
	for _, object := range objects {
		if object.Version != 0 {
			r, err := decodeRecord(object.Name, object.Value)
			if err != nil {
				return nil, err
			}
			records = append(records, r)
		}
	}
	return records, nil
}
