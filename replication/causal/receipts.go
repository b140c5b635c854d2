package causal

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	pb "example.com/kith/replication/causal/causalpb"
)

const (
	day = 24 * time.Hour
	// maxDays bounds the receipts of a peer that never runs for a whole day.
	maxDays = 8
)

// Receipts are filed by the day on their writer's clock, so that the old ones can be
// dropped without an index. That clock may be wrong, so a day is only a name: all
// are searched, and one is dropped when it has had no new receipt for a day.
func receiptKey(at time.Time, id string) string {
	return receiptPrefix + string(binary.BigEndian.AppendUint32(nil, uint32(max(at.Unix(), 0)/int64(day/time.Second)))) + id
}

// dayOf returns the prefix of the day that a key is filed under, if it is a receipt's.
func dayOf(key string) (prefix string, ok bool) {
	const length = len(receiptPrefix) + 4
	if len(key) < length || !strings.HasPrefix(key, receiptPrefix) {
		return "", false
	}
	return key[:length], true
}

// loadDays finds the days that have receipts. The lock is held, or nobody else has the copy.
func (c *localCopy) loadDays() (err error) {
	c.opened, c.days = c.now(), map[string]time.Time{}
	for from, more := "", true; more && err == nil; {
		more = false
		err = c.scan(headPrefix+receiptPrefix, from, func(w *pb.Write) bool {
			var prefix string
			prefix, more = dayOf(string(w.Key))
			if more {
				c.days[prefix], from = c.opened, headPrefix+prefix+"\xff" // an id is UTF-8
			}
			return false
		})
	}
	return err
}

// recall returns the receipt of a request id, or nil.
func (b *batch) recall(id string) (*pb.Receipt, error) {
	if id == "" {
		return nil, nil
	}
	for _, prefix := range slices.Sorted(maps.Keys(b.days)) {
		w, err := b.latest(prefix + id)
		if err == nil && w.Value == nil {
			err = b.fill(w)
		}
		if receipt := (&pb.Receipt{}); err != nil || exists(w) {
			return receipt, cmp.Or(err, proto.Unmarshal(w.Value, receipt))
		}
	}
	return nil, nil
}

func (c *localCopy) result(id string) (receipt *pb.Receipt, err error) {
	err = c.locked(func() (err error) {
		receipt, err = c.newBatch().recall(id)
		return err
	})
	return receipt, err
}

// oldDay returns a day whose receipts can go, if there is one.
func (c *localCopy) oldDay() (prefix string, found bool) {
	for _, prefix := range slices.Sorted(maps.Keys(c.days)) {
		if latest := c.days[prefix]; c.now().Sub(latest) > day || len(c.days) > maxDays && latest.Equal(c.opened) {
			return prefix, true
		}
	}
	return "", false
}

// dropOldReceipts needs no tombstones: each copy drops them by itself.
func (c *localCopy) dropOldReceipts() (err error) {
	for more := true; more && err == nil; {
		err = c.locked(func() error {
			var prefix string
			prefix, more = c.oldDay()
			if !more {
				return nil
			}
			b := c.newBatch()
			err := c.scan(headPrefix+prefix, "", func(w *pb.Write) bool {
				b.forget(w)
				b.unset(headPrefix + string(w.Key))
				return len(b.ops) < pageWrites
			})
			if err == nil && len(b.ops) == 0 {
				delete(c.days, prefix)
			}
			return cmp.Or(err, b.commit())
		})
	}
	return err
}
