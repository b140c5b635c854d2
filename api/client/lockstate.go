package client

import (
	"context"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
)

// LockState says who holds a lock, and who waits for it.
type LockState struct {
	Lock  string `json:"lock"`
	Group string `json:"group"`
	// Holder is nil while the lock is free.
	Holder  *LockClaim `json:"holder"`
	Renewed time.Time  `json:"renewed,omitzero"`
	// Lapsed says that the holder has not renewed in time. The next who asks takes the lock.
	Lapsed bool `json:"lapsed"`
	// Waiters are in the order in which they are served. Those who wait for a
	// token that is in use are not among them.
	Waiters []LockClaim `json:"waiters"`
}

// LockClaim is a holder of a lock, or a waiter.
type LockClaim struct {
	// Peer is the member that was asked. For a token, it is the last to have renewed it.
	Peer PeerRef `json:"peer"`
	// Caller is the guest or API token that asked, if any.
	Caller string       `json:"caller,omitempty"`
	Mode   api.LockMode `json:"mode"`
	// Since is when it got the lock, or began to wait.
	Since time.Time     `json:"since,omitzero"`
	TTL   time.Duration `json:"ttl_ns"`
}

// ShowLock describes a lock without taking it. It takes InGroup.
func (c *Client) ShowLock(ctx context.Context, name string, opts ...Option) (LockState, error) {
	o, err := gather("ShowLock", opts, optInGroup)
	if err != nil {
		return LockState{}, err
	}
	res, err := read(ctx, kithv1connect.NewLockServiceClient(c.rpc).ShowLock, &kithv1.ShowLockRequest{Name: name, Group: o.group})
	return toLockState(res.GetLock()), err
}

// Locks returns up to 1,000 of a group's locks that are held or waited for, and whether
// there are more. It takes InGroup.
func (c *Client) Locks(ctx context.Context, opts ...Option) (_ []LockState, more bool, _ error) {
	o, err := gather("Locks", opts, optInGroup)
	if err != nil {
		return nil, false, err
	}
	res, err := read(ctx, kithv1connect.NewLockServiceClient(c.rpc).ListLocks, &kithv1.ListLocksRequest{Group: o.group})
	return convertAll(res.GetLocks(), toLockState), res.GetMore(), err
}

func toLockState(lock *kithv1.LockState) LockState {
	state := LockState{Lock: lock.GetName(), Group: lock.GetGroup(), Renewed: timeOrZero(lock.GetRenewed()), Lapsed: lock.GetLapsed(), Waiters: []LockClaim{}}
	if lock.GetHolder() != nil {
		state.Holder = new(toLockClaim(lock.Holder))
	}
	for _, waiter := range lock.GetWaiters() {
		state.Waiters = append(state.Waiters, toLockClaim(waiter))
	}
	return state
}

func toLockClaim(c *kithv1.LockClaim) LockClaim {
	return LockClaim{toPeerRef(c.GetPeer()), c.GetCaller(), api.LockMode(c.GetMode()), timeOrZero(c.GetSince()), c.GetTtl().AsDuration()}
}
