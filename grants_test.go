package kith

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/replication/types"
)

// granting is one node that serves tokens, and the client of its operator.
type granting struct {
	*testing.T
	ctx   context.Context
	node  *Node
	admin *client.Client
}

func startGranting(t *testing.T, cfg Config) granting {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	g := granting{T: t, ctx: ctx}
	cfg.API = "127.0.0.1:0"
	g.must(Init(cfg.DataDir))
	node, err := Start(ctx, cfg)
	g.must(nil, err)
	t.Cleanup(func() { g.must(nil, node.Close()) })
	g.node, g.admin = node, node.Client()
	return g
}

func (g granting) run(name string, test func(granting)) {
	g.Run(name, func(t *testing.T) {
		g.T = t
		test(g)
	})
}

func (g granting) must(_ any, err error) {
	g.Helper()
	if err != nil {
		g.Fatal(err)
	}
}

func (g granting) denied(got any, err error) {
	g.Helper()
	if !errors.Is(err, api.ErrDenied) {
		g.Errorf("got %.80v, %v; want a refusal", got, err)
	}
}

func (g granting) absent(got any, err error) {
	g.Helper()
	if !errors.Is(err, api.ErrNotFound) {
		g.Errorf("got %.80v, %v; want not found", got, err)
	}
}

func (g granting) bearer(name, grants string) *client.Client {
	g.Helper()
	token, _, err := g.admin.CreateToken(g.ctx, name, strings.Fields(grants), 0)
	g.must(nil, err)
	c, err := client.NewRemote(g.node.tcpAPI.Addr(), token)
	g.must(nil, err)
	g.Cleanup(func() { c.Close() })
	return c
}

func first[T any](seq iter.Seq2[T, error]) (none T, err error) {
	for item, err := range seq {
		return item, err
	}
	return none, nil
}

func TestAGrantCoversEveryWayToTheData(t *testing.T) {
	t.Parallel()
	cfg := testConfig(t)
	cfg.Operations = map[string]types.Op{"spy.peek": func(o types.Object, name []byte) ([]byte, error) {
		return o.Invoke("", string(name), "counter.get", nil)
	}}
	cfg.Tasks = map[string]TaskConfig{"echo": {Command: []string{"echo"}}, "other": {Command: []string{"echo"}}}
	g := startGranting(t, cfg)
	g.must(g.admin.CreateGroup(g.ctx, "weak", client.GroupSettings{Consistency: api.Causal, Replicas: new(1)}))
	for _, group := range []string{"main", "weak"} {
		for _, name := range strings.Fields("a app/1 app/2 app/3 app0 exact exactly ro/1 secret") {
			g.must(g.admin.Put(g.ctx, name, []byte("7"), client.InGroup(group)))
		}
	}
	const objects = "write:app/* read:ro/* read:exact read:gone"
	c := g.bearer("ci", objects+" "+strings.ReplaceAll(objects, ":", "@weak:")+" lock:mine topic:news task:echo service:wiki query:ping")

	g.run("objects", func(g granting) { checkObjects(g, c) })
	g.run("operations", func(g granting) { checkOperations(g, c) })
	g.run("list and watch", func(g granting) {
		checkListAndWatch(g, c, client.InGroup("main"))
		checkListAndWatch(g, c, client.InGroup("weak"))
	})
	g.run("request ids", func(g granting) { checkRequestIDs(g, c) })
	g.run("services", func(g granting) { checkServices(g, c) })
	g.run("tasks", func(g granting) { checkTasks(g, c) })
	g.run("locks, topics, queries and backups", func(g granting) { checkTheRest(g, c) })
}

func checkObjects(g granting, c *client.Client) {
	g.must(c.Put(g.ctx, "app/1", []byte("7")))
	g.must(c.Get(g.ctx, "ro/1"))
	for _, name := range []string{"secret", "missing", "exactly"} {
		g.denied(c.Get(g.ctx, name))
		g.denied(c.Get(g.ctx, name, client.InGroup("weak")))
		g.denied(c.Download(g.ctx, name))
		g.denied(c.Txn(g.ctx, new(client.Txn).IfValue(name, []byte("7")).Get("app/1")))
		g.denied(c.Txn(g.ctx, new(client.Txn).Get("app/1").Get(name)))
	}
	g.denied(c.Get(g.ctx, "app/1", client.InGroup("unknown")))
	g.denied(c.Txn(g.ctx, new(client.Txn).Get("app/1", client.InGroup("main")), client.InGroup("unknown")))
	g.denied(c.Put(g.ctx, "ro/1", nil))
	g.denied(nil, c.Delete(g.ctx, "ro/1"))
	g.denied(c.Upload(g.ctx, "ro/1", bytes.NewReader(make([]byte, api.MaxValueBytes+1))))
	g.denied(c.Txn(g.ctx, new(client.Txn).Put("app/1", nil).Delete("ro/1")))

	var batch client.Batch
	batch.Get("secret")
	batch.Get("app/1")
	batch.Put("ro/1", nil)
	results, err := c.RunBatch(g.ctx, &batch)
	g.must(nil, err)
	g.denied(results[0].Value, results[0].Err)
	g.denied(nil, results[2].Err)
	if o, err := g.admin.Get(g.ctx, "ro/1"); string(results[1].Value) != "7" || string(o.Value) != "7" {
		g.Errorf("the batch read %+v, and left %q, %v", results[1], o.Value, err)
	}

	large := bytes.Repeat([]byte("x"), api.MaxValueBytes+1)
	g.must(c.Upload(g.ctx, "app/large", bytes.NewReader(large)))
	download, err := c.Download(g.ctx, "app/large")
	g.must(nil, err)
	if got, err := io.ReadAll(download); !bytes.Equal(got, large) {
		g.Errorf("downloaded %d bytes, %v", len(got), err)
	}
	g.must(nil, errors.Join(download.Close(), c.Delete(g.ctx, "app/large")))
}

