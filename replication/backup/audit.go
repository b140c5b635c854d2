package backup

import (
	"cmp"
	"fmt"

	"google.golang.org/protobuf/proto"

	"example.com/kith/consensus/commit"
	"example.com/kith/internal/ledger"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
)

func (st *Staging) act() ledger.Act {
	act := ledger.Act{Action: "group recover", Subject: st.group, Detail: fmt.Sprintf("%d objects", st.objects)}
	if st.fromBackup {
		act.Action = "restore"
	}
	return act
}

// audit makes the record of the main group's new incarnation a part of it.
func (st *Staging) audit() error {
	return cmp.Or(st.rs.Peers.Audit(stagedRecords{st}, st.act()), st.flush(), st.checkIntact())
}

// stagedRecords are the system records that a Staging has flushed.
type stagedRecords struct{ st *Staging }

func (r stagedRecords) Get(name string) (value []byte, found bool, err error) {
	key, cell := objects.SystemPrefix+name, &objectpb.Cell{}
	err = r.st.Each(key, key+"\x00", func(_ string, o commit.Object) error {
		found = true
		return proto.Unmarshal(o.Value, cell)
	})
	return cell.Value, found, err
}

func (r stagedRecords) Put(name string, value []byte) error {
	return r.st.Put(objects.SystemPrefix+name, value, 0)
}
