package objects

import (
	"context"
	"encoding/binary"
	"strings"
	"time"

	"example.com/kith/consensus/commit"
	pb "example.com/kith/replication/objects/objectpb"
)

// Cleaner clears a group of what has expired, and of attempts that were left
// unfinished. One replica of the group runs it; several would do no harm.
type Cleaner struct {
	// seen says when each record and mark index was first noticed.
	seen map[string]time.Time
	// The pass over the receipts goes on at cursor, or begins again at nextPass.
	cursor   string
	nextPass time.Time
	running  stopwatch

	// Skew is added to the time by which objects are found due.
	Skew time.Duration
}

// Interrupt says that the group may not have been running since the last Look.
func (j *Cleaner) Interrupt() { j.running = stopwatch{} }

// Cleanup is what a Cleaner found to do.
type Cleanup struct {
	due     [][]byte
	ageing  *pb.Ageing
	records []leftRecord
	marks   []*pb.Attempt
	// More says that there is more to look at straight away.
	More bool
}

type leftRecord struct {
	attempt *pb.Attempt
	groups  []string
}

const (
	// abandonedAfter is when an attempt counts as left behind by its requester.
	abandonedAfter    = 5 * time.Second
	receiptPassEvery  = 10 * time.Minute
	maxDue, maxLeft   = 400, 100
	receiptsPerLook   = 1000
	receiptBytesLimit = 4 << 20
)

// Look finds chores in a replica's local copy.
func (j *Cleaner) Look(v *commit.View, group string, now time.Time) Cleanup {
	c, cleanup := &cells{view: v}, Cleanup{}
	scanAll(v, expiryPrefix, expiryKey(now.Add(j.Skew).UnixMilli()+1, ""), func(key string, _ commit.Object) bool {
		cleanup.due = append(cleanup.due, []byte(key))
		cleanup.More = len(cleanup.due) >= maxDue
		return !cleanup.More
	})
	j.lookAtReceipts(c, &cleanup, now)

	seen := map[string]time.Time{}
	abandoned := func(key string) bool {
		seen[key] = now
		if !j.seen[key].IsZero() {
			seen[key] = j.seen[key]
		}
		return now.Sub(seen[key]) >= abandonedAfter
	}
	scanAll(v, recordPrefix, commit.PrefixEnd(recordPrefix), func(key string, o commit.Object) bool {
		if record := (&pb.Record{}); abandoned(key) {
			c.decode(key, o.Value, record)
			cleanup.records = append(cleanup.records, leftRecord{&pb.Attempt{Id: []byte(key[len(recordPrefix):]), Primary: group}, record.Groups})
		}
		return len(cleanup.records) < maxLeft
	})
	scanAll(v, markPrefix, commit.PrefixEnd(markPrefix), func(key string, o commit.Object) bool {
		if index := (&pb.MarkIndex{}); abandoned(key) {
			c.decode(key, o.Value, index)
			cleanup.marks = append(cleanup.marks, index.Attempt)
		}
		return len(cleanup.marks) < maxLeft
	})
	j.seen = seen
	return cleanup
}

// scanAll scans past any number of tombstones.
func scanAll(v *commit.View, start, end string, visit func(string, commit.Object) bool) {
	for more := true; more && start != ""; {
		start = v.Scan(start, end, func(key string, o commit.Object) bool {
			more = visit(key, o)
			return more
		})
	}
}

