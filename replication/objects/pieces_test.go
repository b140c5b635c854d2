package objects

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/consensus/commit"
	pb "example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/types"
)

// longArray returns a sorted JSON array of 3,000 items and the extra ones, which takes several pages.
func longArray(extra ...string) string {
	items := make([]string, 3000)
	for i := range items {
		items[i] = strconv.Itoa(1_000_000 + i)
	}
	text, _ := json.Marshal(append(items, extra...))
	return string(text)
}

// withPages returns upgraded groups. In each, the queue "q" is longArray("x"), in pages.
func withPages(t *testing.T, ttl time.Duration, custom map[string]types.Op) *cluster {
	c := newCluster(t, custom)
	for group, node := range c.nodes {
		next := proto.CloneOf(node.Status().Config.Current)
		next.Level = commit.Level1
		node.Submit(commit.Reconfiguration(next.Base, next, func(error) {}))
		for node.Status().Config.Current.Level == 0 {
			c.gives("", get(group, "anything"))
		}
		for _, step := range []*kithv1.Step{put("", "q", longArray(), ttl), call("", "q", "queue.push", "x")} {
			if _, err := c.apply(group, runIn(group, step)); err != nil {
				t.Fatal(err)
			}
		}
		if c.keys(group, PiecePrefix) < 3 {
			t.Fatal("the queue is not in pages")
		}
	}
	return c
}

func runIn(group string, steps ...*kithv1.Step) *pb.Command {
	return &pb.Command{Action: &pb.Command_Run{Run: &kithv1.TxnRequest{Group: group, Steps: steps}}}
}

// storeAll brings what "a" has committed to its disk, which waits for the next write.
func (c *cluster) storeAll() { c.gives("", remove("", "absent")) }

// bytesChanged returns the size of the objects that fn changes on a disk.
func (d memoryDisk) bytesChanged(fn func()) (changed int) {
	before := maps.Clone(d)
	fn()
	for key, value := range d {
		if string(before[key]) != string(value) {
			changed += len(value)
		}
	}
	return changed
}

func TestALongQueueIsStillOneArray(t *testing.T) {
	t.Parallel()
	size := func(o types.Object, _ []byte) ([]byte, error) {
		state, _ := o.State()
		return []byte(strconv.Itoa(len(state))), nil
	}
	c := withPages(t, 0, map[string]types.Op{"test.size": size})
	c.storeAll()
	if changed := c.disks["a"].bytesChanged(func() { c.gives("3002", call("", "q", "queue.push", "y")) }); changed > types.PageBytes+1000 {
		t.Errorf("a push wrote %d bytes", changed)
	}
	whole := longArray("x", "y")
	c.gives(whole, get("", "q"))
	c.gives(strconv.Itoa(len(whole)), call("", "q", "test.size", ""))
	for _, values := range []bool{false, true} {
		result, _ := c.apply("a", ListCommand(UserPrefix, "", 0, values))
		if e := result.Entries[0]; len(result.Entries) != 1 || int(e.Size) != len(whole) || (string(e.Value) == whole) != values {
			t.Errorf("a list gave %d entries, of size %d with %d bytes", len(result.Entries), e.Size, len(e.Value))
		}
	}
	compared := runIn("a", call("", "q", "set.has", "y"), call("", "q", "set.remove", "y"), call("", "q", "set.len", ""))
	compared.GetRun().Conditions = []*kithv1.Condition{{Name: "q", Test: &kithv1.Condition_Value{Value: []byte(whole)}}}
	if result, _ := c.apply("a", compared); result.Reply.Error != "" || string(result.Reply.Results[2].Value) != "3001" {
		t.Errorf("got %v", result.Reply)
	}
	if _, err := c.run("", call("", "q", "queue.pop", ""), call("", "empty", "queue.pop", "")); !errors.Is(err, api.ErrNotFound) {
		t.Errorf("got %v", err)
	}
	c.gives(longArray("x", "z"), call("", "q", "queue.push", "z"), get("", "q"))
	// Across groups, one queue is only read and the other is changed.
	c.gives("3001", call("", "q", "queue.push", "zz"), call("b", "q", "queue.len", ""))
	c.gives(longArray("x"), get("b", "q"))
	c.gives("3002", call("", "q", "queue.len", ""), call("b", "q", "queue.push", "y"))
	c.gives(whole, get("b", "q"))
	c.gives(longArray("x", "z", "zz"), get("", "q"))
}

func TestReadingAQueueAsASetLeavesItsOrderAndRepeats(t *testing.T) {
	t.Parallel()
	c := withPages(t, 0, nil)
	c.gives("", put("", "jobs", `["b","a","b"]`, 0))
	c.gives("4", call("", "jobs", "set.has", "c"), call("", "jobs", "queue.push", "c"))
	c.gives("b", call("", "jobs", "set.len", ""), call("", "jobs", "queue.pop", ""))
	c.gives(`["a","b","c"]`, get("", "jobs"))
}

