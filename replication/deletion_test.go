package replication

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/replication/objects"
	pb "example.com/kith/replication/replica/replicapb"
)

// peerWithGroups returns a lone peer that has these groups.
func peerWithGroups(t *testing.T, names ...string) *testPeer {
	t.Parallel()
	p := startPeer(t, "p0", "", noOperations)
	for _, name := range names {
		orFatal(p.CreateGroup(patiently(t), &kithv1.CreateGroupRequest{Name: name}))(t)
	}
	return p
}

func (p *testPeer) backupOf(t *testing.T, group string) []byte {
	t.Helper()
	var file []byte
	err := p.backup(patiently(t), &kithv1.BackupRequest{Group: group}, func(r *kithv1.BackupResponse) error {
		file = append(file, r.Chunk...)
		return nil
	})
	return orFatal(file, err)(t)
}

func TestRestoringTheHomeKeepsAWriteInAnotherGroup(t *testing.T) {
	p := peerWithGroups(t, "home", "other")
	restoreAndRead := func(file []byte, name string) {
		t.Helper()
		orFatal(p.restore(patiently(t), "", true, bytes.NewReader(file)))(t)
		if _, err := p.Get(patiently(t), &kithv1.GetRequest{Group: "other", Name: name}); err != nil {
			t.Errorf("a write that committed %s: %v", name, err)
		}
	}
	older := p.backupOf(t, "home")
	p.commitAndDie(t, "home", "other", "before the backup")
	newer := p.backupOf(t, "home")
	if !bytes.Contains(newer, []byte("before the backup")) {
		t.Error("the backup lacks the record of the commit")
	}
	restoreAndRead(newer, "before the backup")
	p.commitAndDie(t, "home", "other", "after the backup")
	restoreAndRead(older, "after the backup")
}

func TestEmptyCoversAllThatAGroupHolds(t *testing.T) {
	p := peerWithGroups(t, "g")
	file := p.backupOf(t, "g")
	change := func(do func(*Tx)) {
		orFatal(p.Transact(patiently(t), Update{Group: "g", Run: func(tx *Tx) ([]byte, error) { do(tx); return nil, nil }}))(t)
	}
	change(func(tx *Tx) { // what features leave behind
		for _, k := range []Key{{"g", objects.GrantSpace, "l"}, {"g", "topic", "head"}, {"g", "topic", "r/1"}} {
			tx.Put(k, nil, 0)
		}
	})
	for want, k := range map[string]Key{
		"objects": {"g", "", "k"}, "a lock": {"g", objects.LineSpace, "l"}, "topics' messages": {"g", "topic", "e/1"},
		"tasks": {"g", "task", "t/1"}, "the records of zoo": {"g", "zoo", "a"},
	} {
		change(func(tx *Tx) { tx.Put(k, nil, 0) })
		_, restoring := p.restore(patiently(t), "", false, bytes.NewReader(file))
		_, deleting := p.DeleteGroup(patiently(t), &kithv1.DeleteGroupRequest{Name: "g"})
		for _, err := range []error{restoring, deleting} {
			if !errors.Is(err, api.ErrCondition) || !strings.Contains(err.Error(), "holds "+want+";") {
				t.Fatalf("a group that holds %s gave %v", want, err)
			}
		}
		change(func(tx *Tx) { tx.Delete(k) })
	}
	orFatal(p.DeleteGroup(patiently(t), &kithv1.DeleteGroupRequest{Name: "g"}))(t)
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestARestoreSparesWhatWasWrittenWhileItRead(t *testing.T) {
	p := peerWithGroups(t, "g")
	file := p.backupOf(t, "g")
	put := readerFunc(func([]byte) (int, error) {
		orFatal(p.Put(patiently(t), &kithv1.PutRequest{Group: "g", Name: "k"}))(t)
		return 0, io.EOF
	})
	last := len(file) - 1
	if _, err := p.restore(patiently(t), "", false, io.MultiReader(bytes.NewReader(file[:last]), put, bytes.NewReader(file[last:]))); !errors.Is(err, api.ErrCondition) {
		t.Errorf("the restore gave %v", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), sealFor/2)
	defer cancel()
	orFatal(p.Put(ctx, &kithv1.PutRequest{Group: "g", Name: "unsealed"}))(t)
}

func TestAWriteThatRacesADeletionIsRefusedOrStopsIt(t *testing.T) {
	p := peerWithGroups(t)
	for round := range 20 {
		orFatal(p.CreateGroup(patiently(t), &kithv1.CreateGroupRequest{Name: "g"}))(t)
		var written atomic.Bool
		var writer sync.WaitGroup
		writer.Go(func() {
			for range round { // staggers the two
				_, _ = p.Get(patiently(t), &kithv1.GetRequest{Group: "g", Name: "k"})
			}
			_, err := p.Put(patiently(t), &kithv1.PutRequest{Group: "g", Name: "k"})
			written.Store(err == nil)
		})
		_, err := p.DeleteGroup(patiently(t), &kithv1.DeleteGroupRequest{Name: "g"})
		if writer.Wait(); err == nil && written.Load() {
			t.Fatalf("in round %d a put was acknowledged, and its group deleted as empty", round)
		} else if err != nil {
			orFatal(p.DeleteGroup(patiently(t), &kithv1.DeleteGroupRequest{Name: "g", Force: true}))(t)
		}
	}
}

func TestVersionsJumpAheadWhenAClockIsOrWasWrong(t *testing.T) {
	const day, epochsADay = 24 * time.Hour, 24 * 360
	founded := epochZero.Add(1000 * day)
	for name, c := range map[string]struct{ founder, backer, restorer time.Duration }{
		"all are right": {}, "fast founder": {founder: 900 * day}, "slow restorer": {restorer: -900 * day},
		"fast backup": {backer: 900 * day}, "slow backup": {backer: -900 * day}, "restorer a day slow": {restorer: -day},
	} {
		// The group is backed up after two days, and lost after ten.
		first := orFatal(newIncarnation(founded.Add(c.founder), 0))(t)
		backup := &pb.BackupHeader{Epoch: first + 2*epochsADay, Made: founded.Add(2*day + c.backer).Unix()}
		now := founded.Add(10*day + c.restorer)
		restored, recovered := orFatal(newIncarnation(now, epochSince(backup, now)))(t), orFatal(newIncarnation(now, backup.Epoch))(t)
		if last := first + 10*epochsADay; restored <= last || recovered <= last {
			t.Errorf("%s: the group reached epoch %d, and goes on in %d or %d", name, last, restored, recovered)
		}
	}
}

func TestAGroupThatIsCreatedAgainBeginsAfterTheDeletedOne(t *testing.T) {
	p := peerWithGroups(t, "g")
	ahead := p.routes.config("g").Epoch + 1000
	config := proto.CloneOf(p.routes.config("g"))
	config.Epoch = ahead
	p.routes.learn("g", config, nil)
	orFatal(p.DeleteGroup(patiently(t), &kithv1.DeleteGroupRequest{Name: "g"}))(t)
	orFatal(p.CreateGroup(patiently(t), &kithv1.CreateGroupRequest{Name: "g"}))(t)
	if epoch := p.routes.config("g").Epoch; epoch <= ahead {
		t.Errorf("the old group reached epoch %d, and the new one begins in %d", ahead, epoch)
	}
}
