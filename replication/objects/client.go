package objects

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/wire"
	pb "example.com/kith/replication/objects/objectpb"
)

// Cluster is how a Client reaches groups, and waits.
type Cluster interface {
	// RunHere runs a command at this peer's own replica. It returns ErrElsewhere
	// if it has not applied it, and another replica should.
	RunHere(ctx context.Context, group string, cmd *pb.Command) (*pb.Result, error)
	// Forward sends a command to the group's replicas until one answers. doubt
	// says that a copy of it is unaccounted for, and may yet apply.
	Forward(ctx context.Context, group string, cmd *pb.Command) (result *pb.Result, doubt bool, err error)
	// Epoch returns a recent epoch of the group.
	Epoch(ctx context.Context, group string) (uint32, error)

	Now() time.Time
	Random() uint64
	Sleep(ctx context.Context, d time.Duration) error
	// Parallel calls fn(0) to fn(n-1) concurrently, and waits for all.
	Parallel(n int, fn func(i int))
	// Background runs fn for a limited time, or drops it if too much is running.
	Background(fn func(ctx context.Context))
}

// ErrElsewhere is RunHere's way of passing a command on.
var ErrElsewhere = errors.New("the command belongs at another replica")

// ErrConflict means that a run was based on stale objects, and had no effect.
var ErrConflict = api.Errorf(api.ErrUnavailable, "the transaction kept conflicting with others until time ran out; try again")

// Client makes requests of any group.
type Client struct {
	Cluster    Cluster
	Operations Operations
	// Author, if set, is stored with the objects that it writes.
	Author Author
	// WallClock, if set, is where times to live are counted from, instead of Cluster.Now.
	WallClock func() time.Time
	// Orphaned, if set, is told of marks in a group that were dropped because their
	// primary group had been deleted or started anew.
	Orphaned func(group, primary string)
}

func (c *Client) wallTime() time.Time {
	if c.WallClock == nil {
		return c.Cluster.Now()
	}
	return c.WallClock()
}

// Request is one logical request, which applies at most once however often its
// commands are sent. It is not safe for concurrent use.
type Request struct {
	identity *pb.Identity
	started  time.Time
	// doubt is set once a copy is unaccounted for. From then on only a receipt
	// can tell that the request has not been applied.
	doubt bool
}

// NewRequest returns a request that gets an identity when it first needs one.
func (c *Client) NewRequest() *Request { return &Request{started: c.Cluster.Now()} }

// RequestFor returns the request for a transaction, under its id if it has one.
func (c *Client) RequestFor(txn *kithv1.TxnRequest) *Request {
	r := c.NewRequest()
	if txn.RequestId != "" {
		r.identity = &pb.Identity{Id: txn.RequestId, Fingerprint: fingerprint(txn)}
	}
	return r
}

func fingerprint(txn *kithv1.TxnRequest) []byte {
	raw, _ := proto.MarshalOptions{Deterministic: true}.Marshal(&kithv1.TxnRequest{Conditions: txn.Conditions, Steps: txn.Steps})
	hash := sha256.Sum256(raw)
	return hash[:12]
}

// Doubt notes that somebody else may commit the request.
func (r *Request) Doubt() { r.doubt = true }

// Failed returns the error with which the request ends after err.
func (r *Request) Failed(err error) error {
	if r.doubt && !errors.Is(err, api.ErrUnknown) {
		return api.Errorf(api.ErrUnknown, "the outcome is unknown: %v", err)
	}
	return err
}

