package backup_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"testing"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/store"
	"example.com/kith/replication"
	"example.com/kith/replication/internal/peertest"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/replica"
)

func backupOf(t *testing.T, p *peertest.Peer, group string) []byte {
	t.Helper()
	var file []byte
	err := p.Fetcher.Backup(peertest.Context(t), group, func(r *kithv1.BackupResponse) error {
		file = append(file, r.Chunk...)
		return nil
	})
	return peertest.Must(file, err)(t)
}

func TestRestoringTheHomeKeepsAWriteInAnotherGroup(t *testing.T) {
	p := peertest.WithGroups(t, "home", "other")
	restoreAndRead := func(file []byte, name string) {
		t.Helper()
		peertest.Must(p.Restorer.Restore(peertest.Context(t), "", true, bytes.NewReader(file)))(t)
		if _, err := p.Get(peertest.Context(t), &kithv1.GetRequest{Group: "other", Name: name}); err != nil {
			t.Errorf("a write that committed %s: %v", name, err)
		}
	}
	older := backupOf(t, p, "home")
	p.CommitAndDie(t, "home", "other", "before the backup")
	newer := backupOf(t, p, "home")
	if !bytes.Contains(newer, []byte("before the backup")) {
		t.Error("the backup lacks the record of the commit")
	}
	restoreAndRead(newer, "before the backup")
	p.CommitAndDie(t, "home", "other", "after the backup")
	restoreAndRead(older, "after the backup")
}

func TestEmptyCoversAllThatAGroupHolds(t *testing.T) {
	p := peertest.WithGroups(t, "g")
	file := backupOf(t, p, "g")
	change := func(do func(*replication.Tx)) {
		peertest.Must(p.Transact(peertest.Context(t), replication.Update{Group: "g", Run: func(tx *replication.Tx) ([]byte, error) { do(tx); return nil, nil }}))(t)
	}
	change(func(tx *replication.Tx) { // what features leave behind
		for _, k := range []replication.Key{{Group: "g", Space: objects.GrantSpace, Name: "l"}, {Group: "g", Space: "topic", Name: "head"}, {Group: "g", Space: "topic", Name: "r/1"}} {
			tx.Put(k, nil, 0)
		}
	})
	for want, k := range map[string]replication.Key{
		"objects": {Group: "g", Space: "", Name: "k"}, "a lock": {Group: "g", Space: objects.LineSpace, Name: "l"}, "topics' messages": {Group: "g", Space: "topic", Name: "e/1"},
		"tasks": {Group: "g", Space: "task", Name: "t/1"}, "the records of zoo": {Group: "g", Space: "zoo", Name: "a"},
	} {
		change(func(tx *replication.Tx) { tx.Put(k, nil, 0) })
		_, restoring := p.Restorer.Restore(peertest.Context(t), "", false, bytes.NewReader(file))
		deleting := p.Admin.Delete(peertest.Context(t), "g", false)
		for _, err := range []error{restoring, deleting} {
			if !errors.Is(err, api.ErrCondition) || !strings.Contains(err.Error(), "holds "+want+";") {
				t.Fatalf("a group that holds %s gave %v", want, err)
			}
		}
		change(func(tx *replication.Tx) { tx.Delete(k) })
	}
	peertest.Check(t, p.Admin.Delete(peertest.Context(t), "g", false))
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestARestoreSparesWhatWasWrittenWhileItRead(t *testing.T) {
	p := peertest.WithGroups(t, "g")
	file := backupOf(t, p, "g")
	put := readerFunc(func([]byte) (int, error) {
		peertest.Must(p.Put(peertest.Context(t), &kithv1.PutRequest{Group: "g", Name: "k"}))(t)
		return 0, io.EOF
	})
	last := len(file) - 1
	if _, err := p.Restorer.Restore(peertest.Context(t), "", false, io.MultiReader(bytes.NewReader(file[:last]), put, bytes.NewReader(file[last:]))); !errors.Is(err, api.ErrCondition) {
		t.Errorf("the restore gave %v", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), replica.SealFor/2)
	defer cancel()
	peertest.Must(p.Put(ctx, &kithv1.PutRequest{Group: "g", Name: "unsealed"}))(t)
}

func TestARestoreFailsIfTheStoreIsReplacedUnderIt(t *testing.T) {
	t.Parallel()
	p := peertest.Start(t, 1, nil)[0]
	staging := peertest.Must(p.Restorer.Stage(peertest.Context(t), api.MainGroup, 0))(t)
	err := errors.Join(staging.Put(objects.UserPrefix+"lost", nil, 0), staging.Flush())
	// A store that has the only copy of a group is never replaced.
	err = errors.Join(err, p.Replicas.Drop(p.Replicas.Get(api.MainGroup), "it is lost"))
	err = errors.Join(err, p.Store.Replace(store.ErrDamaged))
	if err := errors.Join(err, staging.Put(objects.UserPrefix+"kept", nil, 0)); err != nil {
		t.Fatal(err)
	}
	if summary, err := staging.Finish(peertest.Context(t), nil); !errors.Is(err, api.ErrUnavailable) || p.Replicas.Get(api.MainGroup) != nil {
		t.Errorf("half of the objects were restored as %v, %v", summary, err)
	}
}
