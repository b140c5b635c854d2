package server

import (
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
)

// A stream's news go out in short messages, and a long item in a message of its own.
// So that message is the same for every client, and those that have stopped reading share it.

// minSharedBytes is the least that is worth a shared copy.
const minSharedBytes = 256

var errSlowClients = api.Errorf(api.ErrUnavailable, "the peer is overloaded: it holds its limit of 256 MiB for clients that do not read their streams; end those, and try again")

// sendInParts calls send for runs of the items, and at least once. The data of the
// items, which value finds, waits in shared copies.
func sendInParts[T proto.Message](items []T, value func(T) *[]byte, send func(part []T, last bool) error) error {
	sizes, total := make([]int, len(items)), 0
	for i, item := range items {
		sizes[i] = proto.Size(item)
		total += sizes[i]
	}
	if total <= ownBytes {
		return send(items, true)
	}
	var held []*sharedCopy
	defer func() { unsent.release(held...) }()
	for _, item := range items {
		if data := value(item); len(*data) >= minSharedBytes {
			shared := unsent.hold(*data)
			if shared == nil {
				return errSlowClients
			}
			*data, held = shared.data, append(held, shared)
		}
	}
	for from := 0; from < len(items); {
		to, size := from+1, sizes[from]
		for ; to < len(items) && size+sizes[to] <= ownBytes; to++ {
			size += sizes[to]
		}
		if err := send(items[from:to], to == len(items)); err != nil {
			return err
		}
		from = to
	}
	return nil
}

func eventsInParts(send func(*kithv1.WatchResponse) error) func(*kithv1.WatchResponse) error {
	return func(res *kithv1.WatchResponse) error {
		return sendInParts(res.Events, func(e *kithv1.ObjectEvent) *[]byte { return &e.Value }, func(part []*kithv1.ObjectEvent, last bool) error {
			if last {
				return send(&kithv1.WatchResponse{Events: part, Current: res.Current, Revision: res.Revision})
			}
			return send(&kithv1.WatchResponse{Events: part, More: res.Revision != 0 && !res.Current})
		})
	}
}

func messagesInParts(send func(*kithv1.SubscribeResponse) error) func(*kithv1.SubscribeResponse) error {
	return func(res *kithv1.SubscribeResponse) error {
		messages, end := res.Messages, res.Position
		return sendInParts(messages, func(m *kithv1.TopicMessage) *[]byte { return &m.Data }, func(part []*kithv1.TopicMessage, last bool) error {
			position := end
			if !last {
				position = part[len(part)-1].Position
			}
			return send(&kithv1.SubscribeResponse{Messages: part, Position: position, CutOff: res.CutOff, Path: res.Path})
		})
	}
}
