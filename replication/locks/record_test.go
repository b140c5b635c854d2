package locks

import (
	"testing"

	"example.com/kith/internal/wire"
	"example.com/kith/replication"
	pb "example.com/kith/replication/locks/lockpb"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
)

func TestATokenFromBeforeASplitIsNotRenewed(t *testing.T) {
	const version = 5 << 32
	k := Key{"g", "door"}
	for firstVersion, wantHeld := range map[uint64]bool{2 << 32: true, 900 << 32: false} {
		tx := &memoryTxn{world: &world{objects: map[replication.Key]replication.Object{
			k.in(objects.LineSpace):  {Version: version, Value: wire.Encode(&pb.Queue{Entries: []*pb.Entry{{Id: 1, Token: true}}, Beat: 1})},
			k.in(objects.GrantSpace): {Version: version, Value: wire.Encode(&objectpb.Grant{Count: tokenFences})},
		}}}
		var held bool
		l := store{firstVersion: func(string) uint64 { return firstVersion }}
		if _, err := l.rewrite(tx, k, func(r *record) { held = r.holds(version) }); err != nil || held != wantHeld || tx.wrote == wantHeld {
			t.Errorf("in the incarnation %d: held %v, wrote %v, %v", firstVersion>>32, held, tx.wrote, err)
		}
	}
}
