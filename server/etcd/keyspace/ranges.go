package keyspace

import (
	"bytes"
	"cmp"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"example.com/kith/replication/ordered"
)

const (
	// A page of a range ends after this much. One that is sorted is longer, since each
	// of its pages sorts the whole range again.
	pageBytes, sortedPageBytes = 2 << 20, 32 << 20
	// kvOverhead is about what a key costs in a reply, beside its name and value.
	kvOverhead = 32
)

// RangeOf returns the keys that a key and a range end stand for.
func RangeOf(key, end []byte) ordered.Range {
	switch string(end) {
	case "":
		return ordered.Only(string(key))
	case "\x00":
		return ordered.Range{Start: string(key)}
	}
	return ordered.Range{Start: string(key), End: string(end)}
}

func inKeyOrder(req *pb.RangeRequest) bool {
	return req.SortTarget == pb.RangeRequest_KEY && req.SortOrder != pb.RangeRequest_DESCEND
}

func hasFilters(req *pb.RangeRequest) bool {
	return req.MinModRevision|req.MaxModRevision|req.MinCreateRevision|req.MaxCreateRevision != 0
}

func passes(req *pb.RangeRequest, it *ordered.Item) bool {
	within := func(n, least, most int64) bool { return n >= least && (most == 0 || n <= most) }
	return within(it.Revision, req.MinModRevision, req.MaxModRevision) && within(it.Created, req.MinCreateRevision, req.MaxCreateRevision)
}

// page answers a range, or the next part of one. A page that is cut short says More, with
// fewer keys than the limit. Only the first has the count.
func (e *evaluation) page(req *pb.RangeRequest) (*pb.RangeResponse, error) {
	if inKeyOrder(req) {
		return e.read(req, pageBytes)
	}
	return e.read(req, sortedPageBytes)
}

// read stops with the key by which the evaluation's reply passes room.
func (e *evaluation) read(req *pb.RangeRequest, room int) (*pb.RangeResponse, error) {
	res := &pb.RangeResponse{Header: e.header()}
	items, err := e.find(req, res, room)
	if err == nil && !inKeyOrder(req) {
		err = e.sort(req, items)
	}
	if err != nil {
		return nil, err
	}
	if req.Limit > 0 && int64(len(items)) > req.Limit {
		items, res.More = items[:req.Limit], true
	}
	if !inKeyOrder(req) {
		items = items[min(max(e.call.Sent, 0), int64(len(items))):]
	}
	for _, it := range items {
		if e.replyBytes > room {
			res.More = true
			break
		}
		kv, err := e.keyValue(it, !req.KeysOnly)
		if err != nil {
			return nil, err
		}
		if req.KeysOnly && req.SortTarget != pb.RangeRequest_VALUE {
			kv.Lease = 0 // etcd answers these from an index that has no leases
		}
		res.Kvs = append(res.Kvs, kv)
	}
	return res, nil
}

// find counts a range, and returns the items among which the answer is, and one more.
func (e *evaluation) find(req *pb.RangeRequest, res *pb.RangeResponse, room int) (items []*ordered.Item, err error) {
	// With a target and no order, etcd sorts only the first keys.
	firstSuffice := inKeyOrder(req) || req.SortOrder == pb.RangeRequest_NONE && !hasFilters(req)
	enough, size := req.CountOnly, 0
	err = e.tx.Range(RangeOf(req.Key, req.RangeEnd), req.Revision, func(it *ordered.Item) bool {
		res.Count++
		if !enough && passes(req, it) {
			items = append(items, it)
			enough = firstSuffice && req.Limit > 0 && int64(len(items)) > req.Limit || inKeyOrder(req) && size > room
			size += sizeOf(it, !req.KeysOnly)
		}
		return !enough || e.call.Sent == 0
	})
	return items, err
}

func (e *evaluation) sort(req *pb.RangeRequest, items []*ordered.Item) (err error) {
	var compare func(a, b *ordered.Item) int
	switch req.SortTarget {
	case pb.RangeRequest_VERSION:
		compare = func(a, b *ordered.Item) int { return cmp.Compare(a.Version, b.Version) }
	case pb.RangeRequest_CREATE:
		compare = func(a, b *ordered.Item) int { return cmp.Compare(a.Created, b.Created) }
	case pb.RangeRequest_MOD:
		compare = func(a, b *ordered.Item) int { return cmp.Compare(a.Revision, b.Revision) }
	case pb.RangeRequest_VALUE:
		values := make(map[*ordered.Item][]byte, len(items))
		for _, it := range items {
			if values[it], err = e.value(it); err != nil {
				return err
			}
		}
		compare = func(a, b *ordered.Item) int { return bytes.Compare(values[a], values[b]) }
	default:
		compare = func(a, b *ordered.Item) int { return cmp.Compare(a.Key, b.Key) }
	}
	if req.SortOrder == pb.RangeRequest_DESCEND {
		slices.SortFunc(items, func(a, b *ordered.Item) int { return compare(b, a) })
	} else {
		slices.SortFunc(items, compare)
	}
	return nil
}

// value is for a value that is compared and not returned. Reading one costs as much as
// passing over many keys.
func (e *evaluation) value(it *ordered.Item) ([]byte, error) {
	const keysPerValue, bytesPerKey = 20, 100
	e.scanned += keysPerValue + it.Size/bytesPerKey
	if err := e.withinLimits(); err != nil {
		return nil, err
	}
	return e.tx.Value(it)
}

func sizeOf(it *ordered.Item, withValue bool) int {
	if withValue {
		return kvOverhead + len(it.Key) + it.Size
	}
	return kvOverhead + len(it.Key)
}

func (e *evaluation) keyValue(it *ordered.Item, withValue bool) (kv *mvccpb.KeyValue, err error) {
	e.replyBytes += sizeOf(it, withValue)
	kv = &mvccpb.KeyValue{Key: []byte(it.Key), CreateRevision: it.Created, ModRevision: it.Revision, Version: it.Version, Lease: it.Lease}
	if withValue {
		kv.Value, err = e.tx.Value(it)
	}
	return kv, err
}
