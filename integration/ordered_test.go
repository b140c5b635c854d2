package integration

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/peerproc"
)

const orderedGroup = "log"

var inOrdered = client.InGroup(orderedGroup)

func (p *node) ordered(args ...string) result {
	return p.cli(append(args, "--group", orderedGroup, "--timeout=50s")...)
}

// changesAfter watches through a peer up to a revision, and requires whole transactions.
func (p *node) changesAfter(ctx context.Context, after, last int64, prefix string) (changes []client.Change, err error) {
	for update, err := range p.Client.Watch(ctx, prefix, inOrdered, client.AfterRevision(after)) {
		if err != nil {
			return changes, err
		}
		if len(update.Changes) > 0 && update.Changes[0].Revision <= after {
			return changes, fmt.Errorf("revision %d came again, or in parts", update.Changes[0].Revision)
		}
		changes, after = append(changes, update.Changes...), update.Revision
		if after >= last {
			break
		}
	}
	return changes, ctx.Err()
}

func TestOrderedGroup(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	admin, outsider := n.peers[0], n.add()
	port, err := peerproc.FreePort()
	noErrors(t, err)
	address := fmt.Sprint("127.0.0.1:", port)
	outsider.start("--token", admin.invite(), "--api", address)
	eventually(t, n.whole)
	admin.group("create", orderedGroup, "--consistency=ordered", "--members=p1,p2,p3")

	useOrderedCommands(t, n.peers[1], outsider)
	token := strings.TrimSpace(admin.cli("token", "create", "ci", "--allow", "read@log:b").ok())
	remote, err := client.NewRemote(address, token)
	noErrors(t, err)
	defer remote.Close()
	useOrderedGrants(t, remote, func(args ...string) result {
		return invocation{args: append(args, "--group", orderedGroup, "--timeout=50s"), env: []string{"PEER_API=" + address, "PEER_API_TOKEN=" + token}}.run(t)
	})
	guest := n.addGuest("read@log:b")
	useOrderedGrants(t, guest.Client, guest.ordered)
	guest.stop()
	listOneSnapshot(outsider)
	last := writeWhileTheSequencerDies(t, n)

	// A new member builds its index from a copy, and serves the whole history.
	admin.group("set", orderedGroup, "--members=p1,p4")
	outsider.ordered("get", "a", "--revision=2").prints("one")
	file := filepath.Join(t.TempDir(), "log.kith")
	outsider.ordered("backup", file).ok()
	outsider.ordered("put", "b", "after the backup").ok()

	startedAnew := func(value string) {
		t.Helper()
		admin.ordered("get", "b").prints(value)
		admin.ordered("watch", fmt.Sprint("--after-revision=", last)).fails(3, "restored or recovered")
		version := int64(decode[objectJSON](admin.ordered("put", "c", "x", "--json")).Version)
		if version <= last+1 {
			t.Fatalf("revision %d was given out again after %d", version, last)
		}
		last = version
	}
	admin.cli("restore", file, "--group=main", "--force").fails(2, "always strict")
	admin.cli("restore", file, "--force", "--timeout=50s").ok()
	startedAnew("three")

	admin.group("set", "main", "--members=p1")
	admin.group("set", orderedGroup, "--members=p1,p4")
	admin.ordered("put", "b", "before the loss").ok()
	outsider.Kill()
	eventually(t, func(context.Context) error { return admin.cli("group", "recover", orderedGroup, "--force").err() })
	startedAnew("before the loss")
}

