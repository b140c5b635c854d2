package trust

import (
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/internal/ledger"
	pb "example.com/kith/overlay/overlaypb"
)

// EnrolChains adds the certificates of the valid chains to their issuers' rosters. An issuer
// could have entered them itself, and then with an act in the audit trail, so each gets one.
func (r *Registry) EnrolChains(chains []Chain) error {
	issued := map[peer.ID][]Member{}
	for _, chain := range chains {
		if _, err := r.authority.Verify(chain); err != nil {
			continue
		}
		for _, signed := range chain {
			var cert pb.Certificate
			if proto.Unmarshal(signed.GetPayload(), &cert) == nil && peer.ID(cert.Issuer) != peer.ID(cert.Subject) {
				issuer := peer.ID(cert.Issuer)
				issued[issuer] = append(issued[issuer], Member{peer.ID(cert.Subject), cert.Admin})
			}
		}
	}
	for issuer, members := range issued {
		if err := r.enrolFound(issuer, members); err != nil {
			return err
		}
	}
	return nil
}

func (r *Registry) enrolFound(issuer peer.ID, members []Member) error {
	name, roster := RosterPrefix+issuer.String(), new(pb.Roster)
	if _, err := r.get(name, roster); err != nil {
		return err
	}
	all := keep(roster.Admitted, members)
	added := all[len(roster.Admitted):]
	if len(added) == 0 {
		return nil
	}
	for _, a := range added {
		detail := fmt.Sprintf("%s, found running with a certificate from %s", describeRole(a.Admin), issuer)
		if err := r.tx.Audit(ledger.Act{Action: "admit", Subject: peer.ID(a.Subject).String(), Detail: detail}); err != nil {
			return err
		}
	}
	return r.put(name, &pb.Roster{Admitted: all})
}
