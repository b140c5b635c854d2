package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"example.com/kith/api/client"
)

func TestExportImportAndDeleteByPrefix(t *testing.T) {
	t.Parallel()
	p := startNetwork(t, 1).peers[0]
	p.group("create", "copy", "--replicas=1")
	var many strings.Builder
	for i := range 1100 {
		fmt.Fprintf(&many, `{"name": "app/n%04d", "value": "%d"}`+"\n", i, i)
	}
	many.WriteString("\n" + `{"name": "app/n1099", "value": "the later line"}` + "\n" + `{"name": "app/old", "value": "", "expires": "2001-01-01T00:00:00Z"}`)
	p.pipe([]byte(many.String()), "import", "-").prints("Imported 1101 objects, and left out 1 that had expired.\n")
	large := largeValue(5)[:5<<20]
	p.pipe(large, "put", "app/large", "-", "--timeout=50s").ok()
	p.pipe([]byte("\x00\xff\x1b[2J"), "put", "app/bytes", "-", "--ttl=1h").ok()
	p.cli("put", "app/\"é\u202e", "two\r\nlines").ok()
	p.cli("put", "app/empty", "").ok()
	p.cli("put", "other", "stays").ok()

	exported := p.cli("export", "app/", "--timeout=50s").ok()
	if strings.Count(exported, "\n") != 1104 || strings.ContainsAny(exported, "\x1b\u202e") {
		t.Fatalf("the export has %d lines, or a control character", strings.Count(exported, "\n"))
	}
	resaved, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(exported, "\n", "\r\n"))
	file := filepath.Join(t.TempDir(), "app.jsonl")
	noErrors(t, err, os.WriteFile(file, []byte(resaved), 0o600))
	p.cli("import", file, "--group=copy", "--timeout=50s", "--json").prints(`{"imported":1104,"expired":0}` + "\n")
	p.hasLarge(large, "app/large", "--group=copy")
	for name, value := range map[string]string{"app/bytes": "\x00\xff\x1b[2J", "app/\"é\u202e": "two\r\nlines", "app/empty": "", "app/n1099": "the later line"} {
		p.holds(name, value, "--group=copy")
	}
	original, copied := decode[client.Object](p.cli("get", "app/bytes", "--json")), decode[client.Object](p.cli("get", "app/bytes", "--json", "--group=copy"))
	if original.Expires.IsZero() || copied.Expires.Sub(original.Expires).Abs() > patience {
		t.Errorf("it expired at %v, and its copy does at %v", original.Expires, copied.Expires)
	}

	p.pipe([]byte(`{"name":"a","value":"1"}`+"\n"+`{"name":"b","valeu":"2"}`+"\n"+`{"name":"c","value":"3"}`), "import", "-").
		fails(2, "line 2", "valeu", "before it were applied (1 object)")
	p.holds("a", "1")
	p.cli("get", "c").fails(3)
	p.cli("import", file, "--group=absent").fails(3, "line 1")

	for _, args := range [][]string{{"export"}, {"import", file}, {"delete", "--prefix=app/"}} {
		p.cli(append(args, "--group=")...).fails(2, "--group is empty")
	}
	p.cli("delete", "--prefix", "").fails(2, "--force")
	p.cli("delete", "a", "--prefix", "app/").fails(2, "either")
	p.cli("delete", "--prefix", "app/", "--if-lock=l", "--fence=1").fails(4, "0 objects")
	p.cli("delete", "--prefix", "app/", "--timeout=50s").prints("Deleted 1104 objects.\n")
	p.holds("other", "stays")
	p.cli("delete", "--prefix", "", "--force", "--json").prints(`{"deleted":2}` + "\n")
}

