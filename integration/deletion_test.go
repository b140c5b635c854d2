package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

func TestAGroupWithMessagesOrALockIsNotEmpty(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 1)
	p, backup := n.peers[0], filepath.Join(n.dir, "g.kith")
	p.group("create", "g")
	p.cli("backup", backup, "--group=g").ok()
	lease := p.lock("deploy", client.InGroup("g"))
	p.cli("group", "delete", "g").fails(4, "holds a lock", "--force")
	p.must(lease.Release)
	p.cli("restore", backup).ok()
	p.cli("publish", "news", "kept", "--group=g").ok()
	p.cli("restore", backup).fails(4, "holds topics' messages", "--force")
	p.cli("subscribe", "news", "--group=g", "--oldest", "--count=1").prints("kept\n")
}

func TestPositionsAreNeverUsedTwice(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 2)
	eventually(t, n.whole)
	p, backup := n.peers[0], filepath.Join(n.dir, "g.kith")
	var last uint64
	publish := func(message string) uint64 {
		t.Helper()
		position, err := strconv.ParseUint(decode[struct{ Position string }](p.cli("publish", "news", message, "--group=g", "--json", "--timeout=50s")).Position, 10, 64)
		if err != nil || position <= last {
			t.Fatalf("%q got position %d after %d; %v", message, position, last, err)
		}
		last = position
		return position
	}
	resumes := func(after uint64, want ...string) {
		t.Helper()
		p.cli("subscribe", "news", "--group=g", fmt.Sprint("--after=", after), fmt.Sprint("--count=", len(want)), "--timeout=50s").prints(strings.Join(want, "\n") + "\n")
	}
	p.group("create", "g", "--members=p1,p2")
	if publish("first") != 1 {
		t.Errorf("a new group begins at position %d", last)
	}
	saved := publish("saved")
	p.cli("backup", backup, "--group=g").ok()
	undone := publish("undone")

	p.cli("restore", backup, "--force", "--timeout=50s").ok()
	publish("restored")
	resumes(undone, "restored")
	resumes(saved, "restored")

	n.peers[1].Kill()
	eventually(t, func(context.Context) error { return p.cli("group", "recover", "g", "--force").err() })
	publish("recovered")
	resumes(1, "saved", "restored", "recovered")

	p.cli("group", "delete", "g", "--force").ok()
	p.group("create", "g", "--members=p1")
	old := last
	publish("anew")
	resumes(old, "anew")
	resumes(0, "anew")
}

func TestAReplicaThatMissedTheDeletionTakesNoWrites(t *testing.T) {
	t.Parallel()
	for _, consistency := range []string{"strict", "causal"} {
		for _, away := range []string{"frozen", "stopped"} {
			t.Run(consistency+" "+away, func(t *testing.T) {
				t.Parallel()
				n := startNetwork(t, 2)
				eventually(t, n.whole)
				admin, replica := n.peers[0], n.peers[1]
				admin.group("create", "g", "--members=p2", "--consistency="+consistency)
				replica.cli("put", "k", "before", "--group=g", "--timeout=50s").ok()
				leave, comeBack := replica.freeze, replica.thaw
				if away == "stopped" {
					leave, comeBack = replica.stop, func() { replica.start() }
				}
				leave()
				admin.awaitState(replica, client.Dead)
				admin.cli("group", "delete", "g", "--force", "--timeout=50s").ok()
				comeBack()
				replica.must(func(ctx context.Context) error {
					if _, err := replica.Client.Put(ctx, "k", nil, client.InGroup("g")); !errors.Is(err, api.ErrNotFound) {
						return errors.Join(err, errors.New("a put does not say that the group is gone"))
					}
					return nil
				})
			})
		}
	}
}

func TestACausalGroupIsNotEmptyWhileAPeerThatUsedItIsDown(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 2)
	eventually(t, n.whole)
	admin, laptop := n.peers[0], n.peers[1]
	admin.group("create", "c", "--consistency=causal", "--members=p1")
	laptop.cli("list", "--group=c", "--timeout=50s").ok()
	laptop.Kill()
	admin.awaitState(laptop, client.Dead)
	admin.cli("group", "delete", "c", "--timeout=50s").fails(5, "cannot tell", "--force")
}

func TestARestoreDoesNotStartTheBackupsOpenTasks(t *testing.T) {
	t.Parallel()
	w := startWorkshop(t, 1)
	p, backup := w.peers[0], filepath.Join(w.dir, "main.kith")
	id := p.detach("job", "--", "once")
	w.awaitProcess("once", "p1")
	p.cli("backup", backup).ok()
	w.write("once", "")
	p.awaitTask(id, func(task client.Task) bool { return task.State == client.TaskSucceeded })
	if err := os.Remove(filepath.Join(w.dir, "once.p1")); err != nil {
		t.Fatal(err)
	}

	p.cli("restore", backup).fails(4, "holds tasks")
	p.cli("restore", backup, "--force").ok()
	p.stop()
	p.start("--config", w.config)
	task := p.awaitTask(id, func(task client.Task) bool {
		return task.State != client.TaskRunning && task.State != client.TaskWaiting
	})
	if task.State != client.TaskFailed || !strings.Contains(task.Error, "backup") || fileText(filepath.Join(w.dir, "once.p1")) != "" {
		t.Errorf("after the restore the task is %+v", task)
	}
}
