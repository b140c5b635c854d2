package objects

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	pb "example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/types"
)

type memoryDisk map[string][]byte

func (d memoryDisk) Get(key string) ([]byte, bool, error) {
	value, found := d[key]
	return value, found, nil
}

func (d memoryDisk) Scan(start, end string, visit func(string, []byte) bool) error {
	for _, key := range slices.Sorted(maps.Keys(d)) {
		if start <= key && key < end && !visit(key, d[key]) {
			break
		}
	}
	return nil
}

func (d memoryDisk) store(writes []commit.Write) {
	for _, w := range writes {
		d[w.Key] = w.Value
		if w.Delete {
			delete(d, w.Key)
		}
	}
}

// cluster has the groups "a" and "b", of one real replica each, and runs
// everything in turn on virtual time.
type cluster struct {
	*Client
	t     *testing.T
	now   time.Time
	nodes map[string]*commit.Node
	disks map[string]memoryDisk
	// forward, if set, stands between the client and the replicas.
	forward func(group string, cmd *pb.Command) (result *pb.Result, doubt bool, err error)
	// epochLag is how old the next answer of Epoch is.
	epochLag uint32
	// backwards reverses the order in which Parallel runs things.
	backwards bool
}

const foundingEpoch = 1000

func newCluster(t *testing.T, custom map[string]types.Op) *cluster {
	ops, err := NewOperations(custom)
	if err != nil {
		t.Fatal(err)
	}
	c := &cluster{t: t, now: time.Unix(1e9, 0), nodes: map[string]*commit.Node{}, disks: map[string]memoryDisk{}}
	c.Client = &Client{Cluster: c, Operations: ops}
	for _, group := range []string{"a", "b"} {
		self, disk := commit.Addr{Peer: "peer", Replica: 1}, memoryDisk{}
		_, writes := commit.Found(self, foundingEpoch, 0)
		disk.store(writes)
		c.disks[group] = disk
		if c.nodes[group], err = commit.New(commit.Options{Self: self, Boot: 1, Disk: disk, Rand: rand.New(rand.NewPCG(1, 1))}, c.now); err != nil {
			t.Fatal(err)
		}
	}
	return c
}

// apply runs a command at the group's replica.
func (c *cluster) apply(group string, cmd *pb.Command) (result *pb.Result, err error) {
	node, done := c.nodes[group], false
	if node == nil {
		return nil, api.Errorf(api.ErrNotFound, "no such group")
	}
	node.Advance(c.now)
	node.Submit(c.Operations.Job(cmd, c.Now, func(r *pb.Result, e error) { result, err, done = r, e, true }))
	// It also finishes what the replica does of its own accord, before time moves on.
	for turn := 0; ; turn++ {
		out, broken := node.Flush()
		if broken != nil || turn > 1000 {
			c.t.Fatalf("the replica is stuck: %v", broken)
		}
		c.disks[group].store(slices.Concat(out.Writes...))
		if len(out.Writes) > 0 {
			node.Synced()
		} else if done {
			return result, err
		} else if wake, ok := node.NextWake(); ok {
			c.now = wake
			node.Advance(wake)
		}
	}
}

func (c *cluster) RunHere(context.Context, string, *pb.Command) (*pb.Result, error) {
	return nil, ErrElsewhere
}

func (c *cluster) Forward(_ context.Context, group string, cmd *pb.Command) (*pb.Result, bool, error) {
	if c.forward != nil {
		return c.forward(group, cmd)
	}
	result, err := c.apply(group, cmd)
	return result, false, err
}

func (c *cluster) Epoch(_ context.Context, group string) (uint32, error) {
	lag := c.epochLag
	c.epochLag = 0
	return c.nodes[group].Status().Config.Epoch - lag, nil
}

func (c *cluster) Now() time.Time { return c.now }

func (c *cluster) Random() uint64 { return rand.Uint64() }

func (c *cluster) Sleep(_ context.Context, d time.Duration) error {
	c.now = c.now.Add(d)
	return nil
}

func (c *cluster) Parallel(n int, fn func(int)) {
	for i := range n {
		if c.backwards {
			i = n - 1 - i
		}
		fn(i)
	}
}

func (c *cluster) Background(fn func(context.Context)) { fn(c.t.Context()) }

// run runs steps, whose primary group is "a", and returns the last one's value.
func (c *cluster) run(id string, steps ...*kithv1.Step) (string, error) {
	txn := &kithv1.TxnRequest{Group: "a", RequestId: id, Steps: steps}
	reply, err := c.Txn(c.t.Context(), c.RequestFor(txn), txn)
	if err = cmp.Or(err, ReplyError(reply)); err != nil {
		return "", err
	}
	return string(reply.Results[len(steps)-1].Value), nil
}

// gives requires the steps to succeed with this last value.
func (c *cluster) gives(want string, steps ...*kithv1.Step) {
	c.t.Helper()
	if got, err := c.run("", steps...); got != want || err != nil {
		c.t.Fatalf("%v gave %q, %v; want %q", steps, got, err, want)
	}
}

// keys counts the stored keys of one kind.
func (c *cluster) keys(group, prefix string) (count int) {
	_ = c.nodes[group].Peek(func(v *commit.View) {
		scanAll(v, prefix, commit.PrefixEnd(prefix), func(string, commit.Object) bool { count++; return true })
	})
	return count
}

// tidyAfter lets a cleaner of each group look now, and again after a while.
func (c *cluster) tidyAfter(d time.Duration) {
	c.t.Helper()
	cleaners := map[string]*Cleaner{"a": {}, "b": {}}
	for _, wait := range []time.Duration{0, d} {
		c.now = c.now.Add(wait)
		for group, cleaner := range cleaners {
			var cleanup Cleanup
			_ = c.nodes[group].Peek(func(v *commit.View) { cleanup = cleaner.Look(v, group, c.now) })
			c.TidyAttempts(c.t.Context(), group, cleanup)
			if err := c.Expire(c.t.Context(), group, cleanup); err != nil {
				c.t.Fatal(err)
			}
		}
	}
}
