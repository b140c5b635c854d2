package client

import (
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"example.com/kith/api"
)

// Option adjusts a call on objects. A call refuses an option that it cannot
// honour.
type Option struct {
	name  string
	apply func(*options)
}

type options struct {
	lockOptions
	group         string
	requestID     string
	ifVersion     *uint64
	threads       int
	decentralised bool
	ttl           *durationpb.Duration
	after         string
	limit         int
	afterPosition *uint64
	onAll         bool
	each          []string
	eachInputs    [][]TaskInput
	replace       bool
	fromOldest    bool
	wait          bool
	revision      *int64
	patience      time.Duration
}

const (
	optInGroup       = "InGroup"
	optRequestID     = "RequestID"
	optIfVersion     = "IfVersion"
	optThreads       = "Threads"
	optDecentralised = "Decentralised"
	optTTL           = "TTL"
	optAfter         = "After"
	optLimit         = "Limit"
	optWait          = "Wait"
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

// Decentralised leaves the commit of a Call to the peers that run its threads, so
// that it finishes, within the context's deadline, even if the client's peer
// dies. Give it a RequestID too, with which Result fetches it from any peer.
func Decentralised() Option {
	return Option{optDecentralised, func(o *options) { o.decentralised = true }}
}

// TTL has an object deleted this long after it is put, unless it is put again.
func TTL(d time.Duration) Option {
	return Option{optTTL, func(o *options) { o.ttl = durationpb.New(d) }}
}

// After makes List leave out the names up to and including this one.
func After(name string) Option {
	return Option{optAfter, func(o *options) { o.after = name }}
}

// Limit ends List after n objects. With 0 there is no limit.
func Limit(n int) Option {
	return Option{optLimit, func(o *options) { o.limit = n }}
}

// Wait makes Result wait for the write to commit, until the context's deadline,
// and TaskOutput for the task to end.
func Wait() Option {
	return Option{optWait, func(o *options) { o.wait = true }}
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
	switch {
	case o.threads < 0 || o.threads > math.MaxInt32:
		return o, api.Errorf(api.ErrInvalid, "a call cannot have %d threads", o.threads)
	case o.limit < 0:
		return o, api.Errorf(api.ErrInvalid, "a list cannot have a limit of %d", o.limit)
	case o.ttl != nil && o.ttl.AsDuration() <= 0:
		return o, api.Errorf(api.ErrInvalid, "the time to live is %s; it must be positive, or left out to keep the object", o.ttl.AsDuration())
	}
	return o, nil
}