func TestABackupOfAllGroupsCutsNoTransaction(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	n.awaitReplicas(3)
	admin, member, dir := n.peers[0], n.peers[1], filepath.Join(t.TempDir(), "nightly")
	admin.group("create", "a", "--members=p1")
	admin.group("create", "b", "--members=p2,p3")
	admin.group("create", "notes", "--consistency=causal")
	member.cli("put", "note", "saved", "--group=notes").ok()
	member.cli("put", "k", "saved").ok()

	const writers = 4
	var moved atomic.Int64
	var writing sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer writing.Wait()
	defer stop()
	for w := range writers {
		writing.Go(func() {
			name, primary := fmt.Sprint("n", w), []string{"a", "b"}[w%2]
			for ctx.Err() == nil {
				txn := new(client.Txn).Call(name, "counter.add", []byte("1"), client.InGroup("a")).Call(name, "counter.add", []byte("1"), client.InGroup("b"))
				if _, err := n.peers[w%3].Client.Txn(ctx, txn, client.InGroup(primary)); err == nil {
					moved.Add(1)
				}
			}
		})
	}
	var before int64
	for range 2 { // the second replaces the first
		least := moved.Load() + 20
		eventually(t, func(context.Context) error {
			if before = moved.Load(); before < least {
				return errors.New("the writers have hardly begun")
			}
			return nil
		})
		if saved := decode[[]client.BackupSummary](member.cli("backup", "--all", dir, "--json")); len(saved) != 4 {
			t.Fatalf("saved %+v", saved)
		}
	}
	stop()
	writing.Wait()
	admin.cli("put", "k", "later").ok()
	admin.cli("put", "new", "later", "--group=notes").ok()

	admin.cli("restore", dir).fails(4, "nothing was restored", "--force")
	admin.cli("restore", dir, "--force").ok()
	fresh := startNetwork(t, 1).peers[0]
	fresh.cli("restore", dir).ok()
	for _, p := range []*node{admin, fresh} {
		p.holds("k", "saved")
		p.holds("note", "saved", "--group=notes")
		p.cli("get", "new", "--group=notes").fails(3)
		var sum int64
		for w := range writers {
			count := func(group string) string {
				return strings.TrimSpace(p.cli("call", fmt.Sprint("n", w), "counter.add", "0", "--group", group).ok())
			}
			inA, inB := count("a"), count("b")
			if inA != inB {
				t.Errorf("writer %d has %s in a, and %s in b", w, inA, inB)
			}
			added, _ := strconv.ParseInt(inA, 10, 64)
			sum += added
		}
		if sum < before {
			t.Errorf("%d transactions were acknowledged before the backup, which has %d", before, sum)
		}
	}
}

func TestARestoreOfAllThatCannotFinishDoesNotBegin(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 2)
	admin, dir := n.peers[0], t.TempDir()
	admin.group("create", "pay", "--replicas=1")
	admin.cli("put", "k", "saved").ok()
	admin.cli("backup", "--all", dir).ok()
	admin.cli("put", "k", "later").ok()

	admin.group("set", "pay", "--only=p2")
	admin.cli("restore", dir, "--force").fails(1, "kept only on p2", "nothing was restored")
	admin.cli("group", "delete", "pay").ok()
	admin.group("create", "pay", "--replicas=1", "--consistency=causal")
	admin.cli("restore", dir, "--force").fails(2, "is now causal", "nothing was restored")
	admin.holds("k", "later")
}

func TestShowingALockCheckingHealthAndCompleting(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 2)
	p1, p2 := n.peers[0], n.peers[1]
	p1.cli("lock", "deploy", "--show").prints("The lock deploy is free.\n")
	lease, err := p2.Client.Lock(t.Context(), "deploy")
	noErrors(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var waiting sync.WaitGroup
	waiting.Go(func() { _, _ = p1.Client.Lock(ctx, "deploy") })
	eventually(t, func(context.Context) error {
		lock := decode[client.LockState](p1.cli("lock", "deploy", "--show", "--json"))
		if lock.Holder == nil || lock.Holder.Peer.Name != "p2" || lock.Holder.Since.IsZero() || len(lock.Waiters) != 1 || lock.Waiters[0].Peer.Name != "p1" {
			return fmt.Errorf("%+v", lock)
		}
		return nil
	})
	if shown := p2.cli("lock", "deploy", "--show").ok(); !strings.Contains(shown, "held by p2, since") || !strings.Contains(shown, "place 1: p1") {
		t.Errorf("it shows %q", shown)
	}
	stop()
	waiting.Wait()
	noErrors(t, lease.Release(t.Context()))

	p2.cli("resource", "add", "wiki", "--port=8080").ok()
	p2.cli("resource", "add", "widget").ok()
	eventually(t, func(context.Context) error {
		if offered := p1.cli("__complete", "forward", "w").ok(); offered != "wiki\n:4\n" {
			return fmt.Errorf("it offers %q", offered)
		}
		return nil
	})
	p1.cli("__complete", "forward", "wiki", "--peer", "").prints("p1\np2\n:4\n")

	eventually(t, func(context.Context) error { return p2.cli("doctor", "--check").err() })
	p1.Kill()
	p2.awaitState(p1, client.Dead)
	p2.cli("doctor", "--timeout=50s").ok()
	if r := p2.cli("doctor", "--check", "--timeout=50s"); r.code != 1 || !strings.Contains(r.stdout, "problem: ") {
		t.Errorf("with a problem: %s", r)
	}
}
