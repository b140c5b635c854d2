package integration

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"example.com/kith/internal/peerproc"
)

func (p *node) storeFiles() map[string]string {
	entries, err := os.ReadDir(filepath.Join(p.Dir, "store"))
	noErrors(p.t, err)
	files := map[string]string{}
	for _, entry := range entries {
		info, err := entry.Info()
		noErrors(p.t, err)
		files[entry.Name()] = fmt.Sprint(info.Size(), info.ModTime())
	}
	return files
}

func TestALimitOfTheMachineStopsTheStartAndTouchesNothing(t *testing.T) {
	t.Parallel()
	p := startNetwork(t, 1).peers[0]
	p.cli("put", "k", "v").ok()
	p.stop()
	before := p.storeFiles()
	for _, limit := range []string{"ulimit -f 10240", "ulimit -n 30"} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		out, err := peerproc.Command(ctx, "sh", append([]string{"-c", limit + ` && exec "$0" "$@"`, binary(t)}, p.RunArgs()...)...).CombinedOutput()
		cancel()
		if err == nil || !strings.Contains(string(out), limit[:len("ulimit -f")]) {
			t.Errorf("under %s: %v\n%s", limit, err, out)
		}
		if p.setNothingAside(); !maps.Equal(before, p.storeFiles()) {
			t.Errorf("under %s the files changed from %v to %v", limit, before, p.storeFiles())
		}
	}
	p.start()
	p.holds("k", "v")
}

func TestWritesResumeAfterAShortageOfDescriptors(t *testing.T) {
	t.Parallel()
	p, value := startNetwork(t, 1).peers[0], make([]byte, 900_000)
	put := func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		_, err := p.Client.Put(ctx, "k", value)
		return err
	}
	eventually(t, put)
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.PID()))
	var limit unix.Rlimit
	noErrors(t, err, unix.Prlimit(p.PID(), unix.RLIMIT_NOFILE, nil, &limit))
	noErrors(t, unix.Prlimit(p.PID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(len(open) + 5), Max: limit.Max}, nil))
	eventually(t, func(context.Context) error {
		if !strings.Contains(p.Log(), "too many open files") {
			return errors.New("the log does not name the shortage")
		}
		return nil
	})
	p.complainsOf("too many open files")
	if put(t.Context()) == nil {
		t.Error("a write was taken during the shortage")
	}
	noErrors(t, unix.Prlimit(p.PID(), unix.RLIMIT_NOFILE, &limit, nil))
	eventually(t, put)
}

// failSyncs makes a running peer's syncs fail, those of the given files if there are any.
func (p *node) failSyncs(calls string, paths ...string) {
	args := []string{"-f", "-o", os.DevNull, "-e", "trace=" + calls, "-e", "inject=" + calls + ":error=EIO", "-p", strconv.Itoa(p.PID())}
	for _, path := range paths {
		args = append(args, "-P", path)
	}
	strace := exec.CommandContext(p.t.Context(), "strace", args...)
	said, err := strace.StderrPipe()
	noErrors(p.t, err)
	if err = strace.Start(); errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrPermission) {
		p.t.Skip("it needs strace")
	}
	noErrors(p.t, err)
	p.t.Cleanup(func() { _ = strace.Wait() })
	if line, _ := bufio.NewReader(said).ReadString('\n'); !strings.Contains(line, "attached") {
		p.t.Skipf("strace may not attach: %s", line)
	}
}

func TestAFailedSyncEndsThePeerAndLosesNothing(t *testing.T) {
	t.Parallel()
	value := strings.Repeat("v", 900_000)
	t.Run("of the redo log", func(t *testing.T) {
		p := startNetwork(t, 1).peers[0]
		p.failSyncs("fdatasync")
		if p.pipe([]byte(value), "put", "k", "-", "--timeout=5s").err() == nil {
			t.Error("the write was acknowledged")
		}
		p.endsSaying("failed to sync")
	})
	t.Run("of the value log", func(t *testing.T) {
		p := startNetwork(t, 1).peers[0]
		logs, _ := filepath.Glob(filepath.Join(p.Dir, "store", "*.vlog"))
		p.failSyncs("fdatasync,fsync", logs...)
		acknowledged := 0
		for acknowledged < 20 && p.pipe([]byte(value), "put", fmt.Sprint(acknowledged), "-", "--timeout=5s").err() == nil {
			acknowledged++
		}
		p.endsSaying("failed to sync")
		noErrors(t, os.Truncate(logs[len(logs)-1], 20)) // as the disk has it
		p.start()
		for i := range acknowledged {
			p.holds(fmt.Sprint(i), value)
		}
	})
}
