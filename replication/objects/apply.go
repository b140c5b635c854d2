package objects

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	pb "example.com/kith/replication/objects/objectpb"
)

const (
	// ReceiptLife is how long the result of a request with a caller's id is kept.
	ReceiptLife = 24 * time.Hour
	// maxDeadlineEpochs is how far ahead an identity's deadline may be.
	maxDeadlineEpochs = 10_000
)

// Job returns the job that runs a command at a replica. now gives the wall
// time, which decides only when things expire.
func (ops Operations) Job(cmd *pb.Command, now func() time.Time, done func(*pb.Result, error)) *commit.Job {
	var result *pb.Result
	mayHaveApplied := false
	return &commit.Job{
		Run: func(v *commit.View) {
			result = ops.Apply(v, cmd, now())
			mayHaveApplied = mayHaveApplied || result.Reply != nil
		},
		Done: func(err error) {
			// The replica runs a job again when it has lost track of an attempt. If
			// that one committed, its receipt may since have gone with the deadline.
			if err == nil && result.Expired && mayHaveApplied {
				result, err = nil, commit.ErrUnknown
			}
			done(result, err)
		},
		ReadOnly:   !ops.Writes(cmd),
		Repeatable: hasReceipt(cmd.Identity),
		Frees:      frees(cmd),
	}
}

// Apply runs a command in a view, unless its identity has a receipt already.
func (ops Operations) Apply(v *commit.View, cmd *pb.Command, now time.Time) *pb.Result {
	c := &cells{view: v, writer: cmd.GetWriter(), logged: logged{open: ops.openLog, now: now}}
	id := cmd.GetIdentity()
	if !ops.Writes(cmd) {
		c.replyLimit = int(min(cmd.GetMaxReplyBytes(), api.MaxTxnBytes))
		return c.withinLimit(c.conclude(ops.act(c, cmd, now)))
	}
	if !hasReceipt(id) {
		return c.conclude(ops.act(c, cmd, now))
	}
	key, receipt := receiptKey(id), &pb.Receipt{}
	_, found := c.load(key, receipt)
	switch {
	case c.err != nil:
		return c.conclude(nil)
	case found && !bytes.Equal(receipt.Fingerprint, id.Fingerprint):
		reused := api.Errorf(api.ErrInvalid, "the request id %q was used for a different request; choose a new id", id.Id)
		return &pb.Result{Reply: failure(reused), Replayed: true}
	case found:
		return &pb.Result{Reply: receipt.Reply, Replayed: true, Unfinished: c.unfinished(receipt)}
	// Past the deadline the receipt may have been dropped.
	case id.Id == "" && (v.Epoch() > id.Deadline || id.Deadline-v.Epoch() > maxDeadlineEpochs):
		return &pb.Result{Expired: true}
	}
	result := c.conclude(ops.act(c, cmd, now))
	// A failure is kept too, or a delayed copy of the request could still apply.
	if result.Reply != nil {
		v.Put(key, encode(&pb.Receipt{
			Fingerprint: id.Fingerprint, Reply: result.Reply, Written: now.UnixMilli(), Attempt: cmd.GetCommit().GetAttempt(), LastRow: c.logged.lastRow,
		}))
	}
	return result
}

func hasReceipt(id *pb.Identity) bool { return id.GetId() != "" || len(id.GetUnique()) > 0 }

func receiptKey(id *pb.Identity) string {
	if id.Id != "" {
		return receiptPrefix + id.Id
	}
	return commit.EphemeralKey(id.Deadline, id.Unique)
}

// conclude undoes the writes of a command that did not succeed.
func (c *cells) conclude(result *pb.Result) *pb.Result {
	switch {
	case errors.Is(c.err, errBlocked):
		result = &pb.Result{BlockedBy: c.blocker}
	case errors.Is(c.err, ErrBehind):
		result = &pb.Result{Behind: true}
	case c.err != nil:
		result = &pb.Result{Reply: failure(c.err)}
	case !result.Conflict && result.Reply.GetError() == "":
		if c.logged.log != nil {
			c.logged.lastRow = c.logged.log.Finish()
		}
		return result
	}
	c.view.Rollback()
	return result
}

