package integration

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// copyAside copies a stopped peer's data directory, and returns where to.
func (p *node) copyAside() string {
	p.t.Helper()
	dir := filepath.Join(p.t.TempDir(), "copy")
	noErrors(p.t, os.CopyFS(dir, os.DirFS(p.Dir)))
	return dir
}

func (p *node) putBack(dir string) {
	p.t.Helper()
	noErrors(p.t, os.RemoveAll(p.Dir), os.Rename(dir, p.Dir))
}

// rollBack is putBack as a snapshot does it: the stamp keeps its identity.
func (p *node) rollBack(dir string) {
	p.t.Helper()
	noErrors(p.t, os.Rename(filepath.Join(p.Dir, "store", "STAMP"), filepath.Join(dir, "store", "STAMP")))
	p.putBack(dir)
}

// awaitOutput repeats a command until it succeeds, and prints each phrase.
func (p *node) awaitOutput(command string, phrases ...string) {
	p.t.Helper()
	eventually(p.t, func(context.Context) error {
		r := p.cli(strings.Fields(command)...)
		for _, phrase := range phrases {
			if !strings.Contains(r.stdout, phrase) {
				return errors.New("want " + phrase + " from " + r.String())
			}
		}
		return r.err()
	})
}

func (p *node) awaitAllVoting() {
	p.t.Helper()
	eventually(p.t, func(ctx context.Context) error {
		group, err := p.Client.Group(ctx, "main")
		for _, m := range group.Members {
			if m.State != "alive" {
				err = errors.Join(err, errors.New(m.Name+" is "+m.State+": "+m.Reason))
			}
		}
		return err
	})
}

func TestACopyThatIsPutBackDoesNotVote(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	n.awaitReplicas(3)
	a, b, c := n.peers[0], n.peers[1], n.peers[2]
	a.cli("put", "x", "one").ok()
	b.holds("x", "one")
	c.holds("x", "one")
	b.stop()
	c.stop()
	earlier := b.copyAside()
	b.start()
	eventually(t, func(context.Context) error { return a.cli("put", "x", "two").err() })
	a.stop()
	b.stop()
	b.putBack(earlier)
	b.start()
	c.start()
	c.awaitOutput("group show", "not-voting", "its files are a copy")
	c.cli("get", "x", "--timeout=2s").fails(5, "p2 does not vote")

	a.start()
	for _, p := range n.peers {
		p.holds("x", "two")
	}
	c.awaitAllVoting()
	a.stop()
	c.cli("put", "x", "three", "--timeout=50s").ok()
}

func TestASnapshotThatIsRolledBackDoesNotVote(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	n.awaitReplicas(3)
	a, b, c := n.peers[0], n.peers[1], n.peers[2]
	b.cli("put", "x", "one").ok()
	b.stop()
	earlier := b.copyAside()
	b.start()
	// C sees B vote after the snapshot, and then misses a write.
	a.stop()
	c.cli("put", "y", "seen", "--timeout=50s").ok()
	c.cli("put", "y", "and stored", "--timeout=50s").ok()
	c.stop()
	a.start()
	a.cli("put", "x", "two", "--timeout=50s").ok()
	a.stop()
	b.stop()
	b.rollBack(earlier)
	b.start()
	c.start()
	c.awaitOutput("doctor", "p2 does not vote in main: its files have gone back in time")
	b.cli("adopt").ok() // which cannot overrule what C has seen
	b.stop()
	b.start()
	c.cli("get", "x", "--timeout=5s").fails(5)

	a.start()
	c.holds("x", "two")
	c.awaitAllVoting()
}

func TestOneOfTwoReplicasCatchesUpAfterACopy(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 2)
	a, b := n.peers[0], n.peers[1]
	eventually(t, n.whole)
	a.group("set", "main", "--members=p1,p2")
	b.cli("put", "x", "one").ok()
	b.stop()
	earlier := b.copyAside()
	b.start()
	a.cli("put", "x", "two", "--timeout=50s").ok()
	b.stop()
	b.putBack(earlier)
	b.start()
	b.holds("x", "two")
	a.awaitAllVoting()
	a.stop()
	b.holds("x", "two") // one of two serves reads
}

func TestWhenEveryMachineWasMovedAdoptingStartsTheGroup(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	n.awaitReplicas(3)
	a, b := n.peers[0], n.peers[1]
	a.cli("put", "x", "one").ok()
	for _, p := range n.peers {
		p.stop()
	}
	for _, p := range n.peers {
		p.putBack(p.copyAside())
	}
	a.cli("adopt").ok() // before it starts
	for _, p := range n.peers {
		p.start()
	}
	a.awaitOutput("doctor", "The group main has no quorum", "p2 does not vote", "p3 does not vote", "peer adopt")
	a.cli("get", "x", "--timeout=2s").fails(5, "peer adopt")
	b.cli("adopt").ok() // while it runs
	a.holds("x", "one")
	a.awaitAllVoting()
}

func TestALonePeerGoesOnAfterACopy(t *testing.T) {
	t.Parallel()
	p := startNetwork(t, 1).peers[0]
	p.cli("put", "x", "one").ok()
	p.stop()
	p.putBack(p.copyAside())
	p.start()
	p.holds("x", "one")
	p.awaitOutput("doctor", "Nothing is wrong")
}

func TestACopyFromWhenThePeerWasAloneGivesWayToItsGroup(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 1)
	a := n.peers[0]
	a.cli("put", "x", "one").ok()
	a.stop()
	earlier := a.copyAside()
	a.start()
	b, c, token := n.add(), n.add(), a.invite("--uses=2")
	b.start("--token", token)
	c.start("--token", token)
	n.awaitReplicas(3)
	a.cli("put", "x", "two").ok()
	for _, p := range n.peers {
		p.stop()
	}
	a.putBack(earlier)
	a.start()
	a.cli("put", "forked", "yes").ok() // it knows of no other peer
	b.start()
	c.start()
	eventually(t, func(context.Context) error {
		if saved, _ := filepath.Glob(filepath.Join(a.Dir, "superseded", "main-*.kith")); len(saved) == 0 {
			return errors.New("the copy's objects are not set aside")
		}
		return nil
	})
	a.holds("x", "two")
	a.awaitAllVoting()
	for _, p := range n.peers {
		p.cli("get", "forked").fails(3)
	}
}

func TestAdoptingAMoveDoesNotEndAnEarlierDoubt(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	n.awaitReplicas(3)
	b := n.peers[1]
	for _, p := range n.peers {
		p.stop()
	}
	b.putBack(b.copyAside())
	b.start()
	b.stop()
	b.putBack(b.copyAside())
	b.cli("adopt").ok()
	b.start()
	b.awaitOutput("group show", "its files are a copy")
}

func TestAdoptingAsRootLeavesTheFilesToTheirOwner(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("it needs root")
	}
	const nobody = 65534
	p := newNetwork(t).add()
	p.cli("init").ok()
	noErrors(t, os.Chown(p.Dir, nobody, nobody), os.Chown(filepath.Join(p.Dir, "store"), nobody, nobody))
	p.cli("adopt").ok()
	for _, name := range []string{"membership", "store/ADOPTED"} {
		info, err := os.Stat(filepath.Join(p.Dir, name))
		noErrors(t, err)
		if owner := info.Sys().(*syscall.Stat_t).Uid; owner != nobody {
			t.Errorf("%s belongs to user %d", name, owner)
		}
	}
}
