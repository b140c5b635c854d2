package client

import (
	"context"
	"math"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
)

// Role says what a peer may do.
type Role string

// Admins invite peers and manage the network; members do the rest. Guests do only
// what they are granted.
const (
	RoleMember Role = "member"
	RoleAdmin  Role = "admin"
	RoleGuest  Role = "guest"
)

// State is what one peer believes of another.
type State string

// The states of a member.
const (
	Alive   State = "alive"
	Transit State = "transit" // it has stopped answering, and may be dead
	Dead    State = "dead"
	Left    State = "left" // it left the network for good
)

// Status describes a peer.
type Status struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Addrs are multiaddresses that end in /p2p/ID.
	Addrs     []string `json:"addrs"`
	NetworkID string   `json:"network_id"`
	Role      Role     `json:"role"`
	// NetworkLoad is the mean load of the peers that are alive, in 0..1.
	NetworkLoad float64 `json:"network_load"`
}

// Member is one peer as the client's peer sees it.
type Member struct {
	ID     string            `json:"id"`
	Name   string            `json:"name"`
	State  State             `json:"state"`
	Labels map[string]string `json:"labels"`
	ARP    ARP               `json:"arp"`
	// Local marks the client's own peer.
	Local bool `json:"local"`
	// RTT is the round trip to the member, or 0 until it is measured.
	RTT time.Duration `json:"rtt_ns"`
	// Path is empty if there is no connection to the member now.
	Path Path `json:"path"`
	// Relay is the member through which a relayed path leads.
	Relay PeerRef `json:"relay,omitzero"`
	// Since is when the member entered its state.
	Since time.Time `json:"since"`
	// Updated is when the member measured its availability.
	Updated time.Time `json:"updated"`
}

// ARP rates a peer. Each figure lies in 0..1, and higher is better.
type ARP struct {
	Availability float64 `json:"availability"` // how much of its capacity is free
	Reliability  float64 `json:"reliability"`  // how steadily it has answered
	Performance  float64 `json:"performance"`  // how powerful it is
	Score        float64 `json:"score"`        // the three together
}

// Invitation says whom a token admits. The zero value admits one member within
// 24 hours.
type Invitation struct {
	Role Role
	Uses int
	TTL  time.Duration
	// Grants are what a guest may do, such as "read:app/*".
	Grants []string
	// Ephemeral guests are forgotten a few minutes after they disconnect.
	Ephemeral bool
}

func (c *Client) network() kithv1connect.NetworkServiceClient {
	return kithv1connect.NewNetworkServiceClient(c.rpc)
}

// Status describes the client's peer. It needs no quorum.
func (c *Client) Status(ctx context.Context) (Status, error) {
	res, err := read(ctx, c.network().Status, &kithv1.StatusRequest{})
	if err != nil {
		return Status{}, err
	}
	return Status{
		ID:          res.GetId(),
		Name:        res.GetName(),
		Addrs:       append([]string{}, res.GetAddrs()...),
		NetworkID:   res.GetNetworkId(),
		Role:        Role(res.GetRole()),
		NetworkLoad: res.GetNetworkLoad(),
	}, nil
}

// Members returns the peers of the network by name, the client's own among
// them. It needs no quorum.
func (c *Client) Members(ctx context.Context) ([]Member, error) {
	res, err := read(ctx, c.network().Members, &kithv1.MembersRequest{})
	if err != nil {
		return nil, err
	}
	return convertAll(res.GetMembers(), toMember), nil
}

func toMember(m *kithv1.Member) Member {
	arp := m.GetArp()
	return Member{
		ID:      m.GetId(),
		Name:    m.GetName(),
		State:   State(m.GetState()),
		Labels:  nonNil(m.GetLabels()),
		ARP:     ARP{arp.GetAvailability(), arp.GetReliability(), arp.GetPerformance(), arp.GetScore()},
		Local:   m.GetLocal(),
		RTT:     m.GetRtt().AsDuration(),
		Path:    Path(m.GetPath()),
		Relay:   toPeerRef(m.GetRelay()),
		Since:   m.GetSince().AsTime(),
		Updated: m.GetUpdated().AsTime(),
	}
}

// Invite returns a token with which new peers can join. The client's peer must
// be an admin, and the main group must have a quorum.
func (c *Client) Invite(ctx context.Context, inv Invitation) (token string, err error) {
	if inv.Uses < 0 || inv.Uses > math.MaxInt32 {
		return "", api.Errorf(api.ErrInvalid, "an invitation cannot have %d uses", inv.Uses)
	}
	// A peer that knows no guests would ignore these, and admit a member.
	if inv.Role != RoleGuest && (len(inv.Grants) > 0 || inv.Ephemeral) {
		return "", api.Errorf(api.ErrInvalid, "only a guest has grants or is ephemeral, and a member may do everything; give the role guest")
	}
	// An invitation whose token nobody received admits nobody: it is as good as not made.
	res, err := read(ctx, c.network().Invite, &kithv1.InviteRequest{
		Role: string(inv.Role), Uses: uint32(inv.Uses), Ttl: durationpb.New(inv.TTL), Grants: inv.Grants, Ephemeral: inv.Ephemeral,
	})
	return res.GetToken(), err
}

// Leave takes the client's peer out of the network for good, after handing its
// replicas to others. The peer then stops. An admin gets api.ErrCondition
// unless another admin is running.
func (c *Client) Leave(ctx context.Context) error {
	_, err := c.LeaveWith(ctx, LeaveOptions{})
	return err
}

// LeaveOptions change how a peer leaves.
type LeaveOptions struct {
	// Force leaves even if no other admin is running, or no member can be told.
	Force bool
}

// Departure says how a peer left.
type Departure struct {
	// ID is the one that the peer had. If it joins again, it gets another.
	ID string `json:"id"`
	// Recorded says that the network has stored the end of the peer's
	// certificate. If it has not, revoke ID on an admin.
	Recorded bool `json:"recorded"`
}

// LeaveWith is Leave with options.
func (c *Client) LeaveWith(ctx context.Context, o LeaveOptions) (Departure, error) {
	res, err := write(ctx, c.network().Leave, &kithv1.LeaveRequest{Force: o.Force})
	return Departure{ID: res.GetId(), Recorded: res.GetRecorded()}, err
}
