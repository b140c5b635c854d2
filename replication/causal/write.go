package causal

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"sync"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/store"
	"example.com/kith/internal/wire"
	pb "example.com/kith/replication/causal/causalpb"
)

// change is a put or a delete that a client has asked for.
type change struct {
	name, requestID string
	value, author   []byte
	delete          bool

	done    bool
	receipt *pb.Receipt
	err     error
}

// queue holds the changes that wait for a sync, so that they can share the next.
type queue struct {
	mu      sync.Mutex
	changes []*change
}

func (q *queue) push(ch *change) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.changes = append(q.changes, ch)
}

// take returns the oldest changes, up to a page with their receipts.
func (q *queue) take() (changes []*change) {
	q.mu.Lock()
	defer q.mu.Unlock()
	n := 0
	for size := 0; n < min(len(q.changes), pageWrites/2) && size < pageBytes; n++ {
		size += len(q.changes[n].value)
	}
	changes, q.changes = q.changes[:n], append([]*change(nil), q.changes[n:]...)
	return changes
}

// write makes a change, and returns once it is synced here.
func (c *localCopy) write(ch *change) (*pb.Receipt, error) {
	if !ch.delete && c.disk.Space() != store.Roomy {
		return nil, store.ErrFull
	}
	c.queue.push(ch)
	c.mu.Lock()
	defer c.mu.Unlock()
	for !ch.done {
		changes, err := c.queue.take(), c.applyStaged()
		if err == nil {
			b := c.newBatch()
			for _, ch := range changes {
				ch.receipt, ch.err = b.change(ch)
			}
			err = b.commit()
		}
		if c.isDropped() {
			err = errDropped
		}
		for _, ch := range changes {
			ch.done, ch.err = true, cmp.Or(err, ch.err)
		}
	}
	return ch.receipt, ch.err
}

func (b *batch) change(ch *change) (*pb.Receipt, error) {
	hash := sha256.New()
	fmt.Fprintf(hash, "%t %q %s", ch.delete, ch.name, ch.value)
	receipt := &pb.Receipt{Fingerprint: hash.Sum(nil)[:12]}
	first, err := b.recall(ch.requestID)
	switch {
	case err != nil:
		return nil, err
	case first != nil && !bytes.Equal(first.Fingerprint, receipt.Fingerprint):
		return nil, api.Errorf(api.ErrInvalid, "the request id %q was used for a different request; choose a new id", ch.requestID)
	case first != nil:
		return first, nil
	}
	old, err := b.latest(objectPrefix + ch.name)
	if err != nil {
		return nil, err
	}
	w := &pb.Write{Key: []byte(objectPrefix + ch.name), Deleted: ch.delete, Value: ch.value, Author: ch.author}
	switch {
	case !ch.delete:
		err = b.author(w)
		receipt.Version = w.Version
	case exists(old):
		err = b.author(w)
		receipt.Found = true
	}
	if err == nil && ch.requestID != "" {
		err = b.author(&pb.Write{Key: []byte(receiptKey(b.now(), ch.requestID)), Value: wire.Encode(receipt)})
	}
	return receipt, err
}

// Versions count time as those of strict groups do, in seconds from 2025 in the high
// half. The low bits come from the writer, so that two writes hardly ever share one.
const (
	writerBits = 10
	// lastSecond leaves room above a clock that is far off.
	lastSecond = 125 * 365 * 24 * time.Hour
)

var versionZero = time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC)

// author merges a write of this peer's own, under a version above all that it has seen.
func (b *batch) author(w *pb.Write) error {
	since := min(max(b.now().Sub(versionZero), 0), lastSecond)
	clock := uint64(since/time.Second)<<32 | uint64(since%time.Second)<<32/uint64(time.Second)
	w.Writer = b.writer
	w.Version = max(clock>>writerBits, b.next.Clock>>writerBits+1)<<writerBits | b.writer%(1<<writerBits)
	b.next.Seen = union(b.next.Seen, map[uint64]uint64{w.Writer: w.Version})
	return b.merge(w)
}
