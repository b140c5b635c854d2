package replication

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
	"example.com/kith/replication/types"
)

// commitAndDie commits a put in another group, and leaves it there as a mark.
func (p *testPeer) commitAndDie(t *testing.T, home, other, name string) {
	attempt := &objectpb.Attempt{Id: []byte(name), Home: home}
	part := &objectpb.Part{Group: other, Changes: []*objectpb.Change{{Key: []byte(objects.UserPrefix + name), Value: []byte("1")}}}
	run := func(group string, cmd *objectpb.Command) {
		if orFatal(p.client.Once(patiently(t), group, cmd))(t).Conflict {
			t.Fatalf("%v met a conflict", cmd)
		}
	}
	run(home, &objectpb.Command{Action: &objectpb.Command_Begin{Begin: &objectpb.Begin{Attempt: attempt.Id, Groups: []string{other}}}})
	run(other, &objectpb.Command{Action: &objectpb.Command_Hold{Hold: &objectpb.Hold{Attempt: attempt, Part: part}}})
	run(home, &objectpb.Command{Action: &objectpb.Command_Commit{Commit: &objectpb.Commit{Attempt: attempt.Id}}})
}

func TestDeletingAndLeavingLoseNothing(t *testing.T) {
	t.Parallel()
	peers := startPeers(t, 3, func(string) map[string]types.Op { return nil })
	admin := peers[0]
	create := func(name string, members ...string) {
		orFatal(admin.CreateGroup(patiently(t), &kithv1.CreateGroupRequest{Name: name, Settings: &kithv1.GroupSettings{Members: members}}))(t)
	}
	briefly := func() context.Context {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		t.Cleanup(cancel)
		return ctx
	}
	create("pair", "p0", "p2")
	create("scratch", "p0")
	admin.commitAndDie(t, "scratch", "pair", "first")
	orFatal(admin.DeleteGroup(patiently(t), &kithv1.DeleteGroupRequest{Name: "scratch"}))(t)
	orFatal(admin.Get(patiently(t), &kithv1.GetRequest{Group: "pair", Name: "first"}))(t)

	create("scratch", "p0")
	admin.commitAndDie(t, "scratch", "pair", "second")
	peers[2].stop()
	if _, err := admin.DeleteGroup(briefly(), &kithv1.DeleteGroupRequest{Name: "scratch", Force: true}); !errors.Is(err, api.ErrUnavailable) {
		t.Errorf("deleting the only record of a committed write gave %v", err)
	}

	readOnly := func(name string) bool {
		return orFatal(admin.ShowGroup(patiently(t), &kithv1.ShowGroupRequest{Name: name}))(t).Group.ReadOnly
	}
	waitUntil(t, "one replica of two serves only reads", func() bool { return readOnly("pair") })
	waitUntil(t, "two of three serve writes too", func() bool { return !readOnly(api.MainGroup) })

	waitUntil(t, "p2 is missed", func() bool { return !peers[1].alive(peers[2].self) })
	if err := peers[1].HandOver(briefly()); !errors.Is(err, api.ErrUnavailable) || !strings.Contains(err.Error(), "p2") {
		t.Errorf("leaving the main group to one live replica and a dead one gave %v", err)
	}
	orFatal(admin.SetGroup(patiently(t), &kithv1.SetGroupRequest{Settings: &kithv1.GroupSettings{Remove: []string{"p2"}}}))(t)
	if err := peers[1].HandOver(patiently(t)); err != nil {
		t.Fatal(err)
	}
	peers[1].stop()
	orFatal(admin.Put(patiently(t), &kithv1.PutRequest{Name: "still"}))(t)
}
