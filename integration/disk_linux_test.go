package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// smallDisk gives a peer that has not run yet a file system of its own. leave
// fills or empties it, until so many bytes are free.
func (p *node) smallDisk() (leave func(free int64)) {
	err := errors.Join(os.Mkdir(p.Dir, 0o700), syscall.Mount("tmpfs", p.Dir, "tmpfs", 0, "size=160m,mode=700"))
	if err != nil {
		p.t.Skipf("cannot mount a tmpfs: %v", err)
	}
	p.t.Cleanup(func() { _ = syscall.Unmount(p.Dir, syscall.MNT_DETACH) })
	ballast, err := os.Create(filepath.Join(p.Dir, "ballast"))
	if err != nil {
		p.t.Fatal(err)
	}
	p.t.Cleanup(func() { _ = ballast.Close() })
	return func(free int64) {
		eventually(p.t, func(context.Context) error { // the peer may take a page between the two calls
			var disk syscall.Statfs_t
			var held syscall.Stat_t // a try that failed may have changed it
			err := errors.Join(syscall.Fstat(int(ballast.Fd()), &held), syscall.Statfs(p.Dir, &disk))
			next := max(held.Blocks*512+int64(disk.Bavail)*4096-free, 1)
			return errors.Join(err, ballast.Truncate(next), syscall.Fallocate(int(ballast.Fd()), 0, 0, next))
		})
	}
}

func TestFullDiskRefusesWritesAndRecovers(t *testing.T) {
	t.Parallel()
	if rerunWithOwnMounts(t) {
		return
	}
	p := newNetwork(t).add()
	leave := p.smallDisk()
	p.cli("init").ok()
	p.start()
	p.cli("put", "k", "before").ok()

	// The peer's own writes use up the room.
	value, written := largeValue(5)[:2<<20], 0
	for ; ; written++ {
		if r := p.pipe(value, "put", fmt.Sprint("fill/", written), "-"); r.code != 0 || written == 80 {
			r.fails(5, "disk", "full")
			break
		}
	}
	p.complainsOf("nearly full")
	p.cli("delete", "fill/0").ok()

	// Another program takes the rest.
	leave(0)
	p.cli("put", "k", "refused").fails(5, "disk", "full")
	p.holds("k", "before")
	p.Kill()
	p.tryRun().fails(1, "free some space")

	leave(49 << 20)
	p.start()
	p.complainsOf("nearly full")
	p.holds("k", "before")
	p.Kill()

	leave(100 << 20)
	p.start()
	p.cli("put", "k", "refused").fails(5, "disk", "full")
	p.hasLarge(value, fmt.Sprint("fill/", written-1))
	if err := syscall.Mount("", p.Dir, "", syscall.MS_REMOUNT, "size=400m"); err != nil {
		t.Fatal(err)
	}
	eventually(t, func(context.Context) error { return p.cli("put", "k", "after").err() })
	p.holds("k", "after")
}

func TestDeletingFreesAFullDisk(t *testing.T) {
	t.Parallel()
	if rerunWithOwnMounts(t) {
		return
	}
	p := newNetwork(t).add()
	p.smallDisk()
	noErrors(t, syscall.Mount("", p.Dir, "", syscall.MS_REMOUNT, "size=300m"))
	p.cli("init").ok()
	p.start()
	value, written := largeValue(5)[:2<<20], 0
	for written < 150 && p.pipe(value, "put", fmt.Sprint("fill/", written), "-").code == 0 {
		written++
	}
	for i := 1; i < written; i++ {
		p.cli("delete", fmt.Sprint("fill/", i)).ok()
	}
	// Had the deletions freed nothing, these would not fit.
	for i := 1; i < written/3; i++ {
		eventually(t, func(context.Context) error { return p.pipe(value, "put", fmt.Sprint("fill/", i), "-").err() })
	}
	p.hasLarge(value, "fill/0")
	if !strings.Contains(p.Log(), "the disk is nearly full") {
		t.Errorf("%d values did not fill the disk", written)
	}
}

func TestGroupOutlivesOneFullDisk(t *testing.T) {
	t.Parallel()
	if rerunWithOwnMounts(t) {
		return
	}
	n := startNetwork(t, 2)
	full := n.add()
	leave := full.smallDisk()
	full.start("--token", n.peers[0].invite())
	n.awaitReplicas(3)

	leave(8 << 20)
	for _, p := range n.peers {
		p.cli("put", "k", p.Name, "--timeout=50s").ok()
		full.holds("k", p.Name)
	}
	leave(150 << 20)
	n.peers[0].Kill()
	eventually(t, func(context.Context) error { return full.cli("put", "other", "after").err() })
	full.holds("k", full.Name)
}
