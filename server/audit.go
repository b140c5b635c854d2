package server

import (
	"context"
	"strings"

	"connectrpc.com/connect/v2"
	"github.com/libp2p/go-libp2p/core/peer"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/monitor"
	"example.com/kith/replication"
	"example.com/kith/replication/causal"
)

// Audit serves kith.v1.AuditService.
func Audit(strict *replication.Service, weak *causal.Service, mon *monitor.Monitor) Service {
	return func(s *connect.Server) { kithv1connect.RegisterAuditServiceHandler(s, auditService{strict, weak, mon}) }
}

type auditService struct {
	strict  *replication.Service
	weak    *causal.Service
	monitor *monitor.Monitor
}

func (s auditService) ListAudit(ctx context.Context, req *kithv1.ListAuditRequest) (*kithv1.ListAuditResponse, error) {
	records, unread, err := s.strict.AuditTrail(ctx, req.Since.AsTime())
	// A newcomer has no name yet when it is admitted, but a later act may have it.
	names := map[string]string{}
	for _, r := range records {
		if r.SubjectName != "" {
			names[r.Subject] = r.SubjectName
		}
	}
	for _, r := range records {
		if id, err := peer.Decode(r.Subject); err == nil && r.SubjectName == "" {
			r.SubjectName = names[r.Subject]
			if m, known := s.monitor.Member(id); known {
				r.SubjectName = m.Name
			}
		}
	}
	return &kithv1.ListAuditResponse{Records: records, UnreadGroups: unread}, err
}

func (s auditService) AuditObject(ctx context.Context, req *kithv1.AuditObjectRequest) (*kithv1.AuditObjectResponse, error) {
	record, err := s.lastWrite(ctx, &kithv1.GetRequest{Name: req.Name, Group: req.Group})
	if by := record.GetBy(); by.GetKind() == "peer" && by.Id != "" {
		for _, m := range s.monitor.Members() {
			if id := m.ID.String(); strings.HasSuffix(id, by.Id) {
				by.Id = id
			}
		}
	}
	return &kithv1.AuditObjectResponse{Record: record}, err
}

func (s auditService) lastWrite(ctx context.Context, req *kithv1.GetRequest) (*kithv1.AuditRecord, error) {
	group, err := checkGet(req)
	if err != nil {
		return nil, err
	}
	switch local, err := s.weak.Open(ctx, group); {
	case err != nil:
		return nil, err
	case local != nil:
		return local.LastWrite(group, req.Name)
	}
	return s.strict.Objects().LastWrite(ctx, group, req.Name)
}
