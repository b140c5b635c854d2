package objects

import (
	"cmp"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	pb "example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/types"
)

// cells reads and writes objects in a view. Its first error sticks.
type cells struct {
	view    *commit.View
	err     error
	blocker *pb.Attempt
	logged  logged
	writer  []byte // of the command
	// unread counts the bytes of the values that were left out for being past replyLimit.
	replyLimit, unread int
}

var errBlocked = errors.New("a mark is in the way")

func (c *cells) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

// load decodes the object under key, if there is one, and returns its stored version.
func (c *cells) load(key string, into proto.Message) (version uint64, found bool) {
	o, found := c.view.Get(key)
	c.decode(key, o.Value, into)
	return o.Version, found
}

func (c *cells) decode(key string, raw []byte, into proto.Message) {
	if err := proto.Unmarshal(withoutMark(raw), into); err != nil {
		c.fail(fmt.Errorf("the stored record %q is unreadable: %w", key, err))
	}
}

// cell returns an object's cell, with the version that clients see filled in.
func (c *cells) cell(key string) *pb.Cell {
	cell := &pb.Cell{}
	if !isCellKey(key) {
		c.fail(api.Errorf(api.ErrInvalid, "%q is not the key of an object", key))
		return cell
	}
	if c.inLog(key) { // only to mark it
		c.fail(api.Errorf(api.ErrInvalid, "a transaction across groups can use an ordered group only as its own, which --group names"))
		return cell
	}
	version, _ := c.load(key, cell)
	return withVersion(cell, version)
}

func withVersion(cell *pb.Cell, stored uint64) *pb.Cell {
	cell.Version = cmp.Or(cell.Version, stored)
	if cell.Missing {
		cell.Version = 0
	}
	return cell
}

// clear reports whether no mark stands in the way. One that only holds a read
// stops writers, but leaves the value as it is for readers.
func (c *cells) clear(cell *pb.Cell, writing bool) bool {
	if cell.Mark == nil || !writing && cell.Mark.Change == nil {
		return true
	}
	if c.err == nil {
		c.err, c.blocker = errBlocked, cell.Mark.Attempt
	}
	return false
}

func (c *cells) read(key string) *pb.Entry {
	if c.inLog(key) {
		entry := c.logEntry(key, true)
		entry.Writer = nil
		return entry
	}
	cell := c.cell(key)
	c.clear(cell, false)
	return c.withValue(key, cell)
}

// stat is read without the value.
func (c *cells) stat(key string) *pb.Entry {
	if c.inLog(key) {
		return c.logEntry(key, false)
	}
	cell := c.cell(key)
	c.clear(cell, false)
	cell.Value = nil
	return entryOf(key, cell)
}

func (c *cells) withValue(key string, cell *pb.Cell) *pb.Entry {
	entry := entryOf(key, cell)
	if size := valueSize(cell); c.replyLimit > 0 && size > c.replyLimit {
		entry.Value, c.unread = nil, c.unread+size
	} else {
		entry.Value = c.value(key, cell)
	}
	return entry
}

func entryOf(key string, cell *pb.Cell) *pb.Entry {
	return &pb.Entry{Key: []byte(key), Version: cell.Version, Value: cell.Value, Expires: cell.Expires, Manifest: cell.Manifest}
}

// change applies a change to an unmarked object, and returns its new version.
func (c *cells) change(change *pb.Change) uint64 {
	if c.inLog(string(change.GetKey())) {
		return c.logChange(change)
	}
	old := c.cell(string(change.GetKey()))
	if !c.clear(old, true) || c.err != nil {
		return 0
	}
	return c.install(old, change, 0)
}

// maxEagerKey is the longest key whose outdated expiry entry is dropped at once.
// With longer ones, the largest transaction would not fit one atomic write.
const maxEagerKey = 256

// install replaces a cell. version is the one that clients see, or 0 for the
// stored one.
func (c *cells) install(old *pb.Cell, change *pb.Change, version uint64) uint64 {
	key := string(change.Key)
	// Or renewing a long time to live would fill the disk.
	if old.Expires != 0 && old.Expires != change.Expires && len(key) <= maxEagerKey {
		c.view.Delete(expiryKey(old.Expires, key))
	}
	if change.Delete {
		c.dropPieces(key, old.Pieces, nil)
		c.view.Delete(key)
		return 0
	}
	// An entry that no longer matches its object is dropped when it comes due.
	if change.Expires != 0 && change.Expires != old.Expires {
		c.view.Put(expiryKey(change.Expires, key), nil)
	}
	cell := &pb.Cell{Value: change.Value, Version: version, Expires: change.Expires, Manifest: change.Manifest}
	cell.Writer = change.Writer
	if len(cell.Writer) == 0 {
		cell.Writer = c.writerFor(key)
	}
	if len(cell.Value) > types.PageBytes && c.mayHavePieces(key) {
		cell.Value, cell.Pieces = nil, []*pb.Piece{c.putPiece(key, 0, cell.Value)}
	}
	c.dropPieces(key, old.Pieces, cell.Pieces)
	stored := c.view.Put(key, encodeCell(cell))
	return cmp.Or(version, stored)
}

// holds reports whether every expectation is met.
func (c *cells) holds(expects []*pb.Expectation) bool {
	for _, expect := range expects {
		if c.stat(string(expect.GetKey())).Version != expect.GetVersion() {
			return false
		}
	}
	return true
}
