package replication

import (
	"cmp"
	"context"
	"strings"
	"time"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
)

// Key names an object for the features that are built on objects.
type Key struct {
	// Group is the main group if empty.
	Group string
	// Space is a feature's own namespace, such as "lock", which users' requests
	// cannot reach and any member may write. It has no slash. Empty means the
	// users' objects.
	Space string
	Name  string
}

// Object is the state of a Key. One that does not exist has version 0.
type Object struct {
	Name    string
	Version uint64
	Value   []byte
}

// stored returns the group, and the key within it. The name may be empty.
func (k Key) stored() (group, key string, err error) {
	group, err = objects.GroupName(k.Group)
	if strings.Contains(k.Space, "/") {
		err = api.Errorf(api.ErrInvalid, "the space %q has a slash", k.Space)
	}
	key = objects.UserPrefix + k.Name
	if k.Space != "" {
		key = objects.SpacePrefix + k.Space + "/" + k.Name
	}
	return group, key, cmp.Or(err, objects.CheckPrefix(k.Name))
}

// storedObject is like stored, for a Key that is not a prefix.
func (k Key) storedObject() (group, key string, err error) {
	group, key, err = k.stored()
	return group, key, cmp.Or(err, api.CheckName("object", k.Name))
}

// nameWithin strips the space from what objects.NameOfKey returns.
func (k Key) nameWithin(name string) string {
	if k.Space == "" {
		return name
	}
	return strings.TrimPrefix(name, k.Space+"/")
}

func (k Key) object(entry *objectpb.Entry, err error) (Object, error) {
	return Object{k.Name, entry.GetVersion(), entry.GetValue()}, cmp.Or(err, objects.RefuseLarge(k.Name, entry))
}

// bounded gives a deadline to a context that has none.
func bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, has := ctx.Deadline(); has {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, 10*time.Second)
}

// Read returns an object's latest state.
func (s *Service) Read(ctx context.Context, k Key) (Object, error) {
	group, key, err := k.storedObject()
	if err != nil {
		return Object{}, err
	}
	ctx, cancel := bounded(ctx)
	defer cancel()
	return k.object(s.Client.Reader(ctx)(group, key))
}

// Scan returns one snapshot of up to limit objects (0: 1,000) whose names begin
// with the prefix and are not before from, in order. next is the from of the
// following page, or empty after the last. A page may be short and not the last.
func (s *Service) Scan(ctx context.Context, prefix Key, from string, limit uint32) (page []Object, next string, err error) {
	group, key, err := prefix.stored()
	if err != nil {
		return nil, "", err
	}
	ctx, cancel := bounded(ctx)
	defer cancel()
	result, err := s.Client.Once(ctx, group, objects.ListCommand(key, strings.TrimSuffix(key, prefix.Name)+from, limit, true))
	if err != nil {
		return nil, "", err
	}
	for _, entry := range result.Entries {
		page = append(page, Object{prefix.nameWithin(objects.NameOfKey(entry.Key)), entry.Version, entry.Value})
	}
	return page, prefix.nameWithin(objects.NameOfKey(result.Next)), nil
}

// Follow is Watch for a Key: it calls fn with the objects under the prefix, and
// then with their changes, in which a deleted object has version 0. current is
// set once, when those that existed have all been passed. fn is also called
// every few seconds with nothing, as a sign of life. Follow returns fn's error,
// or api.ErrUnavailable when it is cut off or ctx ends.
func (s *Service) Follow(ctx context.Context, prefix Key, fn func(changed []Object, current bool) error) error {
	group, key, err := prefix.stored()
	if err != nil {
		return err
	}
	return watchKeys(ctx, s.Router, group, key, func(res *kithv1.WatchResponse) error {
		changed := make([]Object, len(res.Events))
		for i, event := range res.Events {
			changed[i] = Object{prefix.nameWithin(event.Name), event.Version, event.Value}
		}
		return fn(changed, res.Current)
	})
}

// Update describes a transaction for Transact.
type Update struct {
	// Group keeps the request's receipt, and decides a transaction over several
	// groups. Name one that the transaction uses: within one it takes one round.
	Group string
	// RequestID, if set, makes a repeat within 24 hours return the first outcome.
	// It shares its namespace with users' ids, so give it a prefix.
	RequestID string
	// Run is called again after each conflict, and may see objects from different
	// moments. The run that commits need not be the last, so it must pass on what
	// it finds only through its result. If it fails on objects that are current,
	// nothing is written, and Transact returns an error of the same kind and text.
	Run func(*Tx) (result []byte, err error)
}

// Outcome is what the committed run of an Update did.
type Outcome struct {
	Result []byte
	// Versions has, for each Put in turn, the version that its object was left with.
	Versions []uint64
}

// Transact runs a strictly serializable transaction over any keys. Besides the
// Update's own errors it fails with api.ErrUnavailable and api.ErrUnknown.
func (s *Service) Transact(ctx context.Context, u Update) (Outcome, error) {
	home, err := objects.GroupName(u.Group)
	if err = cmp.Or(err, objects.CheckRequestID(u.RequestID)); err != nil {
		return Outcome{}, err
	}
	ctx, cancel := bounded(ctx)
	defer cancel()
	request := s.Client.RequestFor(&kithv1.TxnRequest{RequestId: u.RequestID})
	results, err := objects.Results(s.Client.Retry(ctx, request, home, func() (*objectpb.Effects, error) {
		tx := &Tx{copy: objects.NewCopy(s.Client.Reader(ctx)), now: s.Peers.Time.Latest()}
		result, err := u.Run(tx)
		reply := &objectpb.Reply{Results: make([]*kithv1.StepResult, 0, len(tx.puts)+1)}
		for range tx.puts {
			reply.Results = append(reply.Results, &kithv1.StepResult{})
		}
		reply.Results = append(reply.Results, &kithv1.StepResult{Value: result})
		return tx.copy.Effects(reply, tx.puts, cmp.Or(tx.err, err)), tx.copy.Err
	}))
	var outcome Outcome
	for i, result := range results {
		outcome.Result = result.Value
		if i < len(results)-1 {
			outcome.Versions = append(outcome.Versions, result.Version)
		}
	}
	return outcome, err
}

// Tx is one run of an Update. It sees its own writes, whose version is not yet
// known and reads as the largest number. It is not safe for concurrent use.
type Tx struct {
	copy *objects.Copy
	now  time.Time
	puts []*objectpb.Blank
	err  error // from Put or Delete; it fails the run
}

// Get reads an object. The transaction commits only if that is still current.
func (tx *Tx) Get(k Key) (Object, error) {
	group, key, err := k.storedObject()
	if err != nil {
		return Object{}, err
	}
	return k.object(tx.copy.Get(group, key))
}

// Put stores a value, which must not be modified afterwards. A ttl above 0 has
// it deleted that much later.
func (tx *Tx) Put(k Key, value []byte, ttl time.Duration) {
	change := &objectpb.Change{Value: value, Expires: objects.ExpiresAfter(tx.now, min(ttl, objects.MaxTTL))}
	group := tx.change(k, change)
	tx.puts = append(tx.puts, &objectpb.Blank{Result: uint32(len(tx.puts)), Group: group, Key: change.Key})
}

// Delete removes an object, if it exists.
func (tx *Tx) Delete(k Key) { tx.change(k, &objectpb.Change{Delete: true}) }

func (tx *Tx) change(k Key, change *objectpb.Change) (group string) {
	group, key, err := k.storedObject()
	change.Key = []byte(key)
	if err == nil {
		err = tx.copy.Change(group, change)
	}
	tx.err = cmp.Or(tx.err, err)
	return group
}
