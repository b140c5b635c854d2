package tasks

import (
	"context"

	"example.com/kith/api"
	"example.com/kith/discovery"
	"example.com/kith/internal/access"
	pb "example.com/kith/tasks/taskpb"
)

// submitter returns for whom a request is made: a guest, a token, or else this member.
func (p *peers) submitter(ctx context.Context) *pb.Submitter {
	if c := access.CallerOf(ctx); c != nil {
		return &pb.Submitter{Role: string(c.Role), Id: c.ID, Name: c.Name}
	}
	self, _ := p.monitor.Member(p.self)
	return &pb.Submitter{Role: "member", Id: p.self.String(), Name: self.Name}
}

func callerOf(s *pb.Submitter) discovery.Caller {
	return discovery.Caller{Role: s.GetRole(), ID: s.GetId(), Name: s.GetName()}
}

func submitterOf(c discovery.Caller) *pb.Submitter {
	return &pb.Submitter{Role: c.Role, Id: c.ID, Name: c.Name}
}

func errNotAllowed(command string, c discovery.Caller) error {
	return api.Errorf(api.ErrDenied, "permission denied: the task %q does not allow the %s %.64q; see `allow` where it is listed", command, c.Role, c.Name)
}