func failure(err error) *pb.Reply {
	text := strings.ToValidUTF8(err.Error(), "\uFFFD")
	if text == "" {
		text = "the operation failed"
	}
	// A reply is final, so its kind must not tell the caller to repeat the request.
	code := api.Code(err)
	if code == api.Code(api.ErrUnavailable) || code == api.Code(api.ErrUnknown) {
		code = 0
	}
	return &pb.Reply{Code: code, Error: text}
}

// ReplyError returns the failure that a reply holds, if any.
func ReplyError(reply *pb.Reply) error {
	if reply.GetError() == "" {
		return nil
	}
	return api.FromCode(reply.Code, reply.Error)
}

func (ops Operations) act(c *cells, cmd *pb.Command, now time.Time) *pb.Result {
	switch action := cmd.GetAction().(type) {
	case *pb.Command_Run:
		if ops.Brief(action.Run) {
			return ops.run(c, action.Run, now)
		}
	case *pb.Command_Read:
		if action.Read.GetWriters() {
			return c.readWriters(action.Read.Keys)
		}
		return c.readAll(action.Read.GetKeys())
	case *pb.Command_List:
		return c.list(action.List)
	case *pb.Command_Commit:
		return c.commit(action.Commit)
	case *pb.Command_Begin:
		return c.begin(action.Begin)
	case *pb.Command_Hold:
		return c.hold(action.Hold)
	case *pb.Command_Decide:
		return c.decide(action.Decide)
	case *pb.Command_Resolve:
		return c.resolve(action.Resolve, now)
	case *pb.Command_Forget:
		return c.forget(action.Forget, now)
	case *pb.Command_Expire:
		return c.expire(action.Expire, now)
	case *pb.Command_Recall:
		return c.recall(action.Recall.GetId())
	case *pb.Command_Program:
		return c.runProgram(action.Program)
	}
	c.fail(errors.New("the replica does not know this request; upgrade its peer"))
	return nil
}

// run evaluates a brief transaction, and applies it.
func (ops Operations) run(c *cells, txn *kithv1.TxnRequest, now time.Time) *pb.Result {
	read := func(_, key string) (*pb.Entry, error) {
		if needsValue(txn, key[len(UserPrefix):]) || !strings.HasPrefix(key, UserPrefix) {
			return c.read(key), c.err
		}
		return c.stat(key), c.err
	}
	e := &evaluation{ctx: context.Background(), ops: ops, txn: txn, now: now, copy: NewCopy(read), paged: ops.pagedIn(c, txn)}
	effects, err := e.effects()
	if err != nil || c.err != nil { // the one comes from the other
		return nil
	}
	result := c.commit(&pb.Commit{Part: partOf(effects, txn.Group), Reply: effects.Reply, Blanks: effects.Blanks})
	if effects.Reply.Error == "" {
		e.paged.store()
	}
	return result
}

// needsValue reports whether a transaction does more with an object than replace
// it, or test its version.
func needsValue(txn *kithv1.TxnRequest, name string) bool {
	return slices.ContainsFunc(txn.Steps, func(s *kithv1.Step) bool {
		return s.GetName() == name && s.GetPut() == nil && s.GetDelete() == nil
	}) || slices.ContainsFunc(txn.Conditions, func(c *kithv1.Condition) bool {
		_, compares := c.GetTest().(*kithv1.Condition_Value)
		return compares && c.Name == name
	})
}

// Writes reports whether a command may change anything.
func (ops Operations) Writes(cmd *pb.Command) bool {
	switch action := cmd.GetAction().(type) {
	case *pb.Command_Read, *pb.Command_List, *pb.Command_Recall:
		return false
	case *pb.Command_Decide:
		return action.Decide.GetAbort()
	case *pb.Command_Program:
		return action.Program.GetMode() >= pb.Program_MODE_WRITE
	case *pb.Command_Run:
		return hasReceipt(cmd.Identity) || ops.MayWrite(action.Run)
	case *pb.Command_Commit:
		return hasReceipt(cmd.Identity) || len(action.Commit.GetAttempt()) > 0 || len(action.Commit.GetPart().GetChanges()) > 0
	}
	return true
}

