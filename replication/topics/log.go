package topics

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/run"
	"example.com/kith/internal/wire"
	"example.com/kith/replication"
	"example.com/kith/replication/objects"
	pb "example.com/kith/replication/topics/topicpb"
)

// The log's objects, in its space.
const (
	space         = "topic"
	headName      = "head" // a Head
	gapsName      = "gaps" // the Gaps, if the group was ever started anew
	entryPrefix   = "e/"   // + the last position: an Entry, for the retention
	receiptPrefix = "r/"   // + a hash of the request id: a Receipt, for a day
)

// log is the messages of one group, numbered from 1. Only a new incarnation leaves a gap.
type log struct {
	groups Groups
	group  string
	// incarnation is set for reading: a restore takes messages away.
	incarnation uint32
}

// openLog returns the log of a group's present incarnation, and its head.
func openLog(ctx context.Context, groups Groups, group string) (log, uint64, error) {
	l := log{groups: groups, group: group}
	for {
		l.incarnation = l.groups.KnownTraits(group).Founded
		if head, err := l.head(ctx); !errors.Is(err, api.ErrCondition) || l.checkCurrent() == nil {
			return l, head, err
		}
	}
}

// checkCurrent fails if the group has a later incarnation. Call it after a read,
// whose reply is how this peer learns of one.
func (l log) checkCurrent() error {
	if l.groups.KnownTraits(l.group).Founded > l.incarnation {
		return l.errRestored()
	}
	return nil
}

func (l log) errRestored() error {
	return api.Errorf(api.ErrCondition, "the group %q was restored, recovered or made anew, so its topics may have lost messages; subscribe again to go on", l.group)
}

func (l log) key(name string) replication.Key {
	return replication.Key{Group: l.group, Space: space, Name: name}
}

func entryName(last uint64) string { return fmt.Sprintf("%s%020d", entryPrefix, last) }

func receiptName(id string) string {
	hash := sha256.Sum256([]byte(id))
	return receiptPrefix + base64.RawURLEncoding.EncodeToString(hash[:18])
}

// before returns the position that an entry follows.
func before(e *pb.Entry) uint64 { return e.GetLast() - uint64(len(e.GetMessages())) }

func fingerprint(a *pb.Append) []byte {
	hash := sha256.New()
	fmt.Fprintf(hash, "%d:%s", len(a.Topic), a.Topic)
	for _, message := range a.Messages {
		fmt.Fprintf(hash, "%d:%s", len(message), message)
	}
	return hash.Sum(nil)[:12]
}

func positionOf(head replication.Object, err error) (uint64, error) {
	decoded := &pb.Head{}
	err = cmp.Or(err, proto.Unmarshal(head.Value, decoded))
	return decoded.Position, err
}

// head returns the position of the latest message.
func (l log) head(ctx context.Context) (uint64, error) {
	head, err := positionOf(l.groups.Read(ctx, l.key(headName)))
	return head, cmp.Or(err, l.checkCurrent())
}

// read returns some of the entries that are kept and end after a position. If it
// returns none, there are none.
func (l log) read(ctx context.Context, after uint64) (entries []*pb.Entry, err error) {
	for from := entryName(after + 1); from != "" && len(entries) == 0; {
		var page []replication.Object
		if page, from, err = l.groups.Scan(ctx, l.key(entryPrefix), from, 0); err != nil {
			return nil, err
		}
		for _, object := range page {
			entry := &pb.Entry{}
			if err := proto.Unmarshal(object.Value, entry); err != nil {
				return nil, fmt.Errorf("the stored message %s is damaged: %w", object.Name, err)
			}
			entries = append(entries, entry)
		}
	}
	return entries, l.checkCurrent()
}

// append commits publications in one transaction, leaving out those whose id has
// been used. It returns the receipt of each id.
func (l log) append(ctx context.Context, batch []*pb.Append, retention time.Duration) ([]*pb.Receipt, error) {
	outcome, err := l.groups.Transact(ctx, replication.Update{Group: l.group, Run: func(tx *replication.Tx) ([]byte, error) {
		head, err := positionOf(tx.Get(l.key(headName)))
		if err != nil {
			return nil, err
		}
		// These reads need not be in the transaction, where each would cost a round
		// of its own: a receipt only ever appears together with a new head.
		used, err := l.receipts(ctx, batch)
		if err != nil {
			return nil, err
		}
		result, position := &pb.Receipts{}, head
		for _, a := range batch {
			if used[a.Id] == nil {
				position += uint64(len(a.Messages))
				used[a.Id] = &pb.Receipt{Last: position, Fingerprint: fingerprint(a)}
				entry := &pb.Entry{Last: position, Topic: a.Topic, Messages: a.Messages, UnixMs: time.Now().UnixMilli()}
				tx.Put(l.key(entryName(position)), wire.Encode(entry), retention)
				tx.Put(l.key(receiptName(a.Id)), wire.Encode(used[a.Id]), objects.ReceiptLife+time.Hour) // for clocks that differ
			}
			result.Receipts = append(result.Receipts, used[a.Id])
		}
		if position != head {
			tx.Put(l.key(headName), wire.Encode(&pb.Head{Position: position}), 0)
		}
		return wire.Encode(result), nil
	}})
	if err != nil {
		return nil, err
	}
	result := &pb.Receipts{}
	if proto.Unmarshal(outcome.Result, result) != nil || len(result.Receipts) != len(batch) {
		return nil, fmt.Errorf("a replica of the group %q returned the wrong receipts", l.group)
	}
	return result.Receipts, nil
}

// receipts returns those that exist, by request id.
func (l log) receipts(ctx context.Context, batch []*pb.Append) (map[string]*pb.Receipt, error) {
	found, errs := make([]replication.Object, len(batch)), make([]error, len(batch))
	run.Each(batch, func(i int, a *pb.Append) { found[i], errs[i] = l.groups.Read(ctx, l.key(receiptName(a.Id))) })
	used := map[string]*pb.Receipt{}
	for i, a := range batch {
		if found[i].Version != 0 {
			used[a.Id] = &pb.Receipt{}
			errs[i] = cmp.Or(errs[i], proto.Unmarshal(found[i].Value, used[a.Id]))
		}
	}
	return used, cmp.Or(errs...)
}