func checkOperations(g granting, c *client.Client) {
	transfer := func(to string) []byte { return fmt.Appendf(nil, `{"to": %q, "amount": 1}`, to) }
	g.must(c.Call(g.ctx, "ro/1", "counter.get", nil))
	g.must(c.Call(g.ctx, "app/1", "spy.peek", []byte("ro/1")))
	g.must(c.Call(g.ctx, "app/1", "counter.transfer", transfer("app/2"), client.Threads(2)))
	g.denied(c.Call(g.ctx, "ro/1", "counter.add", []byte("1")))
	for _, opt := range []client.Option{client.Threads(0), client.Threads(2), client.Decentralised()} {
		g.denied(c.Call(g.ctx, "app/1", "counter.transfer", transfer("ro/1"), opt))
		g.denied(c.Call(g.ctx, "app/1", "spy.peek", []byte("secret"), opt))
	}
	g.denied(c.Txn(g.ctx, new(client.Txn).Call("app/1", "spy.peek", []byte("secret"))))
	if o, err := c.Get(g.ctx, "app/1"); string(o.Value) != "6" {
		g.Errorf("one transfer left %q, %v", o.Value, err)
	}
	if _, err := c.Call(g.ctx, "app/1", "no.such", nil); !errors.Is(err, api.ErrInvalid) || strings.Contains(err.Error(), "spy") {
		g.Errorf("an unknown operation gave %v", err)
	}
}

func checkListAndWatch(g granting, c *client.Client, in client.Option) {
	for prefix, want := range map[string]string{"": "app/1 app/2 app/3 exact ro/1", "a": "app/1 app/2 app/3", "app/2": "app/2", "exactl": "", "s": ""} {
		var listed, watched []string
		for o, err := range c.List(g.ctx, prefix, in) {
			g.must(nil, err)
			listed = append(listed, o.Name)
		}
		for update, err := range c.Watch(g.ctx, prefix, in) {
			g.must(nil, err)
			for _, change := range update.Changes {
				watched = append(watched, change.Name)
			}
			if update.Current {
				break
			}
		}
		if slices.Sort(watched); strings.Join(listed, " ") != want || !slices.Equal(watched, listed) {
			g.Errorf("under %q it listed %q and watched %q; want %q", prefix, listed, watched, want)
		}
	}
	for after, want := range map[string]string{"a": "app/1", "app/2": "app/3", "app/3": "exact", "exact": "ro/1", "ro/1": ""} {
		if o, err := first(c.List(g.ctx, "", in, client.After(after), client.Limit(1))); o.Name != want || err != nil {
			g.Errorf("after %q came %q, %v; want %q", after, o.Name, err, want)
		}
	}
	for update, err := range c.Watch(g.ctx, "", in) {
		g.must(nil, err)
		if update.Current {
			for _, name := range []string{"secret", "exactly", "ro/1"} {
				g.must(g.admin.Put(g.ctx, name, []byte("8"), in))
			}
		} else if len(update.Changes) == 1 && string(update.Changes[0].Value) == "8" {
			if update.Changes[0].Name != "ro/1" {
				g.Errorf("it saw %+v", update)
			}
			break
		}
	}
	g.denied(first(c.List(g.ctx, "", client.InGroup("unknown"))))
	g.denied(first(c.Watch(g.ctx, "", client.InGroup("unknown"))))
}

func checkRequestIDs(g granting, c *client.Client) {
	rival := g.bearer("rival", "write:app/*")
	for _, id := range []string{"short", strings.Repeat("x", api.MaxNameBytes)} {
		name := fmt.Sprint("app/count", len(id))
		for i, caller := range []*client.Client{g.admin, c, rival} {
			g.absent(caller.Result(g.ctx, id))
			for range 2 {
				g.must(caller.Call(g.ctx, name, "counter.add", []byte("1"), client.RequestID(id)))
			}
			if results, err := caller.Result(g.ctx, id); err != nil || string(results[0].Value) != fmt.Sprint(i+1) {
				g.Errorf("caller %d has the result %+v, %v", i, results, err)
			}
		}
	}
}