// lookAtReceipts reads a few more of them. An index by time would cost every
// request a second write.
func (j *Cleaner) lookAtReceipts(c *cells, cleanup *Cleanup, now time.Time) {
	if j.cursor == "" {
		if now.Before(j.nextPass) {
			return
		}
		j.cursor, j.nextPass = receiptPrefix, now.Add(receiptPassEvery)
		if ages, _ := c.ages(nil); hasIDs(c.view) {
			cleanup.ageing = j.running.read(ages.Token, now)
		}
	}
	ages, _ := c.ages(cleanup.ageing)
	looked, bytes, old := 0, 0, dayOld(ages)
	if old == 0 {
		j.cursor = ""
		return
	}
	j.cursor = c.view.Scan(j.cursor, commit.PrefixEnd(receiptPrefix), func(key string, o commit.Object) bool {
		receipt := &pb.Receipt{}
		c.decode(key, o.Value, receipt)
		if o.Version < old && outlived(receipt, now.Add(j.Skew)) {
			cleanup.due = append(cleanup.due, []byte(key))
		}
		looked, bytes = looked+1, bytes+len(o.Value)
		cleanup.More = len(cleanup.due) >= maxDue
		return !cleanup.More && looked < receiptsPerLook && bytes < receiptBytesLimit
	})
}

// outlived is the wall clocks' consent. A receipt from the future needs none.
func outlived(receipt *pb.Receipt, now time.Time) bool {
	return now.Sub(time.UnixMilli(receipt.Written)).Abs() > ReceiptLife
}

// Expire deletes what is due. If that fails, the next Look finds it again.
func (c *Client) Expire(ctx context.Context, group string, cleanup Cleanup) error {
	if len(cleanup.due) == 0 && cleanup.ageing == nil {
		return nil
	}
	_, err := c.Once(ctx, group, &pb.Command{Action: &pb.Command_Expire{Expire: &pb.Expire{Keys: cleanup.due, Ageing: cleanup.ageing}}})
	return err
}

// TidyAttempts finishes the attempts among the chores. It needs other groups,
// which may be away, so it is apart from Expire.
func (c *Client) TidyAttempts(ctx context.Context, group string, cleanup Cleanup) {
	c.Cluster.Parallel(len(cleanup.records)+len(cleanup.marks), func(i int) {
		if i < len(cleanup.records) {
			_ = c.Finish(ctx, cleanup.records[i].attempt, cleanup.records[i].groups)
		} else {
			_ = c.unblock(ctx, group, cleanup.marks[i-len(cleanup.records)], time.Time{})
		}
	})
}

// HasAttempts reports whether TidyAttempts has anything to do.
func (cleanup Cleanup) HasAttempts() bool { return len(cleanup.records)+len(cleanup.marks) > 0 }

// expire deletes by an ordinary transaction, so that clocks decide when an
// object goes but never what a reader sees.
func (c *cells) expire(m *pb.Expire, now time.Time) *pb.Result {
	ages, changed := c.ages(m.GetAgeing())
	if changed {
		c.view.Put(agesKey, encode(ages))
	}
	old, pieces := dayOld(ages), 0
	for _, raw := range m.GetKeys() {
		entry, receipt := string(raw), &pb.Receipt{}
		if strings.HasPrefix(entry, receiptPrefix) {
			if version, found := c.load(entry, receipt); found && version < old && outlived(receipt, now) {
				c.view.Delete(entry)
			}
			continue
		}
		at, key, ok := parseExpiryKey(entry)
		if !ok || !strings.HasPrefix(entry, expiryPrefix) || at > now.UnixMilli() {
			continue
		}
		expires := at
		if postponed, _ := c.view.Get(entry); len(postponed.Value) == 8 {
			expires = int64(binary.BigEndian.Uint64(postponed.Value))
		}
		switch cell := c.cell(key); {
		case cell.Expires != expires:
		case cell.Mark != nil:
			continue // its turn comes when the mark has gone
		case keepsID(key) && cell.Version >= old:
			c.view.Put(expiryKey(now.Add(ageStep).UnixMilli(), key), binary.BigEndian.AppendUint64(nil, uint64(expires)))
		case pieces > 0 && pieces+len(cell.Pieces) > maxPieces:
			continue // more would not fit one atomic write
		default:
			pieces += len(cell.Pieces)
			c.dropPieces(key, cell.Pieces, nil)
			c.view.Delete(key)
		}
		c.view.Delete(entry)
	}
	return done()
}
