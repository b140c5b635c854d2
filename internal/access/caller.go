package access

import (
	"context"
	"maps"
	"slices"
	"sync"
)

// Role says how a Caller proved who it is.
type Role string

// The roles of those who need grants.
const (
	Guest Role = "guest"
	Token Role = "token"
)

// Caller is a guest or the bearer of a token, as one member knows it. A member
// keeps one for each, which all its calls and connections share.
//
// A nil *Caller is the peer's own operator, who needs no grant. Check, Allows,
// While, Owner and RequestID accept it.
type Caller struct {
	Role Role
	// ID is never given to another: a guest's peer ID, or a token's ID.
	ID    string
	Name  string
	Quota *Quota

	mu       sync.Mutex
	grants   Grants
	ended    error
	watchers map[*func()]struct{}
}

// NewCaller returns a caller with its first grants.
func NewCaller(role Role, id, name string, grants Grants) *Caller {
	return &Caller{Role: role, ID: id, Name: name, Quota: newQuota(), grants: grants, watchers: map[*func()]struct{}{}}
}

type callerKey struct{}

// WithCaller returns a context whose requests are made for c.
func WithCaller(ctx context.Context, c *Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, c)
}

// CallerOf returns for whom a request is made, or nil for the peer's own operator.
func CallerOf(ctx context.Context) *Caller {
	c, _ := ctx.Value(callerKey{}).(*Caller)
	return c
}

// String names the caller in logs and records.
func (c *Caller) String() string { return string(c.Role) + " " + c.Name }

// Owner marks what belongs to the caller. It is empty for the peer's own operator.
func (c *Caller) Owner() string {
	if c == nil {
		return ""
	}
	return string(c.Role) + ":" + c.ID
}

// Grants returns what the caller may do now, or the reason given to End.
func (c *Caller) Grants() (Grants, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.grants, c.ended
}

// SetGrants replaces the grants, and ends the calls and connections that the new
// ones do not allow.
func (c *Caller) SetGrants(grants Grants) { c.change(grants, nil) }

// End refuses the caller everything from now on, with reason, which is not nil.
func (c *Caller) End(reason error) { c.change(nil, reason) }

func (c *Caller) change(grants Grants, ended error) {
	var watchers []*func()
	c.mu.Lock()
	if c.ended == nil && (ended != nil || !slices.Equal(grants, c.grants)) {
		c.grants, c.ended = grants, ended
		watchers = slices.Collect(maps.Keys(c.watchers))
	}
	c.mu.Unlock()
	for _, changed := range watchers {
		(*changed)()
	}
}

// Watch calls changed after each change of the grants, and after End. It must not block.
func (c *Caller) Watch(changed func()) (stop func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchers[&changed] = struct{}{}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.watchers, &changed)
	}
}

// Check returns why the caller may not use a name now, or nil.
func (c *Caller) Check(kind Kind, group, name string) error {
	if c == nil {
		return nil
	}
	grants, err := c.Grants()
	if err != nil {
		return err
	}
	return grants.Check(kind, group, name)
}

// Allows reports whether Check passes.
func (c *Caller) Allows(kind Kind, group, name string) bool {
	if c == nil {
		return true
	}
	grants, _ := c.Grants() // none after End
	return grants.Allows(kind, group, name)
}

// While is Check for what lasts, such as a forwarded connection. Its context ends
// when Check no longer passes, with the refusal as its cause. Call release even
// after an error.
func (c *Caller) While(ctx context.Context, kind Kind, group, name string) (_ context.Context, release func(), err error) {
	if c == nil {
		return ctx, func() {}, nil
	}
	ctx, cancel := context.WithCancelCause(ctx)
	stop := c.Watch(func() {
		if err := c.Check(kind, group, name); err != nil {
			cancel(err)
		}
	})
	return ctx, func() {
		stop()
		cancel(nil)
	}, c.Check(kind, group, name)
}