func checkServices(g granting, c *client.Client) {
	for _, name := range []string{"db1", "db2", "db3", "wiki", "wiki2"} {
		g.must(nil, g.admin.AddResource(g.ctx, name, map[string]string{"is": name}))
	}
	g.must(c.Locate(g.ctx, "wiki"))
	g.denied(c.Locate(g.ctx, "db1"))
	g.denied(c.Locate(g.ctx, "missing"))
	const ten = "[0,1,2,3,4,5,6,7,8,9]"
	costly := strings.Repeat(ten+".all(x, ", 5) + "x >= 0" + strings.Repeat(")", 5)
	for _, expression := range []string{"", "true // all", `name == "wiki" || attrs.is == "db1" && ` + costly} {
		if found, err := c.Find(g.ctx, expression, 1); err != nil || len(found.Matches) != 1 || found.Matches[0].Name != "wiki" {
			g.Errorf("%q found %+v, %v", expression, found, err)
		}
	}
	if found, err := c.Find(g.ctx, "true) || (true", 0); !errors.Is(err, api.ErrInvalid) {
		g.Errorf("half an expression found %+v, %v", found, err)
	}
}

func checkTasks(g granting, c *client.Client) {
	if _, err := exec.LookPath("echo"); err != nil {
		g.Skip(err)
	}
	spec := client.TaskSpec{Name: "echo", Args: []string{"hello"}}
	theirs, err := g.admin.SubmitTask(g.ctx, spec, client.RequestID("same"))
	g.must(nil, err)
	own, err := c.SubmitTask(g.ctx, spec, client.RequestID("same"))
	g.must(nil, err)
	for _, err := range c.WatchTasks(g.ctx, own.ID) {
		g.must(nil, err)
	}
	if out, err := first(c.TaskOutput(g.ctx, own.ID)); string(out.Stdout) != "hello\n" {
		g.Errorf("its own task printed %q, %v", out.Stdout, err)
	}
	if all, err := c.Tasks(g.ctx, ""); len(all) != 1 || all[0].ID != own.ID || own.ID == theirs.ID {
		g.Errorf("it lists %+v, %v", all, err)
	}
	g.absent(c.Tasks(g.ctx, theirs.ID))
	g.absent(first(c.TaskOutput(g.ctx, theirs.ID)))
	g.absent(first(c.WatchTasks(g.ctx, theirs.ID)))
	g.absent(c.CancelTasks(g.ctx, theirs.ID))
	g.denied(c.SubmitTask(g.ctx, client.TaskSpec{Name: "other"}))
	g.denied(c.SubmitTask(g.ctx, client.TaskSpec{Name: "echo", Object: "app/1"}))
	if _, err := c.SubmitTask(g.ctx, spec, client.ForEach(make([]string, 1001))); !errors.Is(err, api.ErrInvalid) {
		g.Errorf("a batch past its limit gave %v", err)
	}
}

func checkTheRest(g granting, c *client.Client) {
	theirs, err := g.admin.Lock(g.ctx, "theirs")
	g.must(nil, err)
	mine, err := c.Lock(g.ctx, "mine")
	g.must(nil, err)
	g.denied(c.Lock(g.ctx, "theirs", client.Try()))
	g.must(c.Put(g.ctx, "app/1", nil, client.Guard(mine.Fence)))
	g.denied(c.Put(g.ctx, "app/1", nil, client.Guard(theirs.Fence)))
	g.denied(c.Txn(g.ctx, new(client.Txn).IfLock("theirs", theirs.Token).Get("app/1")))
	g.must(nil, errors.Join(mine.Release(g.ctx), theirs.Release(g.ctx)))

	g.must(c.Publish(g.ctx, "news", nil))
	g.must(first(c.Subscribe(g.ctx, []string{"news"}, client.FromOldest())))
	g.denied(c.Publish(g.ctx, "other", nil))
	g.denied(first(c.Subscribe(g.ctx, []string{"news", "other"})))

	g.must(c.Query(g.ctx, "ping", nil, client.Audience{}, func(client.Reply) {}))
	g.denied(c.Query(g.ctx, "info", nil, client.Audience{}, func(client.Reply) {}))
	g.denied(c.Members(g.ctx))
	g.denied(c.Tokens(g.ctx))

	g.denied(c.Backup(g.ctx, "", io.Discard))
	nightly := g.bearer("nightly", "backup:main")
	g.must(nightly.Backup(g.ctx, "", io.Discard))
	g.denied(nightly.Backup(g.ctx, "weak", io.Discard))
	g.denied(first(nightly.List(g.ctx, "")))

	discard := func(_ string, _ api.Consistency, fill func(io.Writer) error) error { return fill(io.Discard) }
	g.denied(nightly.BackupAll(g.ctx, discard))
	g.denied(g.bearer("part", "backup:* read@weak:app/*").BackupAll(g.ctx, discard)) // it would pass for the whole
	g.must(g.bearer("all", "backup:* read@weak:*").BackupAll(g.ctx, discard))
}
