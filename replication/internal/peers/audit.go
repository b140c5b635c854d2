package peers

import (
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/types/known/timestamppb"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/audit"
	"example.com/kith/internal/ledger"
)

// Audit records that this peer does something now. Names are stored with it,
// because a peer that is gone is soon forgotten.
func (v *View) Audit(tx audit.Records, act ledger.Act) error {
	record := &kithv1.AuditRecord{
		Time: timestamppb.New(v.Time.Local.Now()), By: &kithv1.Actor{Kind: "peer", Id: v.Self.String(), Name: v.Name(v.Self)},
		Action: act.Action, Subject: act.Subject, SubjectName: act.SubjectName, Detail: act.Detail,
	}
	if id, err := peer.Decode(act.Subject); err == nil && act.SubjectName == "" {
		member, _ := v.Member(id)
		record.SubjectName = member.Name
	}
	return audit.Append(tx, record, act.Routine)
}