// frees reports whether a command must get through on a disk that is low.
func frees(cmd *pb.Command) bool {
	switch action := cmd.GetAction().(type) {
	case *pb.Command_Decide, *pb.Command_Resolve, *pb.Command_Forget, *pb.Command_Expire:
		return true
	case *pb.Command_Program:
		return action.Program.GetMode() == pb.Program_MODE_FREE
	case *pb.Command_Run:
		for _, step := range action.Run.GetSteps() {
			if step.GetDelete() == nil {
				return false
			}
		}
		return true
	case *pb.Command_Commit: // the system's own records are small, and repair needs them
		changes := action.Commit.GetPart().GetChanges()
		return len(changes) > 0 && strings.HasPrefix(string(changes[0].GetKey()), SystemPrefix)
	}
	return false
}

// commit applies the part of a run that lies in this group.
func (c *cells) commit(m *pb.Commit) *pb.Result {
	if !c.holds(m.GetPart().GetExpects()) || len(m.GetAttempt()) > 0 && !c.commitRecord(m) {
		return &pb.Result{Conflict: true}
	}
	var written []*pb.Entry
	for _, change := range m.GetPart().GetChanges() {
		written = append(written, &pb.Entry{Key: change.GetKey(), Version: c.change(change)})
	}
	return &pb.Result{Reply: fillBlanks(m.GetReply(), m.GetBlanks(), m.GetPart().GetGroup(), written)}
}

const (
	// MaxPage is the most objects in one page of a list.
	MaxPage = 1000
	// pageBytes ends a page. It counts what is read, which may be more than is returned.
	pageBytes = 8 << 20
)

func (c *cells) readAll(keys [][]byte) *pb.Result {
	result, size := &pb.Result{Reply: &pb.Reply{}}, 0
	for _, key := range keys {
		entry := c.read(string(key))
		size += len(entry.Value)
		if size > api.MaxTxnBytes {
			c.fail(errReadTooMuch)
			break
		}
		result.Entries = append(result.Entries, entry)
	}
	return result
}

func (c *cells) list(m *pb.List) *pb.Result {
	result, size := &pb.Result{Reply: &pb.Reply{}}, 0
	limit := int(min(m.GetLimit()-1, MaxPage-1) + 1) // 0 wraps to the most
	maxBytes := int(min(cmp.Or(m.GetPageBytes(), pageBytes), pageBytes))
	pieced := map[int]*pb.Cell{} // by index of the entry; nothing may be read during a scan
	next := c.view.Scan(string(m.GetStart()), string(m.GetEnd()), func(key string, o commit.Object) bool {
		cell := &pb.Cell{}
		if strings.HasPrefix(key, recordPrefix) {
			cell.Value = o.Value // for FinishAll
		} else {
			c.decode(key, o.Value, cell)
		}
		if entry := entryOf(key, withVersion(cell, o.Version)); c.clear(cell, false) && !cell.Missing {
			entry.Size = uint64(valueSize(cell)) + cell.Manifest.GetSize()
			if !m.Values {
				entry.Value, entry.Manifest = nil, nil
			} else if len(cell.Pieces) > 0 {
				pieced[len(result.Entries)], size = cell, size+valueSize(cell)
			}
			result.Entries = append(result.Entries, entry)
		}
		size += len(o.Value)
		return c.err == nil && len(result.Entries) < limit && size < maxBytes
	})
	for i, entry := range result.Entries {
		if cell := pieced[i]; cell != nil {
			entry.Value = c.withValue(string(entry.Key), cell).Value
		}
	}
	result.Next = []byte(next)
	return result
}

// recall returns a request's receipt as Replayed, or an empty reply.
func (c *cells) recall(id string) *pb.Result {
	receipt := &pb.Receipt{Reply: &pb.Reply{}}
	_, found := c.load(receiptPrefix+id, receipt)
	return &pb.Result{Reply: receipt.Reply, Replayed: found, Unfinished: c.unfinished(receipt)}
}

// Visible returns objects as this replica has them, whatever their marks.
func Visible(v *commit.View, key string) (*pb.Entry, error) {
	return VisibleUpTo(v, key, math.MaxInt)
}

// VisibleUpTo is Visible that returns nil for a value of more than so many bytes.
func VisibleUpTo(v *commit.View, key string, maxBytes int) (*pb.Entry, error) {
	c := &cells{view: v}
	cell := c.cell(key)
	if valueSize(cell) > maxBytes {
		return nil, c.err
	}
	entry := c.withValue(key, cell)
	return entry, c.err
}
