package topics

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"sync"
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

func headOf(stored replication.Object, err error) (*pb.Head, error) {
	head := &pb.Head{}
	return head, cmp.Or(err, proto.Unmarshal(stored.Value, head))
}

// head returns the position of the latest message.
func (l log) head(ctx context.Context) (uint64, error) {
	head, err := headOf(l.groups.Read(ctx, l.key(headName)))
	return head.Position, cmp.Or(err, l.checkCurrent())
}

// read returns some of the entries that are kept and end after a position. If it
// returns none, there are none.
func (l log) read(ctx context.Context, after uint64) (entries []*pb.Entry, err error) {
	for from := entryName(after + 1); from != "" && len(entries) == 0; {
		var page []replication.Object
		if page, from, err = l.scan(ctx, from); err != nil {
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

// scan gives a page the time that it needs on a slow link, while the quorum answers small reads.
func (l log) scan(ctx context.Context, from string) (page []replication.Object, next string, err error) {
	var checking sync.WaitGroup
	defer checking.Wait()
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	checking.Go(func() {
		defer cancel()
		for err := error(nil); err == nil && run.Sleep(ctx, silenceTimeout); {
			limited, release := context.WithTimeout(ctx, silenceTimeout)
			_, err = l.head(limited)
			release()
		}
	})
	return l.groups.Scan(ctx, l.key(entryPrefix), from, 0)
}

// append commits publications in one transaction, leaving out those whose id has
// been used, and those for which there is no room. It returns a receipt for each.
func (l log) append(ctx context.Context, batch []*pb.Append, keep Retention) ([]*pb.Receipt, error) {
	outcome, err := l.groups.Transact(ctx, replication.Update{Group: l.group, Run: func(tx *replication.Tx) ([]byte, error) {
		keys := []replication.Key{l.key(headName)}
		for _, a := range batch {
			keys = append(keys, l.key(receiptName(a.Id)))
		}
		tx.Prefetch(keys...)
		head, err := headOf(tx.Get(l.key(headName)))
		if err != nil {
			return nil, err
		}
		result, began := &pb.Receipts{}, head.Position
		for _, a := range batch {
			receipt, err := l.appendOne(tx, head, a, keep)
			if err != nil {
				return nil, err
			}
			result.Receipts = append(result.Receipts, receipt)
		}
		if head.Position != began {
			tx.Put(l.key(headName), wire.Encode(head), 0)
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

// appendOne advances head if it writes an entry.
func (l log) appendOne(tx *replication.Tx, head *pb.Head, a *pb.Append, keep Retention) (*pb.Receipt, error) {
	receipt := &pb.Receipt{}
	stored, err := tx.Get(l.key(receiptName(a.Id)))
	if err != nil || stored.Version != 0 {
		return receipt, cmp.Or(err, proto.Unmarshal(stored.Value, receipt))
	}
	receipt.Last, receipt.Fingerprint = head.Position+uint64(len(a.Messages)), fingerprint(a)
	entry := wire.Encode(&pb.Entry{Last: receipt.Last, Topic: a.Topic, Messages: a.Messages, UnixMs: time.Now().UnixMilli()})
	if !keep.reserve(head, len(entry), tx.Now()) {
		return &pb.Receipt{Refused: true}, nil
	}
	head.Position = receipt.Last
	tx.Put(l.key(entryName(receipt.Last)), entry, keep.Time)
	tx.Put(l.key(receiptName(a.Id)), wire.Encode(receipt), objects.ReceiptLife+time.Hour) // for clocks that differ
	return receipt, nil
}
