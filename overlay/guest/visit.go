package guest

import (
	"bytes"
	"cmp"
	"context"
	"hash/crc32"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"

	"example.com/kith/internal/access"
	"example.com/kith/internal/run"
	"example.com/kith/overlay/admission"
	"example.com/kith/overlay/internal/maddr"
	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
	"example.com/kith/overlay/rpc"
)

// maxContacts bounds the members that one member names to a guest.
const maxContacts = 8

// contactsPause spaces the choice of those, once the guest knows enough.
const contactsPause = 30 * time.Second

// Opener opens a stream to the guest, which serves it as Network.ServeServices says.
type Opener = func(context.Context) (rpc.Stream, error)

// Holder holds a guest's services on a member, for other members to find.
type Holder interface {
	// Hold replaces them.
	Hold(ctx context.Context, services [][]byte) error
	Close()
}

// visit is one guest's connection to this member.
type visit struct {
	host      *Host
	conn      network.Conn
	caller    *access.Caller
	services  Holder
	ctx       context.Context
	end       context.CancelFunc
	checkedIn chan struct{}
	checkIns  *rate.Limiter

	mu       run.Mutex // one check-in at a time
	contacts []*pb.Contact
	picked   time.Time
	digests  []byte // of the ends of certificates that the guest has been sent
}

func newVisit(h *Host, c network.Conn, caller *access.Caller) *visit {
	v := &visit{host: h, conn: c, caller: caller, checkedIn: make(chan struct{}, 1), checkIns: rate.NewLimiter(4, 16)}
	v.ctx, v.end = context.WithCancel(h.workers.Context())
	v.services = h.cfg.Services(caller, func(ctx context.Context) (rpc.Stream, error) {
		s, err := open(ctx, c, admission.GuestServiceProtocol)
		if err != nil {
			return nil, err
		}
		return s, nil
	})
	return v
}

// run closes the connection when the guest is silent, or no longer a guest.
func (v *visit) run() {
	defer v.conn.Close()
	defer v.services.Close()
	defer v.end()
	for {
		select {
		case <-v.checkedIn:
		case <-time.After(silentAfter):
			return
		case <-v.ctx.Done():
			return
		}
		if _, ended := v.caller.Grants(); ended != nil {
			run.Sleep(v.ctx, checkInPause) // for the refusals to reach it
			return
		}
	}
}

func (v *visit) answerCheckIn(s network.Stream) error {
	if err := v.checkIns.Wait(v.ctx); err != nil {
		return err
	}
	var request pb.CheckIn
	if err := rpc.ReadRequest(s, &request, maxCheckIn, silentAfter); err != nil {
		return err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	defer run.Wake(v.checkedIn)
	failure := v.obey(&request)
	grants, _ := v.caller.Grants()
	return rpc.WriteReply(s, &pb.Briefing{
		News: v.news(), Grants: grants.Strings(), CutOff: v.host.known.isCutOff(), Failure: rpc.EncodeFailure(failure), MemberName: v.host.cfg.Name,
	})
}

func (v *visit) obey(request *pb.CheckIn) error {
	ctx, cancel := context.WithTimeout(v.ctx, readTimeout)
	defer cancel()
	if _, ended := v.caller.Grants(); ended != nil {
		return ended
	}
	switch id := v.conn.RemotePeer(); {
	case request.Leave:
		err := v.host.overlay.Upkeep.Remove(ctx, id)
		if err == nil {
			v.host.known.forget(id)
		}
		return err
	case request.Services != nil:
		return v.services.Hold(ctx, request.Services.Services)
	}
	return nil
}

// news returns what the guest has not been told on this connection.
func (v *visit) news() *pb.News {
	self, news := v.host.overlay.Self, new(pb.News)
	revocations, departures := self.Digests()
	if digests := slices.Concat(revocations, departures, self.RolesDigest()); !bytes.Equal(digests, v.digests) {
		news, v.digests = self.Ends(), digests
	}
	if len(v.contacts) > wantedMembers && time.Since(v.picked) < contactsPause {
		return news
	}
	v.picked = time.Now()
	contacts := contactsFor(v.conn.RemotePeer(), maddr.IsLocal(v.conn.RemoteMultiaddr()), v.host.overlay.Contacts())
	if !slices.EqualFunc(contacts, v.contacts, func(a, b *pb.Contact) bool { return proto.Equal(a, b) }) {
		news.Contacts, v.contacts = contacts, contacts
	}
	return news
}

// contactsFor picks, from this member's contact and others', a few that a
// guest can dial, and says nothing else of them. Only a guest that has come from a
// private network learns private addresses.
func contactsFor(guest peer.ID, private bool, all []link.Contact) (contacts []*pb.Contact) {
	all[0].Near = true
	rank := func(c link.Contact) int64 {
		spread := int64(crc32.ChecksumIEEE([]byte(guest + c.ID))) // each guest gets others
		if c.Reachable || private && c.Near {
			return spread - 1<<32
		}
		return spread
	}
	slices.SortFunc(all[1:], func(a, b link.Contact) int { return cmp.Compare(rank(a), rank(b)) })
	// Those that it can dial directly come first, as they are the relays of the rest.
	var picked []link.Contact
	direct := map[peer.ID][]ma.Multiaddr{}
	for _, c := range all {
		c.Near = private && c.Near
		addrs := ma.FilterAddrs(c.Addrs(), func(a ma.Multiaddr) bool { return !maddr.IsRelayed(a) && (c.Near || !maddr.IsLocal(a)) })
		if len(addrs) > 0 && len(picked) < maxContacts {
			picked, direct[c.ID] = append(picked, c), addrs
		}
	}
	for _, c := range all {
		if c.Near = false; direct[c.ID] == nil && len(circuitsOf(c, direct)) > 0 && len(picked) < maxContacts {
			picked = append(picked, c)
		}
	}
	for _, c := range picked {
		addrs := slices.Concat(direct[c.ID], circuitsOf(c, direct))
		contacts = append(contacts, link.Contact{ID: c.ID, Announced: addrs, Near: c.Near, Reachable: c.Reachable}.Encode())
	}
	return contacts
}

// circuitsOf returns the ways to a hidden member through some relays. They leave out the
// relay's address, which may be a private one.
func circuitsOf(c link.Contact, relays map[peer.ID][]ma.Multiaddr) (circuits []ma.Multiaddr) {
	for _, addr := range c.Addrs() {
		if relay := maddr.Relay(addr); relays[relay] != nil && !c.Reachable {
			circuits = append(circuits, ma.StringCast("/p2p/"+relay.String()+"/p2p-circuit"))
		}
	}
	return circuits
}
