package client

import (
	"context"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
)

// Group is a set of peers that replicate the same objects.
type Group struct {
	Name    string        `json:"name"`
	Members []GroupMember `json:"members"`
}

// GroupMember is a peer that holds one of a group's replicas.
type GroupMember struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

func (c *Client) groups() kithv1connect.GroupServiceClient {
	return kithv1connect.NewGroupServiceClient(c.rpc)
}

// Group describes a replica group. An empty name means api.MainGroup.
func (c *Client) Group(ctx context.Context, name string) (Group, error) {
	res, err := read(ctx, c.groups().ShowGroup, &kithv1.ShowGroupRequest{Name: name})
	if err != nil {
		return Group{}, err
	}
	members := convertAll(res.GetGroup().GetMembers(), func(m *kithv1.GroupMember) GroupMember {
		return GroupMember{ID: m.GetId(), Name: m.GetName()}
	})
	return Group{Name: res.GetGroup().GetName(), Members: members}, nil
}
