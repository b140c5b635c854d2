package server

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/display"
	"example.com/kith/monitor"
)

// roster names the members in findings, so that two of one name can be told apart.
type roster struct {
	byID  map[string]monitor.Member
	names map[string]string
}

func newRoster(members []monitor.Member) roster {
	r := roster{map[string]monitor.Member{}, map[string]string{}}
	for _, m := range members {
		if r.byID[m.ID.String()] = m; m.State != monitor.Left {
			r.names[m.ID.String()] = m.Name
		}
	}
	r.names = display.Distinct(r.names)
	return r
}

func (r roster) name(id string) string { return cmp.Or(r.names[id], r.byID[id].Name, id) }

// relabel returns a copy of a diagnosis whose links have such names.
func (r roster) relabel(d *kithv1.DiagnoseResponse) *kithv1.DiagnoseResponse {
	d = proto.CloneOf(d)
	for _, l := range d.Links {
		l.Peer.Name = r.name(l.Peer.Id)
	}
	return d
}