func TestNoPieceOutlivesItsValue(t *testing.T) {
	t.Parallel()
	pop := call("", "q", "queue.pop", "")
	for name, end := range map[string]func(*cluster){
		"deleted":  func(c *cluster) { c.gives("", remove("", "q")) },
		"replaced": func(c *cluster) { c.gives("", put("", "q", "short", 0)) },
		"replaced twice": func(c *cluster) {
			c.gives("", put("", "q", longArray(), 0))
			c.gives("", remove("", "q"))
		},
		"deleted from another group": func(c *cluster) { c.gives("", remove("b", "q"), remove("", "q")) },
		"expired":                    func(c *cluster) { c.tidyAfter(2 * time.Hour) },
		"emptied": func(c *cluster) {
			for i := range 3 {
				c.gives(strconv.Itoa(1_000_999+1000*i), slices.Repeat([]*kithv1.Step{pop}, 1000)...)
			}
			c.gives(`["x"]`, get("", "q"))
		},
	} {
		c := withPages(t, time.Hour, nil)
		end(c)
		if left := c.keys("a", PiecePrefix); left > 0 || name == "deleted from another group" && c.keys("b", PiecePrefix) > 0 {
			t.Errorf("%s: %d pieces are left", name, left)
		}
	}
}

func TestAQueueInPagesKeepsItsLimit(t *testing.T) {
	t.Parallel()
	c, room := withPages(t, 0, nil), api.MaxValueBytes-len(longArray("x", ""))
	if _, err := c.run("", call("", "q", "queue.push", strings.Repeat("y", room+1))); !errors.Is(err, api.ErrInvalid) {
		t.Errorf("a byte too many gave %v", err)
	}
	c.gives("3002", call("", "q", "queue.push", strings.Repeat("y", room)))
}

func TestAGroupWithAnOldMemberHasNoPieces(t *testing.T) {
	t.Parallel()
	c := newCluster(t, nil)
	c.gives("", put("", "q", longArray(), 0))
	c.gives("3001", call("", "q", "queue.push", "x"))
	if c.keys("a", PiecePrefix) > 0 {
		t.Error("it has")
	}
}

// exported returns the users' values, as a build that knows no pieces reads them.
func exported(t *testing.T, export func(func(string, commit.Object) error) error) (map[string]string, error) {
	values := map[string]string{}
	return values, export(func(key string, o commit.Object) error {
		cell := &pb.Cell{}
		if strings.HasPrefix(key, PiecePrefix) {
			t.Errorf("the piece %q was exported", key)
		} else if strings.HasPrefix(key, UserPrefix) && proto.Unmarshal(o.Value, cell) == nil {
			values[key[1:]] = string(cell.Value)
		}
		return nil
	})
}

func TestPiecesOfAnotherMomentAreNeverTakenForTheValue(t *testing.T) {
	t.Parallel()
	c, blob := withPages(t, 0, nil), strings.Repeat("v", 2*types.PageBytes)
	disk, torn := c.disks["a"], map[string]bool{}
	export := func(visit func(string, commit.Object) error) error { return Export(disk, visit) }
	salvage := func(visit func(string, commit.Object) error) error {
		return Salvage(disk, visit, func(key string, kept bool) { torn[key] = kept })
	}
	c.storeAll()
	before := maps.Clone(disk)
	c.gives("3002", put("", "blob", blob, 0), call("", "q", "queue.push", "y"))
	c.storeAll()
	for _, from := range []func(func(string, commit.Object) error) error{export, salvage} {
		if values, err := exported(t, from); err != nil || !maps.Equal(values, map[string]string{"blob": blob, "q": longArray("x", "y")}) || len(torn) > 0 {
			t.Fatalf("got %d values, %v; torn: %v", len(values), err, torn)
		}
	}
	// As at a replica that has caught up with the cells, and not yet with the pieces.
	maps.DeleteFunc(disk, func(key string, _ []byte) bool { return strings.HasPrefix(key, commit.DiskKey(PiecePrefix)) })
	for key, value := range before {
		if strings.HasPrefix(key, commit.DiskKey(PiecePrefix)) {
			disk[key] = value
		}
	}
	for _, name := range []string{"q", "blob"} {
		if got, err := c.run("", get("", name)); err == nil {
			t.Errorf("%s was read, with %d bytes", name, len(got))
		}
	}
	if _, err := exported(t, export); err == nil {
		t.Error("a backup was made")
	}
	if values, _ := exported(t, salvage); !maps.Equal(values, map[string]string{"q": longArray("x")}) || !maps.Equal(torn, map[string]bool{"uq": true, "ublob": false}) {
		t.Errorf("salvaged %d values; torn: %v", len(values), torn)
	}
}

func TestAReadPastItsReplyLimitLearnsTheSize(t *testing.T) {
	t.Parallel()
	c := withPages(t, 0, nil)
	ctx := WithReplyLimit(t.Context(), 1000)
	for _, cmd := range []*pb.Command{ReadCommand("uq"), runIn("a", call("", "q", "set.list", "")), ListCommand(UserPrefix, "", 0, true)} {
		_, err := c.Once(ctx, "a", cmd)
		if size, _ := errors.AsType[TooLarge](err); int(size) < len(longArray()) {
			t.Errorf("%v gave %v", cmd, err)
		}
	}
	if _, err := c.Once(ctx, "a", runIn("a", call("", "q", "queue.len", ""))); err != nil {
		t.Error(err)
	}
}

func TestATransactionReadsABoundedAmount(t *testing.T) {
	t.Parallel()
	value := make([]byte, api.MaxValueBytes)
	private := NewCopy(func(_, _ string) (*pb.Entry, error) { return &pb.Entry{Version: 1, Value: value}, nil })
	for i := range api.MaxTxnObjects {
		if _, err := private.Get("a", UserPrefix+strconv.Itoa(i)); err != nil {
			if !errors.Is(err, api.ErrInvalid) || i*len(value) < api.MaxTxnReadBytes {
				t.Errorf("object %d gave %v", i, err)
			}
			return
		}
	}
	t.Error("it read them all")
}
