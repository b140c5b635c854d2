package watch

import (
	"context"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"example.com/kith/replication/ordered/orderedpb"
)

// eventOverhead is about what an event or a response costs beside keys and values.
const eventOverhead = 64

// event is shared by all the watchers that get it.
type event struct {
	key                 string
	plain, withPrevious *mvccpb.Event
}

func newEvent(e *orderedpb.Event) *event {
	plain := &mvccpb.Event{Kv: keyValue(e)}
	if e.Version == 0 {
		plain.Type = mvccpb.Event_DELETE
	}
	if e.Previous == nil {
		return &event{string(e.Key), plain, plain}
	}
	return &event{string(e.Key), plain, &mvccpb.Event{Type: plain.Type, Kv: plain.Kv, PrevKv: keyValue(e.Previous)}}
}

func keyValue(e *orderedpb.Event) *mvccpb.KeyValue {
	return &mvccpb.KeyValue{Key: e.Key, Value: e.Value, CreateRevision: e.Created, ModRevision: e.Revision, Version: e.Version, Lease: e.Lease}
}

func sizeOf(e *mvccpb.Event) int {
	return eventOverhead + len(e.Kv.Key) + len(e.Kv.Value) + len(e.PrevKv.GetKey()) + len(e.PrevKv.GetValue())
}

// changes are all the events of some revisions, up to through. If compacted is set there
// are none, because the history begins there.
type changes struct {
	events                     []*event
	through, latest, compacted int64
}

// readWhole is Source.Watch that never cuts a revision. While it waits for the rest of one, it holds
// only what keep returns of each page.
func readWhole(ctx context.Context, source Source, req *orderedpb.ChangesRequest, keep func([]*event) []*event, take func(changes) error) error {
	var events []*event
	return source.Watch(ctx, req, func(page *orderedpb.Changes) error {
		if page.Compacted != 0 {
			return take(changes{latest: page.Revision, compacted: page.Compacted})
		}
		fresh := make([]*event, len(page.Events))
		for i, e := range page.Events {
			fresh[i] = newEvent(e)
		}
		if page.Skip > 0 {
			events = append(events, keep(fresh)...)
			return nil
		}
		whole := changes{events: append(events, fresh...), through: page.Through, latest: page.Revision}
		events = nil
		return take(whole)
	})
}