func useOrderedCommands(t *testing.T, member, outsider *node) {
	member.ordered("put", "a", "one").ok()
	for _, p := range []*node{outsider, member} {
		if version := decode[objectJSON](p.ordered("put", "a", "two", "--id=once", "--json")).Version; version != 3 {
			t.Fatalf("the second put has revision %d", version)
		}
	}
	member.ordered("put", "a", "no", "--if-version=2").fails(4)
	outsider.pipe([]byte("steps: [{put: b, value: three}, {delete: a}]"), "txn", "-", "--group", orderedGroup, "--timeout=50s").ok()
	outsider.ordered("call", "n", "counter.add", "5").prints("5\n")
	outsider.ordered("delete", "n").ok()
	outsider.ordered("put", "brief", "x", "--ttl=1s").ok()

	outsider.ordered("get", "a").fails(3)
	outsider.ordered("get", "a", "--revision=3").prints("two")
	outsider.ordered("get", "a", "--revision=99").fails(2, "only reached")
	outsider.cli("history", "a").fails(2, "keeps no history")
	outsider.pipe(make([]byte, api.MaxValueBytes+1), "put", "large", "-", "--group", orderedGroup).fails(2, "at most 4 MiB")
	describe := func(changes []client.Change) (all string) {
		for _, c := range changes {
			all += fmt.Sprintf("%d %s=%s, ", c.Revision, c.Name, c.Value)
		}
		return all
	}
	history := decode[[]client.Change](member.ordered("history", "a", "--json"))
	if got := describe(history); got != "4 a=, 3 a=two, 2 a=one, " || !history[0].Deleted || history[1].Author != outsider.Name {
		t.Fatalf("the history is %+v", history)
	}
	for _, p := range []*node{outsider, member} {
		p.must(func(ctx context.Context) error {
			changes, err := p.changesAfter(ctx, 2, 8, "")
			if got := describe(changes); err == nil && got != "3 a=two, 4 b=three, 4 a=, 5 n=5, 6 n=, 7 brief=x, 8 brief=, " {
				return fmt.Errorf("the changes are %s", got)
			}
			return err
		})
	}
}

// useOrderedGrants takes the client and the commands of a token or guest that may read only b.
func useOrderedGrants(t *testing.T, remote *client.Client, bearing func(args ...string) result) {
	eventually(t, func(context.Context) error { return bearing("get", "b", "--revision=4").err() })
	bearing("get", "a", "--revision=2").fails(1, "read@log:a")
	bearing("history", "a").fails(1, "read@log:a")
	if history := decode[[]client.Change](bearing("history", "b", "--json")); len(history) != 1 || history[0].Author != "" {
		t.Fatalf("it is shown the history %+v", history)
	}
	for update, err := range remote.Watch(t.Context(), "", inOrdered, client.AfterRevision(1)) {
		noErrors(t, err)
		if len(update.Changes) > 1 || len(update.Changes) == 1 && update.Changes[0].Name != "b" {
			t.Fatalf("it is shown the changes %+v", update.Changes)
		}
		if len(update.Changes) == 1 {
			break
		}
	}
}

// listOneSnapshot deletes, between two pages, the object that the second has.
func listOneSnapshot(p *node) {
	const count, perTxn = 1050, 50
	name := func(i int) string { return fmt.Sprintf("many/%04d", i) }
	for first := 0; first < count; first += perTxn {
		txn := &client.Txn{}
		for i := range perTxn {
			txn.Put(name(first+i), nil)
		}
		p.must(func(ctx context.Context) error { _, err := p.Client.Txn(ctx, txn, inOrdered); return err })
	}
	p.must(func(ctx context.Context) error { // these are more than a watch fetches at first
		changes, err := p.changesAfter(ctx, 8, 8+count/perTxn, "many/")
		if err == nil && len(changes) != count {
			return fmt.Errorf("%d changes are watched, of %d", len(changes), count)
		}
		return err
	})
	p.must(func(ctx context.Context) error {
		listed := 0
		for _, err := range p.Client.List(ctx, "many/", inOrdered) {
			if listed++; err == nil && listed == 1 {
				err = p.Client.Delete(ctx, name(count-1), inOrdered)
			}
			if err != nil {
				return err
			}
		}
		if listed != count {
			return fmt.Errorf("%d objects are listed, of %d", listed, count)
		}
		return nil
	})
}

