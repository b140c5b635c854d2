package objects

import (
	"errors"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	pb "example.com/kith/replication/objects/objectpb"
)

// An ordered group keeps users' objects in a log, which package ordered reads and writes.
// Request ids, guards, operations and all other records work as in a strict group.
const (
	LogPrefix  = SpacePrefix + "log/"
	LogHeadKey = LogPrefix + "head" // a Cell with a LogHead
)

// ErrBehind means that a replica's index of a log is too old for a run, which has to be repeated.
var ErrBehind = errors.New("the replica's index has yet to reach the head of the log")

// Log is one run's access to the users' objects of an ordered group.
type Log interface {
	// Entry returns an object, with its value and writer only if whole is set.
	Entry(name string, whole bool) (*pb.Entry, error)
	Change(name string, change *pb.Change) (version uint64, err error)
	Run(*pb.Program) ([]byte, error)
	// Finish writes the changes into the view, and returns the number of its last row, or 0.
	Finish() (lastRow uint64)
}

// OpenLog begins a run in a view.
type OpenLog func(v *commit.View, now time.Time, writer []byte) (Log, error)

// WithLog returns the operations for a command in an ordered group.
func (ops Operations) WithLog(open OpenLog) Operations {
	ops.openLog = open
	return ops
}

// IsLog reports whether a key belongs to the log of an ordered group.
func IsLog(key string) bool { return strings.HasPrefix(key, LogPrefix) }

// NewLog returns the write that gives a group an empty log, at a revision.
func NewLog(epoch uint32, revision int64) commit.Write {
	head := &pb.LogHead{Revision: revision}
	if revision > 1 {
		head.Compacted = revision
	}
	return commit.Seed(epoch, LogHeadKey, NewCell(encode(head)))
}

// Count returns for how many users' objects a stored one stands.
func Count(key string, stored []byte) uint64 {
	cell, head := &pb.Cell{}, &pb.LogHead{}
	switch {
	case strings.HasPrefix(key, UserPrefix):
		return 1
	case key == LogHeadKey && proto.Unmarshal(stored, cell) == nil && proto.Unmarshal(cell.Value, head) == nil:
		return head.Keys
	}
	return 0
}

// ReceiptsBeyond returns the keys of the receipts whose changes were all in rows after a given
// one. each visits the stored objects under a prefix.
func ReceiptsBeyond(row uint64, each func(prefix string, visit func(string, commit.Object) error) error) (keys []string, err error) {
	err = each(receiptPrefix, func(key string, o commit.Object) error {
		receipt := &pb.Receipt{}
		err := proto.Unmarshal(o.Value, receipt)
		if receipt.LastRow > row && len(receipt.Attempt) == 0 { // other groups may have kept their parts
			keys = append(keys, key)
		}
		return err
	})
	return keys, err
}

// ProgramResult returns the result of a program that has run.
func ProgramResult(reply []byte, err error) (*pb.Result, error) {
	return &pb.Result{Reply: &pb.Reply{Results: []*kithv1.StepResult{{Value: reply}}}}, err
}

// Conclude returns the result of a read that has run, or failed for good.
func Conclude(cmd *pb.Command, result *pb.Result, err error) *pb.Result {
	if err != nil {
		return &pb.Result{Reply: failure(err)}
	}
	return (&cells{replyLimit: int(min(cmd.GetMaxReplyBytes(), api.MaxTxnBytes))}).withinLimit(result)
}

// logged is a command's use of the log, which it opens only if it needs it.
type logged struct {
	open OpenLog // nil in a strict group
	now  time.Time
	log  Log
	// lastRow is what Finish has returned.
	lastRow uint64
}

func (c *cells) inLog(key string) bool {
	return c.logged.open != nil && strings.HasPrefix(key, UserPrefix)
}

// useLog calls fn, unless the command has failed.
func (c *cells) useLog(fn func(Log) error) {
	l := &c.logged
	if l.log == nil && c.err == nil {
		l.log, c.err = l.open(c.view, l.now, c.writer)
	}
	if c.err == nil {
		c.err = fn(l.log)
	}
}

func (c *cells) logEntry(key string, whole bool) *pb.Entry {
	entry := &pb.Entry{}
	c.useLog(func(l Log) (err error) {
		entry, err = l.Entry(key[len(UserPrefix):], whole)
		return err
	})
	return entry
}

func (c *cells) logChange(change *pb.Change) (version uint64) {
	c.useLog(func(l Log) (err error) {
		version, err = l.Change(NameOfKey(change.Key), change)
		return err
	})
	return version
}

func (c *cells) runProgram(p *pb.Program) (result *pb.Result) {
	if c.logged.open == nil {
		c.fail(api.Errorf(api.ErrInvalid, "the group keeps no history; create one with `peer group create NAME --consistency ordered`"))
	}
	c.useLog(func(l Log) (err error) {
		result, err = ProgramResult(l.Run(p))
		return err
	})
	return result
}
