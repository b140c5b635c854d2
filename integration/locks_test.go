package integration

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/peerproc"
)

// lockHolder is a `peer lock` whose command has started, and runs until its input ends.
type lockHolder struct {
	t      *testing.T
	cmd    *exec.Cmd
	output *bufio.Reader
	stderr bytes.Buffer
	fence  uint64
}

// hold runs setup in the command's shell first.
func (p *node) hold(t *testing.T, setup string, args ...string) *lockHolder {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	args = append(append([]string{"lock", "--data-dir", p.Dir}, args...), "--", "sh", "-c", setup+"\necho $PEER_FENCE; while read -r _; do :; done")
	h := &lockHolder{t: t, cmd: peerproc.Command(ctx, binary(t), args...)}
	h.cmd.Stderr, h.cmd.Env = &h.stderr, append(h.cmd.Env, "GORACE=atexit_sleep_ms=0")
	_, err1 := h.cmd.StdinPipe() // it stays open until the process has ended
	output, err2 := h.cmd.StdoutPipe()
	noErrors(t, err1, err2, h.cmd.Start())
	h.output = bufio.NewReader(output)
	t.Cleanup(func() { cancel(); _ = h.cmd.Wait() })
	if _, err := fmt.Fscanln(h.output, &h.fence); err != nil {
		t.Fatalf("no fence: %v, %v: %s", err, h.cmd.Wait(), &h.stderr)
	}
	return h
}

// exits requires an exit code, and that nothing of the command keeps its output open.
func (h *lockHolder) exits(code int, phrase string) {
	h.t.Helper()
	_, _ = io.Copy(io.Discard, h.output)
	if _ = h.cmd.Wait(); h.cmd.ProcessState.ExitCode() != code || !strings.Contains(h.stderr.String(), phrase) {
		h.t.Fatalf("want exit %d and %q, got %v: %s", code, phrase, h.cmd.ProcessState, &h.stderr)
	}
}

func (p *node) lock(name string, opts ...client.Option) (lease *client.Lease) {
	p.t.Helper()
	p.must(func(ctx context.Context) (err error) {
		lease, err = p.Client.Lock(ctx, name, append(opts, client.TTL(time.Minute))...)
		return err
	})
	p.t.Cleanup(func() { _ = lease.Release(p.t.Context()) }) // only to end its renewals
	return lease
}

func guardedBy(lock string, fence uint64, args ...string) []string {
	return append(args, "--if-lock", lock, "--fence", fmt.Sprint(fence), "--timeout=50s")
}

func TestAFrozenHolderIsSucceededAndFencedOff(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 4)
	replicas := n.awaitReplicas(3)
	outsider := n.except(replicas...)[0]
	for _, mode := range []string{"lease", "token"} {
		frozen := outsider.hold(t, "trap '' TERM", mode, "--ttl=4s", "--mode", mode)
		replicas[0].cli(guardedBy(mode, frozen.fence, "put", "owner", "first")...).ok()
		noErrors(t, frozen.cmd.Process.Signal(syscall.SIGSTOP))
		if mode == "lease" { // the whole machine; with a token, its peer must not just pass that on
			outsider.freeze()
		}
		next := replicas[1].lock(mode, client.Mode(api.LockMode(mode)))
		if next.Token <= frozen.fence {
			t.Fatalf("%s: the fence %d follows %d", mode, next.Token, frozen.fence)
		}
		outsider.thaw()
		outsider.cli(guardedBy(mode, frozen.fence, "put", "owner", "stale")...).fails(4, "not held under")
		outsider.cli("get", "owner").prints("first")
		outsider.cli(guardedBy(mode, next.Token, "put", "owner", "second")...).ok()
		noErrors(t, frozen.cmd.Process.Signal(syscall.SIGCONT))
		frozen.exits(6, "could not be renewed")
	}
}

