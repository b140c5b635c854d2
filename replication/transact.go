package replication

import (
	"cmp"
	"context"
	"time"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
)

// Update describes a transaction for Transact.
type Update struct {
	// Group keeps the request's receipt, and decides a transaction over several
	// groups. Name one that the transaction uses: within one it takes one round.
	Group string
	// RequestID, if set, makes a repeat within 24 hours return the first outcome.
	// It shares its namespace with users' ids, so give it a prefix.
	RequestID string
	// Run is called again after each conflict, and may see objects that are stale or from
	// different moments. The run that commits need not be the last, so it must pass on what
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
	// The commit validates every read, so the first run reads one replica's copy, which
	// saves a round. If that was stale, later runs ask a quorum.
	peek := s.Router.Peek
	results, err := objects.Results(s.Client.Retry(ctx, request, home, func() (*objectpb.Effects, error) {
		reads := &txReads{ctx: ctx, client: s.Client, peek: peek, fetched: map[storedKey]*objectpb.Entry{}}
		peek = nil
		tx := &Tx{reads: reads, copy: objects.NewCopy(reads.read), now: s.Peers.Time.Latest()}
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
	reads *txReads
	copy  *objects.Copy
	now   time.Time
	puts  []*objectpb.Blank
	err   error // from Put or Delete; it fails the run
}

// Now returns the time from which this run's times to live are counted.
func (tx *Tx) Now() time.Time { return tx.now }

// Prefetch reads small objects with one request to each group, for Get to find.
func (tx *Tx) Prefetch(keys ...Key) {
	byGroup := map[string][]string{}
	for _, k := range keys {
		if group, key, err := k.storedObject(); err == nil { // Get reports it
			byGroup[group] = append(byGroup[group], key)
		}
	}
	for group, keys := range byGroup {
		tx.copy.Err = cmp.Or(tx.copy.Err, tx.reads.fetch(group, keys...))
	}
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

// txReads fetches the objects of one run.
type txReads struct {
	ctx    context.Context
	client *objects.Client
	// peek, if set, is tried before a quorum.
	peek    func(ctx context.Context, group string, keys ...string) []*objectpb.Entry
	fetched map[storedKey]*objectpb.Entry
}

type storedKey struct{ group, key string }

func (r *txReads) read(group, key string) (*objectpb.Entry, error) {
	if entry := r.fetched[storedKey{group, key}]; entry != nil {
		return entry, nil
	}
	err := r.fetch(group, key)
	return r.fetched[storedKey{group, key}], err
}

func (r *txReads) fetch(group string, keys ...string) (err error) {
	var entries []*objectpb.Entry
	if r.peek != nil {
		entries = r.peek(r.ctx, group, keys...)
	}
	if entries == nil {
		r.peek = nil
		entries, err = r.client.Read(r.ctx, group, keys...)
	}
	for i, entry := range entries {
		r.fetched[storedKey{group, keys[i]}] = entry
	}
	return err
}