// Do runs a command in a group. The result has a reply, or is a conflict.
func (c *Client) Do(ctx context.Context, r *Request, group string, cmd *pb.Command) (*pb.Result, error) {
	for {
		result, err := c.send(ctx, r, group, cmd)
		switch {
		case err != nil:
			return nil, r.Failed(err)
		case result.Expired && r.doubt:
			return nil, api.Errorf(api.ErrUnknown, "the outcome is unknown: the request was under way for too long")
		case result.Expired: // its deadline came from an old epoch
			r.identity = nil
			err = c.Cluster.Sleep(ctx, time.Millisecond)
		case result.TooLarge != 0:
			return nil, TooLarge(result.TooLarge)
		case result.BlockedBy != nil:
			err = c.unblock(ctx, group, result.BlockedBy, r.started)
		case result.Unfinished != nil:
			if _, err := c.install(ctx, result.Unfinished.Attempt, result.Unfinished.Groups); err != nil {
				return nil, err
			}
			return result, nil
		default:
			return result, nil
		}
		if err != nil {
			return nil, r.Failed(notApplied(err))
		}
	}
}

// notApplied describes the failure of a step that is not the request's commit.
func notApplied(err error) error {
	if api.Code(err) == 0 || errors.Is(err, api.ErrUnknown) {
		// Whatever became of the step, the request's own outcome is known.
		return api.Errorf(api.ErrUnavailable, "the request could not be completed: %s", strings.TrimPrefix(err.Error(), "the outcome is unknown: "))
	}
	return err
}

// deadlineSlack is how many epochs an identity outlasts its request's timeout by.
const deadlineSlack = 8

func (c *Client) send(ctx context.Context, r *Request, group string, action *pb.Command) (*pb.Result, error) {
	cmd := &pb.Command{Identity: r.identity, Action: action.Action, MaxReplyBytes: replyLimit(ctx, action), Writer: c.writerOf(ctx, action)}
	result, err := c.Cluster.RunHere(ctx, group, cmd)
	if !errors.Is(err, ErrElsewhere) {
		return result, err
	}
	writes := c.Operations.Writes(cmd)
	if writes && r.identity == nil && !idempotent(cmd) {
		epoch, err := c.Cluster.Epoch(ctx, group)
		if err != nil {
			return nil, err
		}
		r.identity = &pb.Identity{Unique: c.unique(), Deadline: epoch + deadlineSlack + c.epochsLeft(ctx)}
		cmd = &pb.Command{Identity: r.identity, Action: action.Action, Writer: cmd.Writer}
	}
	result, doubt, err := c.Cluster.Forward(ctx, group, cmd)
	r.doubt = r.doubt || doubt && writes
	return result, err
}

// idempotent reports whether a late copy of the command does no harm.
func idempotent(cmd *pb.Command) bool {
	switch cmd.Action.(type) {
	case *pb.Command_Decide, *pb.Command_Resolve, *pb.Command_Forget, *pb.Command_Expire:
		return true
	}
	return false
}

func (c *Client) epochsLeft(ctx context.Context) uint32 {
	const shortestEpoch = 10 * time.Second
	deadline, _ := ctx.Deadline()
	return uint32(min(max(deadline.Sub(c.Cluster.Now())/shortestEpoch, 0), maxDeadlineEpochs/2))
}

func (c *Client) unique() []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, c.Cluster.Random()), c.Cluster.Random())
}

// Once runs a command that is a request of its own, and fails if its reply does.
func (c *Client) Once(ctx context.Context, group string, cmd *pb.Command) (*pb.Result, error) {
	result, err := c.Do(ctx, c.NewRequest(), group, cmd)
	if err != nil {
		return nil, err
	}
	return result, ReplyError(result.Reply)
}

// ReadCommand returns the command that reads objects.
func ReadCommand(keys ...string) *pb.Command {
	return &pb.Command{Action: &pb.Command_Read{Read: &pb.Read{Keys: wire.Bytes(keys)}}}
}

// Read returns the latest state of each of some objects of one group.
func (c *Client) Read(ctx context.Context, group string, keys ...string) ([]*pb.Entry, error) {
	result, err := c.Once(ctx, group, ReadCommand(keys...))
	if err != nil {
		return nil, err
	}
	if len(result.Entries) != len(keys) {
		return nil, errors.New("a replica answered a read with the wrong number of objects")
	}
	return result.Entries, nil
}

