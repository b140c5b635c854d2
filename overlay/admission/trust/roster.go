package trust

import (
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	pb "example.com/kith/overlay/overlaypb"
)

// EnrolChains adds the certificates of the valid chains to their issuers' rosters.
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
		name, roster := RosterPrefix+issuer.String(), new(pb.Roster)
		if _, err := r.get(name, roster); err != nil {
			return err
		}
		if all := keep(roster.Admitted, members); len(all) > len(roster.Admitted) {
			if err := r.put(name, &pb.Roster{Admitted: all}); err != nil {
				return err
			}
		}
	}
	return nil
}
