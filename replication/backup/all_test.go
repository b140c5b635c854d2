package backup_test

import (
	"slices"
	"testing"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/replication/internal/peertest"
)

func TestABackupOfAllHasAGroupThatMainHasForgotten(t *testing.T) {
	p := peertest.WithGroups(t, "later")
	// What a restore without a quorum makes of a backup from before the group.
	staging := peertest.Must(p.Restorer.Stage(peertest.Context(t), api.MainGroup, 0))(t)
	peertest.Must(staging.Finish(peertest.Context(t), nil))(t)
	peertest.WaitUntil(t, "the group is listed again", func() bool {
		names, _ := p.Admin.Registry.Names(peertest.Context(t))
		return slices.Contains(names, "later")
	})
	peertest.Must(p.Put(peertest.Context(t), &kithv1.PutRequest{Group: "later", Name: "k"}))(t)
	peertest.Must(p.Admin.Create(peertest.Context(t), "deleted", nil))(t)
	stale := p.Routes.Config("deleted")
	peertest.Check(t, p.Admin.Delete(peertest.Context(t), "deleted", false))
	p.Routes.Learn("deleted", stale, nil)

	var saved []string
	peertest.Check(t, p.Fetcher.BackupAll(peertest.Context(t), nil, func(res *kithv1.BackupAllResponse) error {
		if summary := res.GetFile().GetSummary(); summary != nil {
			saved = append(saved, summary.Group)
		}
		return nil
	}))
	if !slices.Equal(saved, []string{api.MainGroup, "later"}) {
		t.Errorf("it saved %v", saved)
	}
}
