package replication

import (
	"errors"
	"testing"

	"example.com/kith/api"
	"example.com/kith/internal/store"
	"example.com/kith/replication/objects"
)

func TestARestoreFailsIfTheStoreIsReplacedUnderIt(t *testing.T) {
	t.Parallel()
	p := startPeer(t, "p0", "", noOperations)
	seed := orFatal(p.newSeedbed(patiently(t), api.MainGroup, 0))(t)
	err := errors.Join(seed.plant(objects.UserPrefix+"lost", objects.NewCell(nil)), seed.flush())
	// A store that has the only copy of a group is never replaced.
	err = errors.Join(err, p.drop(p.held(api.MainGroup), "it is lost"))
	p.changing.Lock()
	err = errors.Join(err, p.startOver(store.ErrDamaged))
	p.changing.Unlock()
	if err := errors.Join(err, seed.plant(objects.UserPrefix+"kept", objects.NewCell(nil))); err != nil {
		t.Fatal(err)
	}
	if summary, err := seed.finish(patiently(t), nil); !errors.Is(err, api.ErrUnavailable) || p.held(api.MainGroup) != nil {
		t.Errorf("half of the objects were restored as %v, %v", summary, err)
	}
}