// writeWhileTheSequencerDies kills the second replica under writes, and then the third, and
// then the first. One of them is the sequencer. It returns the last revision.
func writeWhileTheSequencerDies(t *testing.T, n *network) (last int64) {
	outsider := n.peers[3]
	first := int64(decode[objectJSON](outsider.ordered("put", "start", "", "--json")).Version)
	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	defer cancel()
	var acknowledged atomic.Int64
	var stopped atomic.Bool
	var running sync.WaitGroup
	defer running.Wait()
	defer stopped.Store(true)
	for w := range 3 {
		running.Go(func() {
			for i := 0; !stopped.Load(); {
				txn := (&client.Txn{}).Call("pair/x", "counter.add", []byte("1")).Call("pair/y", "counter.add", []byte("1"))
				_, err := outsider.Client.Txn(ctx, txn, inOrdered, client.RequestID(fmt.Sprint("pair-", w, "-", i)))
				for ctx.Err() == nil && (errors.Is(err, api.ErrUnknown) || errors.Is(err, api.ErrUnavailable)) {
					_, err = outsider.Client.Txn(ctx, txn, inOrdered, client.RequestID(fmt.Sprint("pair-", w, "-", i)))
				}
				if err != nil {
					t.Errorf("a write fails: %v", err)
					return
				}
				i++
				acknowledged.Add(1)
			}
		})
	}
	var live []client.Change
	watched := make(chan error, 1)
	go func() {
		for after := first; ; { // as a user would, it resumes if it is cut off
			for update, err := range outsider.Client.Watch(ctx, "pair/", inOrdered, client.AfterRevision(after)) {
				if err != nil && !errors.Is(err, api.ErrUnavailable) {
					watched <- err
					return
				}
				live, after = append(live, update.Changes...), max(after, update.Revision)
				if len(live) > 0 && live[len(live)-1].Deleted {
					watched <- nil
					return
				}
			}
			if ctx.Err() != nil {
				watched <- ctx.Err()
				return
			}
		}
	}()
	progress := func() {
		goal := acknowledged.Load() + 10
		eventually(t, func(context.Context) error {
			if acknowledged.Load() < goal {
				return errors.New("the writes have stopped")
			}
			return nil
		})
	}
	for _, victim := range []*node{n.peers[1], n.peers[2], n.peers[0]} {
		progress()
		victim.Kill()
		progress()
		victim.start()
	}
	stopped.Store(true)
	running.Wait()
	outsider.ordered("delete", "pair/x").ok()
	noErrors(t, <-watched)

	last = first + acknowledged.Load() + 1
	if int64(len(live)) != 2*acknowledged.Load()+1 {
		t.Fatalf("the watch had %d changes after %d transactions", len(live), acknowledged.Load())
	}
	for i, c := range live[:len(live)-1] {
		if count := int64(i/2 + 1); c.Revision != first+count || string(c.Value) != fmt.Sprint(count) {
			t.Fatalf("change %d after revision %d is %+v", i, first, c)
		}
	}
	for _, p := range n.peers[:3] {
		again, err := p.changesAfter(ctx, first, last, "pair/")
		noErrors(t, err)
		if !slices.EqualFunc(again, live, func(a, b client.Change) bool { return a.Revision == b.Revision && string(a.Value) == string(b.Value) }) {
			t.Fatalf("%s has other changes than were watched", p.Name)
		}
	}
	return last
}

func TestUpgradeKeepsTheLastReleaseOutOfOrderedGroups(t *testing.T) {
	if *released == "" {
		t.Skip("needs -released")
	}
	t.Parallel()
	n := startNetwork(t, 2)
	admin, old := n.peers[0], n.addReleased()
	old.start("--token", admin.invite("--role=admin"))
	eventually(t, n.whole)
	admin.cli("group", "create", orderedGroup, "--consistency=ordered", "--members=p1,p3").fails(4, "older release")
	admin.cli("group", "create", orderedGroup, "--consistency=ordered", "--timeout=50s").fails(4, "settings are saved", "older release")
	admin.group("set", orderedGroup, "--members=p1,p2")
	admin.cli("group", "set", orderedGroup, "--add=p3").fails(4, "older release")
	if shown := admin.cli("group", "show", orderedGroup).ok(); strings.Contains(shown, old.Name+" ") {
		t.Fatalf("the last release has a replica:\n%s", shown)
	}

	old.releasedCLI("put", "a", "1", "--group", orderedGroup).ok()
	old.releasedCLI("get", "a", "--group", orderedGroup).prints("1")
	admin.ordered("get", "a", "--revision=2").prints("1")
	old.releasedCLI("watch", "--group", orderedGroup).fails(3, "ordered")

	ordered, strict := filepath.Join(t.TempDir(), "ordered.kith"), filepath.Join(t.TempDir(), "strict.kith")
	admin.ordered("backup", ordered).ok()
	old.releasedCLI("restore", ordered, "--force").fails(2, "newer peer")
	admin.cli("put", "a", "strict").ok()
	admin.cli("backup", strict).ok()
	old.releasedCLI("restore", strict, "--group", orderedGroup, "--force").ok()
	admin.group("set", orderedGroup, "--members=p1,p2")
	admin.ordered("get", "a").prints("strict")
}
