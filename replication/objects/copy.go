package objects

import (
	"math"
	"slices"

	"example.com/kith/api"
	pb "example.com/kith/replication/objects/objectpb"
)

// Reader returns an object as some replica has it.
type Reader func(group, key string) (*pb.Entry, error)

// Copy is a run's private copy of the objects that it touches, in any groups.
type Copy struct {
	read  Reader
	slots map[objectKey]*slot
	order []*slot
	// undo holds, for each operation under way, what the objects were before it
	// first changed them. The innermost one's entries begin at frame.
	undo  []undone
	frame int
	// bytes are those of the changes, and readBytes those of the values read.
	bytes, readBytes int
	// Err is the first failure to read. The run has then to be discarded.
	Err error
}

type objectKey struct{ group, key string }

type slot struct {
	objectKey
	read   *pb.Entry
	change *pb.Change
	noted  int // the length of undo up to this slot's last entry
}

type undone struct {
	slot   *slot
	change *pb.Change
	noted  int
}

// uncommitted is the version of an object that the run itself has written.
const uncommitted = math.MaxUint64

// NewCopy returns an empty copy, which fills itself through read.
func NewCopy(read Reader) *Copy { return &Copy{read: read, slots: map[objectKey]*slot{}} }

func (c *Copy) slot(group, key string) (*slot, error) {
	at := objectKey{group, key}
	if c.slots[at] == nil {
		if len(c.order) >= api.MaxTxnObjects {
			return nil, api.Errorf(api.ErrInvalid, "the transaction touches more than the limit of 1,000 objects")
		}
		c.slots[at] = &slot{objectKey: at}
		c.order = append(c.order, c.slots[at])
	}
	return c.slots[at], nil
}

// Get returns an object as the run sees it. One that does not exist has version 0.
func (c *Copy) Get(group, key string) (*pb.Entry, error) {
	s, err := c.slot(group, key)
	switch {
	case err != nil:
		return nil, err
	case s.change.GetDelete():
		return &pb.Entry{}, nil
	case s.change != nil:
		return &pb.Entry{Version: uncommitted, Value: s.change.Value, Expires: s.change.Expires}, nil
	case s.read == nil && c.readBytes > api.MaxTxnReadBytes:
		return nil, api.Errorf(api.ErrInvalid, "the transaction reads more than the limit of 64 MiB")
	case s.read == nil && c.Err == nil:
		var entry *pb.Entry
		if entry, c.Err = c.read(group, key); c.Err == nil {
			s.read, c.readBytes = entry, c.readBytes+len(entry.GetValue())
		}
	}
	return s.read, c.Err
}

// Change writes or deletes an object.
func (c *Copy) Change(group string, change *pb.Change) error {
	s, err := c.slot(group, string(change.Key))
	switch {
	case err != nil:
		return err
	case len(change.Value) > api.MaxValueBytes:
		return checkValueSize(len(change.Value))
	case c.bytes+len(change.Value)-len(s.change.GetValue()) > api.MaxTxnBytes:
		return api.Errorf(api.ErrInvalid, "the transaction writes more than the limit of 16 MiB")
	}
	c.note(s, s.change)
	c.set(s, change)
	return nil
}

func checkValueSize(size int) error {
	if size > api.MaxValueBytes {
		return api.Errorf(api.ErrInvalid, "the value has %d bytes; the limit is 4 MiB", size)
	}
	return nil
}

// note keeps one entry for each object and operation, so that an operation that
// writes in a loop takes no more memory than one that writes once.
func (c *Copy) note(s *slot, before *pb.Change) {
	if s.noted <= c.frame {
		c.undo = append(c.undo, undone{s, before, s.noted})
		s.noted = len(c.undo)
	}
}

// begin starts an operation, and returns what end needs.
func (c *Copy) begin() (outer int) {
	outer, c.frame = c.frame, len(c.undo)
	return outer
}

// end undoes the innermost operation's changes, or makes them its caller's.
func (c *Copy) end(outer int, failed bool) {
	if failed {
		c.rollBack(c.frame)
	}
	inner := c.undo[c.frame:]
	c.undo, c.frame = c.undo[:c.frame], outer
	for _, u := range inner {
		u.slot.noted = u.noted
		c.note(u.slot, u.change)
	}
}

func (c *Copy) set(s *slot, change *pb.Change) {
	c.bytes += len(change.GetValue()) - len(s.change.GetValue())
	s.change = change
}

// rollBack undoes all but the first few changes.
func (c *Copy) rollBack(keep int) {
	for _, u := range slices.Backward(c.undo[keep:]) {
		c.set(u.slot, u.change)
		u.slot.noted = u.noted
	}
	c.undo = c.undo[:keep]
}

// Effects returns what the run did. If it failed with err, that is the reply,
// and what it read must still be validated: the copy may have caused it.
func (c *Copy) Effects(reply *pb.Reply, blanks []*pb.Blank, err error) *pb.Effects {
	if err != nil {
		c.rollBack(0)
		reply, blanks = failure(err), nil
	}
	effects := &pb.Effects{Reply: reply, Blanks: blanks}
	for _, s := range c.order {
		if s.read == nil && s.change == nil {
			continue
		}
		i := slices.IndexFunc(effects.Parts, func(part *pb.Part) bool { return part.Group == s.group })
		if i < 0 {
			i, effects.Parts = len(effects.Parts), append(effects.Parts, &pb.Part{Group: s.group})
		}
		part := effects.Parts[i]
		if s.read != nil {
			part.Expects = append(part.Expects, &pb.Expectation{Key: []byte(s.key), Version: s.read.Version})
		}
		if s.change != nil {
			part.Changes = append(part.Changes, s.change)
		}
	}
	return effects
}

func partOf(effects *pb.Effects, group string) *pb.Part {
	for _, part := range effects.GetParts() {
		if part.GetGroup() == group {
			return part
		}
	}
	return &pb.Part{Group: group}
}
