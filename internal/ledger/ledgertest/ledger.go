// Package ledgertest has a ledger for tests.
package ledgertest

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/audit"
	"example.com/kith/internal/ledger"
)

// Ledger is a ledger in memory. Its zero value is empty and ready.
type Ledger struct {
	mu      sync.Mutex
	records tx
}

// Update runs fn alone, and keeps its writes unless it fails.
func (l *Ledger) Update(_ context.Context, fn func(ledger.Tx) error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	draft := tx{}
	maps.Copy(draft, l.records)
	if err := fn(draft); err != nil {
		return err
	}
	l.records = draft
	return nil
}

type tx map[string][]byte

func (t tx) Get(name string) ([]byte, bool, error) {
	value, found := t[name]
	return value, found, nil
}

func (t tx) List(prefix string) ([]ledger.Record, error) {
	var records []ledger.Record
	for _, name := range slices.Sorted(maps.Keys(t)) {
		if strings.HasPrefix(name, prefix) {
			records = append(records, ledger.Record{Name: name, Value: t[name]})
		}
	}
	return records, nil
}

func (t tx) Put(name string, value []byte) error {
	t[name] = slices.Clone(value)
	return nil
}

func (t tx) Delete(name string) error {
	delete(t, name)
	return nil
}

func (t tx) Audit(act ledger.Act) error {
	return audit.Append(t, &kithv1.AuditRecord{Action: act.Action, Subject: act.Subject, Detail: act.Detail}, act.Routine)
}
