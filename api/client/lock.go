package client

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
)

// Fence names one holding of a lock.
type Fence struct {
	Lock string `json:"lock"`
	// Group is the lock's; empty means api.MainGroup.
	Group string `json:"group"`
	// Token is higher than that of every earlier holder.
	Token uint64 `json:"fence,string"`
}

func (f Fence) message() *kithv1.Fence {
	return &kithv1.Fence{Lock: f.Lock, Group: cmp.Or(f.Group, api.MainGroup), Token: f.Token}
}

const (
	optGuard     = "Guard"
	optTry       = "Try"
	optMode      = "Mode"
	optOnWaiting = "OnWaiting"
)

type lockOptions struct {
	guard     *kithv1.Fence
	try       bool
	mode      api.LockMode
	onWaiting func(ahead int)
}

// Guard makes Put, Upload, Delete, Call, Txn or Transact fail with
// api.ErrCondition unless the lock is held under the fence when they commit.
func Guard(f Fence) Option {
	return Option{optGuard, func(o *options) { o.guard = f.message() }}
}

// Try makes Lock fail with api.ErrCondition instead of waiting for another holder.
func Try() Option { return Option{optTry, func(o *options) { o.try = true }} }

// Mode says how Lock gets its turn. The default is api.LockLease.
func Mode(mode api.LockMode) Option { return Option{optMode, func(o *options) { o.mode = mode }} }

// OnWaiting makes Lock call fn while it waits: when it moves up in line, and every
// few seconds. ahead is 0 if it is not known.
func OnWaiting(fn func(ahead int)) Option {
	return Option{optOnWaiting, func(o *options) { o.onWaiting = fn }}
}

// IfLock requires a lock to be held under a fencing token.
func (t *Txn) IfLock(lock string, token uint64, opts ...Option) *Txn {
	return t.require(&kithv1.Condition{Name: lock, Test: &kithv1.Condition_Fence{Fence: token}}, opts)
}

// Lease is a lock that this process holds. It renews itself until Release.
type Lease struct {
	Fence
	// TTL is how long the lock outlasts a renewal.
	TTL time.Duration

	client  *Client
	ctx     context.Context
	end     context.CancelCauseFunc
	stopped chan struct{}
	expires atomic.Pointer[time.Time]
}

func (c *Client) locks() kithv1connect.LockServiceClient {
	return kithv1connect.NewLockServiceClient(c.rpc)
}

// Lock waits for a lock until ctx ends. The Lease outlives ctx, and must be
// released. It takes InGroup, TTL, Try, Mode and OnWaiting.
func (c *Client) Lock(ctx context.Context, name string, opts ...Option) (*Lease, error) {
	o, err := gather("Lock", opts, optInGroup, optTTL, optTry, optMode, optOnWaiting)
	if err != nil {
		return nil, err
	}
	req := &kithv1.AcquireRequest{Name: name, Group: o.group, Ttl: o.ttl, Try: o.try, Mode: string(o.mode)}
	for {
		var granted *kithv1.Lease
		sent := time.Now()
		err := receiveAll(ctx, c.locks().Acquire, req, func(res *kithv1.AcquireResponse) bool {
			if granted = res.GetLease(); granted == nil && o.onWaiting != nil {
				o.onWaiting(int(res.GetAhead()))
			}
			return granted == nil
		})
		if granted == nil && ctx.Err() != nil {
			return nil, api.Errorf(api.ErrUnavailable, "gave up waiting for the lock %q: %w", name, ctx.Err())
		}
		if granted == nil {
			return nil, err
		}
		fence := granted.GetFence()
		l := &Lease{Fence: Fence{fence.GetLock(), fence.GetGroup(), fence.GetToken()}, TTL: granted.GetTtl().AsDuration(), client: c, stopped: make(chan struct{})}
		if l.extend(sent, granted.GetValidFor()); time.Until(l.Expires()) > l.TTL/4 {
			l.ctx, l.end = context.WithCancelCause(context.Background())
			go l.keep()
			return l, nil
		}
		// This process was held up, and too little of its turn is left.
		if _, err := read(ctx, c.locks().Release, &kithv1.ReleaseRequest{Fence: fence}); err != nil {
			return nil, err
		}
	}
}

func (l *Lease) extend(sent time.Time, validFor *durationpb.Duration) {
	l.expires.Store(new(sent.Add(validFor.AsDuration())))
}

// Expires returns the time before which nobody else gets the lock, unless it is released.
func (l *Lease) Expires() time.Time { return *l.expires.Load() }

// Context ends at Release, when the lease turns out to be lost, or when it could
// not be renewed and has a fifth of its TTL left. Its cause says which.
func (l *Lease) Context() context.Context { return l.ctx }

func (l *Lease) keep() {
	defer close(l.stopped)
	failure := errors.New("this process was held up for too long")
	for pause := time.Duration(0); ; {
		select {
		case <-l.ctx.Done():
			return
		case <-time.After(max(pause, time.Until(l.Expires())-l.TTL*2/3)):
		}
		sent, giveUp := time.Now(), l.Expires().Add(-l.TTL/5)
		if sent.Before(giveUp) {
			ctx, cancel := context.WithDeadline(l.ctx, giveUp)
			res, err := read(ctx, l.client.locks().Renew, &kithv1.RenewRequest{Fence: l.message()})
			if cancel(); err == nil {
				l.extend(sent, res.GetLease().GetValidFor())
				continue
			}
			failure = err
		}
		if pause = min(l.TTL/50, time.Second); time.Until(giveUp) < pause || errors.Is(failure, api.ErrCondition) {
			l.end(api.Errorf(api.ErrUnavailable, "the lease on the lock %q could not be renewed: %v", l.Lock, failure))
			return
		}
	}
}

// Release lets the next waiter have the lock. If it fails, that happens when the
// lease runs out. It does no harm to release twice, or after the lease was lost.
func (l *Lease) Release(ctx context.Context) error {
	l.end(nil)
	<-l.stopped
	_, err := write(ctx, l.client.locks().Release, &kithv1.ReleaseRequest{Fence: l.message()})
	return err
}
