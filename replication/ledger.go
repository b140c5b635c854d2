package replication

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/ledger"
	"example.com/kith/replication/internal/peers"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
)

// Ledger returns the main group's system namespace.
func (s *Service) Ledger() ledger.Ledger { return groupLedger{s.Client, s.Peers, api.MainGroup} }

// ReadLedger returns one record of the Ledger, or nil, in fewer rounds than a
// transaction takes. ctx needs a deadline.
func (s *Service) ReadLedger(ctx context.Context, name string) ([]byte, error) {
	entry, err := s.Client.Reader(ctx)(api.MainGroup, objects.SystemPrefix+name)
	return entry.GetValue(), err
}

// ListLedger is ReadLedger for the records whose names begin with prefix. They are
// not all of one moment.
func (s *Service) ListLedger(ctx context.Context, prefix string) ([]ledger.Record, error) {
	entries, err := s.Client.ListAll(ctx, api.MainGroup, objects.SystemPrefix+prefix)
	records := make([]ledger.Record, len(entries))
	for i, entry := range entries {
		records[i] = ledger.Record{Name: objects.NameOfKey(entry.Key), Value: entry.Value}
	}
	return records, err
}

// groupLedger is a group's system namespace.
type groupLedger struct {
	client *objects.Client
	peers  *peers.View
	group  string
}

// generationKey changes with every system write. A transaction that lists
// reads it first, and so conflicts with whatever adds or removes a record.
const generationKey = objects.SystemPrefix + "generation"

// ledgerTimeout bounds an update whose context has no deadline.
const ledgerTimeout = time.Minute

func (l groupLedger) Update(ctx context.Context, fn func(ledger.Tx) error) error {
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	var refused error
	reply, err := l.client.Retry(ctx, l.client.NewRequest(), l.group, func() (*objectpb.Effects, error) {
		tx := &ledgerTx{groupLedger: l, ctx: ctx, copy: objects.NewCopy(l.client.Reader(ctx)), written: map[string]bool{}}
		refused = fn(tx)
		return tx.copy.Effects(&objectpb.Reply{}, nil, refused), cmp.Or(tx.copy.Err, tx.listErr)
	})
	// A reply without an error can be the receipt of an earlier run that committed.
	if err != nil || objects.ReplyError(reply) == nil {
		return err
	}
	return cmp.Or(refused, objects.ReplyError(reply))
}

type ledgerTx struct {
	groupLedger
	ctx     context.Context
	copy    *objects.Copy
	written map[string]bool
	listErr error
}

func (tx *ledgerTx) Get(name string) ([]byte, bool, error) {
	entry, err := tx.copy.Get(tx.group, objects.SystemPrefix+name)
	return entry.GetValue(), entry.GetVersion() != 0, err
}

func (tx *ledgerTx) List(prefix string) ([]ledger.Record, error) {
	if _, err := tx.copy.Get(tx.group, generationKey); err != nil {
		return nil, err
	}
	entries, err := tx.client.ListAll(tx.ctx, tx.group, objects.SystemPrefix+prefix)
	tx.listErr = cmp.Or(tx.listErr, err)
	if err != nil {
		return nil, err
	}
	values := map[string][]byte{}
	for _, entry := range entries {
		values[objects.NameOfKey(entry.Key)] = entry.Value
	}
	for name, exists := range tx.written {
		delete(values, name)
		if exists && strings.HasPrefix(name, prefix) {
			values[name], _, _ = tx.Get(name)
		}
	}
	var records []ledger.Record
	for _, name := range slices.Sorted(maps.Keys(values)) {
		records = append(records, ledger.Record{Name: name, Value: values[name]})
	}
	return records, nil
}

func (tx *ledgerTx) Put(name string, value []byte) error {
	return tx.change(name, &objectpb.Change{Value: value})
}

func (tx *ledgerTx) Delete(name string) error { return tx.change(name, &objectpb.Change{Delete: true}) }

func (tx *ledgerTx) Audit(act ledger.Act) error { return tx.peers.Audit(tx, act) }

func (tx *ledgerTx) change(name string, change *objectpb.Change) error {
	change.Key, tx.written[name] = []byte(objects.SystemPrefix+name), !change.Delete
	return cmp.Or(tx.copy.Change(tx.group, change), tx.copy.Change(tx.group, &objectpb.Change{Key: []byte(generationKey)}))
}