func TestLockRunsCommandsOneAtATime(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	n.awaitReplicas(3)
	p, dir := n.peers, t.TempDir()

	const turns = 4
	var workers sync.WaitGroup
	for i, mode := range []string{"token", "token", "token", "lease", "lease"} {
		workers.Go(func() {
			for range turns {
				script := `cd "$0" && mkdir inside && echo $PEER_FENCE >> fences && "$1" call turns counter.add 1 --if-lock l --timeout 50s && rmdir inside`
				if err := p[i%3].cli("lock", "l", "--ttl=1m", "--mode", mode, "--", "sh", "-c", script, dir, binary(t)).err(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	workers.Wait()
	p[0].cli("get", "turns").prints(fmt.Sprint(5 * turns))
	last := uint64(0)
	for line := range strings.FieldsSeq(fileText(filepath.Join(dir, "fences"))) {
		fence, _ := strconv.ParseUint(line, 10, 64)
		if fence <= last {
			t.Fatalf("the fence %s follows %d", line, last)
		}
		last = fence
	}

	p[0].pipe([]byte("in"), "lock", "x", "--try", "--", "cat").prints("in")
	p[0].cli("lock", "x", "--", "sh", "-c", "exit 42").fails(42)
	p[0].cli("lock", "x", "--", "no-such-command").fails(2, "no-such-command")
	p[0].cli("lock", "x", "true").fails(2, "then --")
	p[0].cli("put", "k", "v", "--if-lock=x").fails(2, "not a fencing token")
	p[0].cli("put", "k", "v", "--fence=1").fails(2, "need --if-lock")
	p[0].cli("lock", "x", "--ttl=1ms", "--", "true").fails(2, "from 1s")
	p[0].cli("lock", "x", "--mode=spin", "--", "true").fails(2, "lease or token")
	p[0].cli("lock", "x", "--group=none", "--", "true").fails(3, "no group")
	h := p[1].hold(t, "trap 'exit 7' TERM", "x", "--ttl=1m")
	p[0].cli("lock", "x", "--try", "--", "true").fails(4, "is held")
	p[0].cli("lock", "x", "--timeout=300ms", "--", "true").fails(5, "gave up")
	noErrors(t, h.cmd.Process.Signal(syscall.SIGTERM))
	h.exits(7, "")

	// Neither the end of `peer lock` nor that of the quorum leaves a command running.
	h = p[0].hold(t, "", "killed")
	noErrors(t, h.cmd.Process.Kill())
	h.exits(-1, "")
	h = p[0].hold(t, "sleep 600 &", "cut", "--ttl=3s")
	p[1].Kill()
	p[2].Kill()
	h.exits(6, "could not be renewed")
}

func TestGuardsCoverEveryWrite(t *testing.T) {
	t.Parallel()
	p := startNetwork(t, 1).peers[0]
	p.group("create", "g")
	for _, mode := range []api.LockMode{api.LockLease, api.LockToken} {
		old := p.lock(string(mode), client.Mode(mode))
		p.must(old.Release)
		lease := p.lock(string(mode), client.Mode(mode))
		for _, c := range []struct {
			fence client.Fence
			code  int
		}{{lease.Fence, 0}, {old.Fence, 4}} {
			condition := fmt.Sprintf("conditions: [{lock: %s, fence: %d}]\n", mode, c.fence.Token)
			for _, r := range []result{
				p.cli(guardedBy(c.fence.Lock, c.fence.Token, "put", "k", "v")...),
				p.cli(guardedBy(c.fence.Lock, c.fence.Token, "delete", "k")...),
				p.cli(guardedBy(c.fence.Lock, c.fence.Token, "call", "n", "counter.add", "1", "--group=g", "--lock-group=main")...),
				p.pipe(make([]byte, api.MaxValueBytes+1), guardedBy(c.fence.Lock, c.fence.Token, "put", "big", "-", "--group=g", "--lock-group=main")...),
				p.pipe([]byte("steps: [get: k]"), guardedBy(c.fence.Lock, c.fence.Token, "txn", "-")...),
				p.pipe([]byte(condition+"steps: [{put: k, value: v}]"), "txn", "-"),
			} {
				if r.code != c.code {
					t.Errorf("want exit %d from %v", c.code, r)
				}
			}
			err := p.Client.Transact(t.Context(), func(tx *client.Tx) error { tx.Put("k", nil); return nil }, client.Guard(c.fence))
			if c.code == 0 && err != nil || c.code != 0 && !errors.Is(err, api.ErrCondition) {
				t.Errorf("Transact under %+v: %v", c.fence, err)
			}
		}
	}
}

func TestFencesJumpAheadAfterARestoreAndARecovery(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	n.awaitReplicas(3)
	p, backup := n.peers[0], filepath.Join(t.TempDir(), "backup")
	saved := p.lock("held")
	p.cli("backup", backup).ok()
	p.must(saved.Release)
	before := p.lock("l", client.Mode(api.LockToken))
	p.cli("restore", backup, "--force").ok()
	p.cli(guardedBy("held", saved.Token, "put", "k", "v")...).fails(4, "not held under")
	p.cli(guardedBy("l", before.Token, "put", "k", "v")...).fails(4, "not held under")
	restored := p.lock("l")
	p.must(restored.Release)

	n.awaitReplicas(3)
	n.peers[1].Kill()
	n.peers[2].Kill()
	eventually(t, func(context.Context) error { return p.cli("group", "recover", "--force").err() })
	if recovered := p.lock("l"); before.Token>>32 >= restored.Token>>32 || restored.Token>>32 >= recovered.Token>>32 {
		t.Fatalf("the fences are %x, %x and %x", before.Token, restored.Token, recovered.Token)
	}
}

// BenchmarkBusyLock has one client at each of five peers take turns at a lock.
func BenchmarkBusyLock(b *testing.B) {
	n := startNetwork(b, 5)
	n.awaitReplicas(3)
	for _, mode := range []api.LockMode{api.LockLease, api.LockToken} {
		b.Run(string(mode), func(b *testing.B) {
			turns := make(chan struct{})
			var clients sync.WaitGroup
			for _, p := range n.peers {
				clients.Go(func() {
					for range turns {
						lease, err := p.Client.Lock(b.Context(), string(mode), client.Mode(mode))
						if err == nil {
							err = lease.Release(b.Context())
						}
						if err != nil {
							b.Error(err)
						}
					}
				})
			}
			for b.Loop() {
				turns <- struct{}{}
			}
			close(turns)
			clients.Wait()
		})
	}
}
