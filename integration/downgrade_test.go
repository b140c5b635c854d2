package integration

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// useRelease makes a stopped peer from addReleased run the last release again.
func (p *node) useRelease() {
	noErrors(p.t, os.Remove(p.Dir+".bin"), os.Symlink(*released, p.Dir+".bin"))
}

// awaitRaisedFormat waits until a group that p holds has left the last release behind.
func (p *node) awaitRaisedFormat() {
	p.t.Helper()
	eventually(p.t, func(context.Context) error {
		if format, _ := os.ReadFile(filepath.Join(p.Dir, "store", "FORMAT")); string(format) != "2\n" {
			return errors.New("the store of " + p.Name + " has format " + string(format))
		}
		return nil
	})
}

func TestUpgradeOfEveryReplicaKeepsTheLastReleaseOut(t *testing.T) {
	if *released == "" {
		t.Skip("it needs the last release; run scripts/test-upgrade")
	}
	n := newNetwork(t)
	p1, p2, p3 := n.addReleased(), n.addReleased(), n.addReleased()
	p1.releasedCLI("init").ok()
	p1.start()
	token := strings.TrimSpace(p1.releasedCLI("invite", "--uses=9").ok())
	p2.start("--token", token)
	p3.start("--token", token)
	n.awaitReplicas(3)

	// While one replica is not upgraded, another can go back.
	p1.upgrade()
	p3.upgrade()
	p3.cli("put", "k", "mixed", "--timeout=50s").ok()
	p3.stop()
	p3.useRelease()
	p3.start()
	p3.releasedCLI("get", "k").prints("mixed")
	p3.stop()
	beforeUpgrade := p3.copyAside()
	p3.start()

	p2.upgrade()
	p3.upgrade()
	for _, p := range n.peers {
		p.awaitRaisedFormat()
	}
	p1.cli("put", "k", "upgraded", "--timeout=50s").ok()

	// An old peer still joins and uses the group, but gets no replica of it.
	p4 := n.addReleased()
	p4.start("--token", token)
	eventually(t, n.whole)
	p4.releasedCLI("put", "from-old", "1").ok()
	p1.cli("group", "set", "main", "--add=p4", "--timeout=50s").fails(4, "p4 runs an older release", "upgrade it first")

	// A backup does not carry the level.
	backup := filepath.Join(t.TempDir(), "main.kith")
	p1.cli("backup", backup, "--timeout=50s").ok()
	other := newNetwork(t).addReleased()
	other.releasedCLI("init").ok()
	other.start()
	other.releasedCLI("restore", backup, "--group=saved").ok()
	other.releasedCLI("get", "k", "--group=saved").prints("upgraded")

	p3.stop()
	p3.useRelease()
	p3.releasedCLI(p3.RunArgs()...).fails(1, "format 2", "run a newer peer")

	// A machine that is rolled back whole does not vote, and passes its requests on.
	p3.putBack(beforeUpgrade)
	p3.start()
	p1.awaitOutput("group show main", "not-voting", "older release")
	p3.releasedCLI("get", "k").prints("upgraded")
	p3.releasedCLI("put", "k", "passed on").ok()

	// Without its store it is found to be gone, and an upgraded peer takes its place.
	p3.stop()
	noErrors(t, os.RemoveAll(filepath.Join(p3.Dir, "store")))
	p3.start()
	p4.upgrade()
	p4.awaitRaisedFormat()
	eventually(t, func(context.Context) error {
		if shown := p1.cli("group", "show", "main", "--timeout=50s").ok(); strings.Contains(shown, "p3") || !strings.Contains(shown, "p4") {
			return errors.New(shown)
		}
		return nil
	})
	p4.holds("k", "passed on")
}
