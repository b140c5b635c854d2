package nodesim

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/kith/api/client"
	"example.com/kith/internal/simnet"
)

// Gossip keeps the member alive, and the dashboard's findings examine no link that is missing.
func TestFindingsTellOfAMemberWhoseServicesAreUnknown(t *testing.T) {
	onSite(t, func(s *site) {
		viewer, holder := s.members[0], s.add("p3", s.invite(client.Invitation{}))
		mentions := func(found []client.Finding, err error) (texts []string) {
			s.check(err)
			for _, f := range found {
				if strings.Contains(f.Text, "p3") {
					texts = append(texts, f.Text)
				}
			}
			return texts
		}
		time.Sleep(10 * time.Second)
		if texts := mentions(viewer.Findings(s.t.Context())); len(texts) > 0 {
			s.t.Errorf("while all is well: %q", texts)
		}

		pair := []netip.Addr{viewer.ip, holder.ip}
		s.net.SetLinks(func(from, to netip.Addr) simnet.Link {
			return simnet.Link{Delay: oneWay, Blocked: from != to && slices.Contains(pair, from) && slices.Contains(pair, to)}
		})
		time.Sleep(45 * time.Second) // for the connection to be given up
		_, unheard, err := viewer.AllResources(s.t.Context())
		s.check(err)
		if texts := mentions(viewer.Findings(s.t.Context())); len(texts) != 1 || len(unheard) != 1 {
			s.t.Errorf("the resources of %v are unknown, and the findings say %q", unheard, texts)
		}
		diagnosis, err := viewer.Diagnose(s.t.Context(), "")
		if texts := mentions(diagnosis.Findings, err); len(texts) != 1 {
			s.t.Errorf("doctor says %q", texts)
		}
	})
}
