package ordered

import (
	"cmp"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/wire"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	pb "example.com/kith/replication/ordered/orderedpb"
)

const (
	historyProgram = "history"
	changesProgram = "changes"
)

// ErrLargeValue refuses a value that a strict group would keep in fragments.
var ErrLargeValue = api.Errorf(api.ErrInvalid, "an ordered group keeps values of at most 4 MiB; put a larger one in a strict group")

// Log returns the run as package objects uses it, for Kith's own requests. An object's
// version is the revision of its last put.
func (tx *Tx) Log() objects.Log { return objectLog{tx} }

type objectLog struct{ *Tx }

func (l objectLog) Entry(name string, whole bool) (*objectpb.Entry, error) {
	if it := l.Get(name); it != nil {
		return l.entry(it, whole)
	}
	return &objectpb.Entry{Key: []byte(objects.UserPrefix + name)}, nil
}

func (tx *Tx) entry(it *Item, whole bool) (*objectpb.Entry, error) {
	entry := &objectpb.Entry{Key: []byte(objects.UserPrefix + it.Key), Version: uint64(it.Revision), Size: uint64(it.Size), Expires: it.expires}
	if !whole {
		return entry, nil
	}
	row, err := tx.rowOf(it)
	entry.Value, entry.Writer = row.GetPut().GetValue(), row.GetWriter()
	return entry, err
}

func (l objectLog) Change(name string, change *objectpb.Change) (version uint64, err error) {
	switch {
	case change.Manifest != nil:
		return 0, ErrLargeValue
	case change.Delete:
		l.Delete(Only(name))
		return 0, nil
	}
	if len(change.Writer) > 0 {
		l.writer = change.Writer
	}
	l.put(&pb.Put{Key: []byte(name), Value: change.Value, ExpiresMs: change.Expires})
	return uint64(l.Revision()), nil
}

func (l objectLog) Run(p *objectpb.Program) ([]byte, error) { return l.run(p) }

// run fails if the program does more than its mode allows.
func (tx *Tx) run(p *objectpb.Program) ([]byte, error) {
	tx.readOnly = p.Mode < Write
	reply, err := tx.dispatch(p)
	if tx.overstepped {
		return nil, fmt.Errorf("the request %.40q needs more than the mode %v", p.Name, p.Mode)
	}
	return reply, err
}

func (tx *Tx) dispatch(p *objectpb.Program) ([]byte, error) {
	switch program := tx.machine.programs[p.Name]; {
	case p.Name == upkeepProgram && !tx.readOnly:
		return upkeep(tx, p.Request)
	case p.Name == historyProgram:
		req := &pb.HistoryRequest{}
		if err := proto.Unmarshal(p.Request, req); err != nil {
			return nil, err
		}
		page, err := tx.history(req)
		return wire.Encode(page), err
	case program != nil:
		return program(tx, p.Request)
	}
	return nil, fmt.Errorf("the replica does not know the request %.40q; upgrade its peer", p.Name)
}

// list answers a command that lists users' objects.
func (tx *Tx) list(m *objectpb.List) (*objectpb.Result, error) {
	r := Range{Start: objects.NameOfKey(m.Start)}
	if end := string(m.End); end < Prefix(objects.UserPrefix).End {
		r.End = objects.NameOfKey(m.End)
	}
	result := &objectpb.Result{Reply: &objectpb.Reply{}, Revision: m.Revision}
	if m.Revision == 0 {
		result.Revision = tx.Revision()
	}
	limit, size := int(min(m.Limit-1, objects.MaxPage-1)+1), 0 // 0 wraps to the most
	var failed error
	err := tx.Range(r, m.Revision, func(it *Item) bool {
		if len(result.Entries) == limit || size >= int(min(cmp.Or(m.PageBytes, pageBytes), pageBytes)) {
			result.Next = []byte(objects.UserPrefix + it.Key)
			return false
		}
		var entry *objectpb.Entry
		entry, failed = tx.entry(it, m.Values)
		result.Entries, size = append(result.Entries, entry), size+len(it.Key)+len(entry.Value)
		return failed == nil
	})
	switch {
	case errors.Is(err, ErrCompacted):
		return nil, errCompacted(m.Revision, tx.Compacted())
	case errors.Is(err, ErrFuture):
		return nil, errFuture(m.Revision, tx.Revision())
	}
	return result, failed
}

func errCompacted(revision, oldest int64) error {
	return api.Errorf(api.ErrNotFound, "revision %d has been compacted; the oldest that is kept is %d", revision, oldest)
}

func errFuture(revision, latest int64) error {
	return api.Errorf(api.ErrInvalid, "the group has only reached revision %d, not %d", latest, revision)
}
