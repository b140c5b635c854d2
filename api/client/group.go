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

// Group is a set of peers that replicate the same objects.
type Group struct {
	Name    string        `json:"name"`
	Members []GroupMember `json:"members"`
	// Available is whether a quorum confirmed this description. If not, Members
	// are the last known ones, and the settings are zero.
	Available bool `json:"available"`
	// ReadOnly is whether enough members are up for reads, but too few for writes.
	ReadOnly bool `json:"read_only"`
	// Replicas is how many members the group tries to keep.
	Replicas int `json:"replicas"`
	// ReplaceAfter is how long a member may be dead before it is replaced;
	// 0 means for ever.
	ReplaceAfter time.Duration `json:"replace_after_ns"`
	// Quorum is the short form of the quorum system in force, or "custom".
	Quorum string `json:"quorum"`
	// Voting spells that system out, unless it is "majority".
	Voting *Voting `json:"voting,omitempty"`
	// ReadsHandled counts the reads that the answering peer's own replica has
	// handled since it started; 0 if it has none.
	ReadsHandled uint64          `json:"reads_handled"`
	Consistency  api.Consistency `json:"consistency"`
	// Sides is set while the group is split: two incarnations of it run, and each
	// has writes that the other may lack. ChooseGroup ends that.
	Sides []GroupSide `json:"sides,omitempty"`
	// Only, unless empty, lists the only peers that may hold its data.
	Only []PeerRef `json:"only,omitempty"`
}

// GroupSide is one incarnation of a split group.
type GroupSide struct {
	// Peers are the names of the peers that hold its replicas.
	Peers []string `json:"peers"`
	// UsedHere is whether the client's peer sends its requests to this side.
	UsedHere bool `json:"used_here"`
}

// GroupMember is a peer that holds one of a group's replicas.
type GroupMember struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// State is that of the Member, or "lost" if it no longer has the data, or
	// "not-voting" if it is alive and something else keeps its replica from voting.
	State string `json:"state"`
	// Reason says why a live peer's replica does not vote, and Advice what to do.
	Reason string `json:"reason,omitempty"`
	Advice string `json:"advice,omitempty"`
	// Zone is the peer's "zone" label.
	Zone string `json:"zone"`
	// Seat is its place among the voters of the quorum system, from 1.
	Seat int `json:"seat"`
}

// GroupSettings are the settings to change. Those left nil stay as they are,
// or take their defaults in a new group. Peers are given by name or ID.
type GroupSettings struct {
	// Replicas is how many members to keep. The default is 3.
	Replicas *int
	// ReplaceAfter is how long a member may be dead before it is replaced;
	// 0 means for ever. The default is five minutes.
	ReplaceAfter *time.Duration
	// Members are the peers to hold the replicas. This also sets their number.
	Members []string
	// Add and Remove give peers a replica and take theirs, which changes the
	// number of replicas.
	Add, Remove []string
	// Only are the only peers that may hold its replicas, fragments and copies. Anywhere undoes that.
	Only     []string
	Anywhere bool
	// Quorum is a quorum system's short form, such as "zones" or "grid:3x3". The
	// default is "majority". Members fills the system's seats in order.
	Quorum string
	// Voting takes the place of Quorum for a system that has no short form.
	Voting *Voting
	// Consistency is api.Strict by default, and cannot change after creation.
	Consistency api.Consistency
}

func (s GroupSettings) message() (*kithv1.GroupSettings, error) {
	settings := &kithv1.GroupSettings{Members: s.Members, Add: s.Add, Remove: s.Remove, Quorum: quorumMessage(s.Quorum, s.Voting)}
	settings.Consistency, settings.Only, settings.Anywhere = string(s.Consistency), s.Only, s.Anywhere
	if s.Replicas != nil {
		if *s.Replicas < 0 || *s.Replicas > math.MaxInt32 {
			return nil, api.Errorf(api.ErrInvalid, "a group cannot have %d replicas", *s.Replicas)
		}
		settings.Replicas = new(uint32(*s.Replicas))
	}
	if s.ReplaceAfter != nil {
		settings.ReplaceAfter = durationpb.New(*s.ReplaceAfter)
	}
	return settings, nil
}

