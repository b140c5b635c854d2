package client

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
)

// Actor is who did something.
type Actor struct {
	// Kind is "peer" for a member or admin, "guest" or "token".
	Kind string `json:"kind"`
	// ID is only the last 8 characters for an object's writer, unless that is a known member.
	ID   string `json:"id"`
	Name string `json:"name"`
}

// AuditRecord is one act.
type AuditRecord struct {
	// Time is by the clock of the peer that acted.
	Time time.Time `json:"time,omitzero"`
	By   Actor     `json:"by,omitzero"`
	// Action is named after its command, such as "revoke" or "token create".
	Action string `json:"action"`
	// Subject is a peer's ID, or the name of whatever else was acted on.
	Subject string `json:"subject"`
	// SubjectName is the name of that peer, if it is known.
	SubjectName string `json:"subject_name,omitempty"`
	Detail      string `json:"detail,omitempty"`
}

func toAuditRecord(r *kithv1.AuditRecord) AuditRecord {
	record := AuditRecord{
		By:     Actor{r.GetBy().GetKind(), r.GetBy().GetId(), r.GetBy().GetName()},
		Action: r.GetAction(), Subject: r.GetSubject(), SubjectName: r.GetSubjectName(), Detail: r.GetDetail(),
	}
	if r.GetTime() != nil {
		record.Time = r.Time.AsTime()
	}
	return record
}

// Audit returns the administrative acts since a time, oldest first, or with the zero
// time all that are kept. unreadGroups have no quorum, so the changes of their
// settings are missing. It needs a quorum of the main group.
func (c *Client) Audit(ctx context.Context, since time.Time) (records []AuditRecord, unreadGroups []string, err error) {
	res, err := read(ctx, kithv1connect.NewAuditServiceClient(c.rpc).ListAudit, &kithv1.ListAuditRequest{Since: timestamppb.New(since)})
	if err != nil {
		return nil, nil, err
	}
	return convertAll(res.GetRecords(), toAuditRecord), res.GetUnreadGroups(), nil
}

// LastWrite tells who last wrote an object that exists. Time and By are zero if that
// went through a peer of a release that did not record it. It takes InGroup.
func (c *Client) LastWrite(ctx context.Context, name string, opts ...Option) (AuditRecord, error) {
	o, err := gather("LastWrite", opts, optInGroup)
	if err != nil {
		return AuditRecord{}, err
	}
	res, err := read(ctx, kithv1connect.NewAuditServiceClient(c.rpc).AuditObject, &kithv1.AuditObjectRequest{Name: name, Group: o.group})
	return toAuditRecord(res.GetRecord()), err
}
