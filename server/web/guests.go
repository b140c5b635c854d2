package web

import (
	"context"

	"example.com/kith/api/client"
)

// guests does not say who is connected, which only each guest's member knows.
func (s *Server) guests(ctx context.Context) (p panel, _ error) {
	all, err := s.cfg.Client.AllAccess(ctx)
	for _, a := range all {
		if a.Role != client.RoleGuest {
			continue
		}
		r := row{Title: a.Name, Note: "admitted by " + a.AdmittedBy.Name, Tags: a.Grants, When: "admitted", At: a.Admitted}
		if a.Ephemeral {
			r.Facts = "ephemeral"
		}
		p.Rows = append(p.Rows, r)
	}
	return p, err
}
