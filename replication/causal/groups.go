package causal

import (
	"cmp"
	"context"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/monitor"
)

// CreateGroup founds a group, and gives the replicas of a weak one their copies.
func (f Front) CreateGroup(ctx context.Context, req *kithv1.CreateGroupRequest) (*kithv1.CreateGroupResponse, error) {
	res, err := f.Service.CreateGroup(ctx, req)
	f.furnish(ctx, res.GetGroup().GetName())
	return res, err
}

// SetGroup changes a group, and gives the new replicas of a weak one their copies.
func (f Front) SetGroup(ctx context.Context, req *kithv1.SetGroupRequest) (*kithv1.SetGroupResponse, error) {
	res, err := f.Service.SetGroup(ctx, req)
	f.furnish(ctx, res.GetGroup().GetName())
	return res, err
}

func (f Front) furnish(ctx context.Context, group string) {
	if traits := f.KnownTraits(group); traits.Consistency.Weak() {
		f.weak.tell(ctx, groupOf(group, traits), traits.Members)
	}
}

// DeleteGroup deletes a group, and every copy of a weak one.
func (f Front) DeleteGroup(ctx context.Context, req *kithv1.DeleteGroupRequest) (*kithv1.DeleteGroupResponse, error) {
	// With --force, a group that cannot be found must leave time for its deletion.
	finding, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	traits, _ := f.FindTraits(finding, req.Name)
	if !traits.Consistency.Weak() || !f.Network.IsAdmin(f.weak.self) {
		return f.Service.DeleteGroup(ctx, req)
	}
	if !req.Force {
		if err := f.requireEmpty(ctx, req.Name, traits.Members); err != nil {
			return nil, err
		}
		req = proto.CloneOf(req)
		req.Force = true
	}
	res, err := f.Service.DeleteGroup(ctx, req)
	if err == nil {
		var everybody []peer.ID
		for _, m := range f.Monitor.Members() {
			everybody = append(everybody, m.ID)
		}
		ctx, cancel := context.WithTimeout(ctx, checkTimeout)
		defer cancel()
		f.weak.tell(ctx, groupOf(req.Name, traits), everybody)
	}
	return res, err
}

// requireEmpty fetches from every replica and holder, since this peer's copy may
// be behind any of them.
func (f Front) requireEmpty(ctx context.Context, group string, replicas []peer.ID) error {
	h, err := f.weak.open(ctx, group)
	if h == nil {
		return err
	}
	for asked := []peer.ID{f.weak.self}; ; {
		if err := h.requireEmpty(); err != nil {
			return err
		}
		left := slices.DeleteFunc(append(h.holders(), replicas...), func(id peer.ID) bool { return slices.Contains(asked, id) })
		if len(left) == 0 {
			return nil
		}
		id := left[0]
		if asked = append(asked, id); f.weak.stateOf(id) == monitor.Left {
			continue // it handed over its writes first
		} else if f.weak.stateOf(id) >= monitor.Dead {
			return errCannotTell(group, id)
		}
		if _, _, err := h.fetch(ctx, id, nil, true); err != nil {
			return cmp.Or(h.requireEmpty(), errCannotTell(group, id))
		}
	}
}

func errCannotTell(group string, silent peer.ID) error {
	return api.Errorf(api.ErrUnavailable, "cannot tell whether the group %q is empty without the copy of %s; --force deletes it anyway", group, silent)
}

func (h *holding) requireEmpty() error {
	for from := ""; ; {
		page, next, err := h.list("", from, 1)
		if len(page) > 0 {
			return api.Errorf(api.ErrCondition, "the group %q holds objects; --force deletes them with it", h.group.Name)
		}
		if from = next; err != nil || next == "" {
			return err
		}
	}
}