// Reader returns a Reader of the latest state.
func (c *Client) Reader(ctx context.Context) Reader {
	return func(group, key string) (*pb.Entry, error) {
		entries, err := c.Read(ctx, group, key)
		if err != nil {
			return nil, err
		}
		return entries[0], nil
	}
}

// Txn runs a transaction until it commits, and returns its reply.
func (c *Client) Txn(ctx context.Context, r *Request, txn *kithv1.TxnRequest) (*pb.Reply, error) {
	if !c.Operations.Brief(txn) {
		return c.Retry(ctx, r, txn.Group, func() (*pb.Effects, error) { return c.Evaluate(ctx, txn, c.Reader(ctx)) })
	}
	run := txn
	if txn.RequestId != "" { // the command's identity carries it
		run = &kithv1.TxnRequest{Group: txn.Group, Conditions: txn.Conditions, Steps: txn.Steps}
	}
	result, err := c.Do(ctx, r, txn.Group, &pb.Command{Action: &pb.Command_Run{Run: run}})
	return result.GetReply(), err
}

// Evaluate runs a transaction on a private copy, and fails if that could not be read.
func (c *Client) Evaluate(ctx context.Context, txn *kithv1.TxnRequest, read Reader) (*pb.Effects, error) {
	ctx = WithComputation(ctx, nil)
	e := &evaluation{ctx: ctx, ops: c.Operations, txn: txn, now: c.wallTime(), copy: NewCopy(read), checkpoints: checkpoints{client: c}}
	effects, failed := e.effects()
	if err := checkChanges(ctx, effects); err != nil {
		effects = e.copy.Effects(nil, nil, err)
	}
	e.dropCheckpoint(effects)
	// An operation that was cut short has no result, not even its error.
	if failed == nil && ctx.Err() != nil {
		failed = api.Errorf(api.ErrUnavailable, "the operation did not finish in time; raise --timeout")
	}
	return effects, failed
}

// Retry runs and commits until a run is based on current objects.
func (c *Client) Retry(ctx context.Context, r *Request, primary string, run func() (*pb.Effects, error)) (*pb.Reply, error) {
	for tries := 0; ; tries++ {
		began := c.Cluster.Now()
		if effects, err := run(); err == nil {
			if reply, err := c.Commit(ctx, r, primary, effects); !errors.Is(err, ErrConflict) {
				return reply, err
			}
		} else if !errors.Is(err, ErrConflict) { // a checkpoint finds a conflict early
			return nil, r.Failed(notApplied(err))
		}
		if c.BackOff(ctx, c.Cluster.Now().Sub(began), tries) != nil {
			return nil, r.Failed(ErrConflict)
		}
	}
}

// BackOff waits for a random multiple of the time that a lost attempt took.
func (c *Client) BackOff(ctx context.Context, took time.Duration, tries int) error {
	limit := min(max(took, time.Millisecond)*time.Duration(min(tries, 4)), 500*time.Millisecond)
	return c.Cluster.Sleep(ctx, time.Duration(c.Cluster.Random()%uint64(limit+1)))
}

// Recall returns the reply that is recorded under a request id, or nil.
func (c *Client) Recall(ctx context.Context, group, id string) (*pb.Reply, error) {
	result, err := c.Do(ctx, c.NewRequest(), group, &pb.Command{Action: &pb.Command_Recall{Recall: &pb.Recall{Id: id}}})
	if !result.GetReplayed() {
		return nil, err
	}
	return result.Reply, nil
}

// ListAll returns the objects under a prefix with their values, page by page.
func (c *Client) ListAll(ctx context.Context, group, prefix string) (entries []*pb.Entry, err error) {
	for from := prefix; from != ""; {
		result, err := c.Once(ctx, group, ListCommand(prefix, from, 0, true))
		if err != nil {
			return nil, err
		}
		entries, from = append(entries, result.Entries...), string(result.Next)
	}
	return entries, nil
}