func (c *Client) groups() kithv1connect.GroupServiceClient {
	return kithv1connect.NewGroupServiceClient(c.rpc)
}

// Group describes a replica group, also one that has no quorum. An empty name
// means api.MainGroup.
func (c *Client) Group(ctx context.Context, name string) (Group, error) {
	res, err := read(ctx, c.groups().ShowGroup, &kithv1.ShowGroupRequest{Name: name})
	return toGroup(res.GetGroup()), err
}

// Groups describes every replica group.
func (c *Client) Groups(ctx context.Context) ([]Group, error) {
	res, err := read(ctx, c.groups().ListGroups, &kithv1.ListGroupsRequest{})
	return convertAll(res.GetGroups(), toGroup), err
}

// CreateGroup makes a replica group, and returns once its replicas are in
// place. It needs an admin, and fails with api.ErrCondition if the group exists.
func (c *Client) CreateGroup(ctx context.Context, name string, settings GroupSettings) (Group, error) {
	message, err := settings.message()
	if err != nil {
		return Group{}, err
	}
	res, err := write(ctx, c.groups().CreateGroup, &kithv1.CreateGroupRequest{Name: name, Settings: message})
	return toGroup(res.GetGroup()), err
}

// SetGroup changes a group's settings, and returns once its replicas follow
// them. If ctx ends first, they go on moving. It needs an admin.
func (c *Client) SetGroup(ctx context.Context, name string, settings GroupSettings) (Group, error) {
	message, err := settings.message()
	if err != nil {
		return Group{}, err
	}
	res, err := write(ctx, c.groups().SetGroup, &kithv1.SetGroupRequest{Name: name, Settings: message})
	return toGroup(res.GetGroup()), err
}

// DeleteGroup deletes a group. Unless forced, it fails with api.ErrCondition if
// the group holds objects, locks, messages or tasks. It needs an admin.
func (c *Client) DeleteGroup(ctx context.Context, name string, force bool) error {
	_, err := write(ctx, c.groups().DeleteGroup, &kithv1.DeleteGroupRequest{Name: name, Force: force})
	return err
}

// ChooseGroup ends a group's split, and keeps the side on which a peer holds a
// replica. The other side's replicas save their objects as a backup, and give
// way. It needs an admin, and fails with api.ErrCondition if there is no split.
func (c *Client) ChooseGroup(ctx context.Context, name, keep string) (Group, error) {
	res, err := write(ctx, c.groups().ChooseGroup, &kithv1.ChooseGroupRequest{Name: name, Keep: keep})
	return toGroup(res.GetGroup()), err
}

func toGroup(g *kithv1.Group) Group {
	return Group{
		Name: g.GetName(),
		Members: convertAll(g.GetMembers(), func(m *kithv1.GroupMember) GroupMember {
			return GroupMember{
				ID: m.GetId(), Name: m.GetName(), State: m.GetState(), Reason: m.GetReason(), Advice: m.GetAdvice(),
				Zone: m.GetZone(), Seat: int(m.GetSeat()),
			}
		}),
		Available:    g.GetAvailable(),
		ReadOnly:     g.GetReadOnly(),
		Replicas:     int(g.GetReplicas()),
		ReplaceAfter: g.GetReplaceAfter().AsDuration(),
		Quorum:       g.GetQuorum().GetForm(),
		Voting:       toVoting(g.GetQuorum()),
		ReadsHandled: g.GetReadsHandled(),
		Consistency:  api.Consistency(g.GetConsistency()),
		Only:         convertAll(g.GetOnly(), toPeerRef),
		Sides:        convertAll(g.GetSides(), func(s *kithv1.GroupSide) GroupSide { return GroupSide{s.GetPeers(), s.GetUsedHere()} }),
	}
}
