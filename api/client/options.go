package client

import (
	"math"
	"slices"
	"time"

	"example.com/kith/api"
)

// Option adjusts a call on objects. A call refuses an option that it cannot
// honour.
type Option struct {
	name  string
	apply func(*options)
}

type options struct {
	group     string
	requestID string
	ifVersion *uint64
	threads   int
	patience  time.Duration
}

const (
	optInGroup   = "InGroup"
	optRequestID = "RequestID"
	optIfVersion = "IfVersion"
	optThreads   = "Threads"
)

// InGroup addresses a replica group other than api.MainGroup.
func InGroup(name string) Option {
	return Option{optInGroup, func(o *options) { o.group = name }}
}

// RequestID makes a write apply at most once: for 24 hours, a repeat through
// any peer returns the first result and changes nothing.
func RequestID(id string) Option {
	return Option{optRequestID, func(o *options) { o.requestID = id }}
}

// IfVersion makes Put or Delete fail with api.ErrCondition unless the object
// has this version. Version 0 means that the object must not exist.
func IfVersion(version uint64) Option {
	return Option{optIfVersion, func(o *options) { o.ifVersion = &version }}
}

// Threads makes Call run n copies of the operation on different peers, of which
// exactly one commits. With 0 the peer chooses.
func Threads(n int) Option {
	return Option{optThreads, func(o *options) { o.threads = n }}
}

// gather applies the options given to a method, which takes the allowed ones.
func gather(method string, given []Option, allowed ...string) (options, error) {
	var o options
	for _, option := range given {
		if !slices.Contains(allowed, option.name) {
			return o, api.Errorf(api.ErrInvalid, "%s does not take the option %q", method, option.name)
		}
		option.apply(&o)
	}
	if o.threads < 0 || o.threads > math.MaxInt32 {
		return o, api.Errorf(api.ErrInvalid, "a call cannot have %d threads", o.threads)
	}
	return o, nil
}
