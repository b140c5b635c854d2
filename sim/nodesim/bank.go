package nodesim

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

var (
	_ = addWorkload("transfers across groups", func(w *world) func() { return openBank(w, "across", groups) })
	_ = addWorkload("transfers in one group", func(w *world) func() {
		return openBank(w, "within", slices.Repeat([]string{pick(w.rand, groups...)}, 4))
	})
)

// bank is accounts whose sum no transaction changes. They may go below 0.
type bank struct {
	w    *world
	name string
	// groups has the group of each account.
	groups []string

	mu     sync.Mutex
	audits []audit
}

type audit struct {
	span
	balances []int
	sum      int
}

func openBank(w *world, name string, groups []string) (check func()) {
	b := &bank{w: w, name: name, groups: groups, audits: []audit{{span: since(time.Now())}}}
	for range 2 {
		w.client(500*time.Millisecond, b.transfer)
	}
	w.client(time.Second, func(r *rand.Rand) { _ = b.audit(w.anyPeer(r)) })
	return b.check
}

func (b *bank) account(i int) (name string, group client.Option) {
	return fmt.Sprint(b.name, i), client.InGroup(b.groups[i])
}

// transfer is one request, or a function that reads and then writes.
func (b *bank) transfer(r *rand.Rand) {
	pair, amount, interactive := r.Perm(len(b.groups))[:2], 1+r.IntN(99), r.IntN(2) == 0
	if b.w.isOrdered(b.groups[pair[1]]) { // it can only be a transaction's own group
		slices.Reverse(pair)
	}
	changes := []int{-amount, amount}
	_ = b.w.call(r, fmt.Sprint("transfer ", b.name, pair, " ", amount), func(ctx context.Context, c *client.Client) error {
		home := client.InGroup(b.groups[pair[0]])
		if interactive {
			return c.Transact(ctx, func(tx *client.Tx) error {
				return errors.Join(b.add(tx, pair[0], changes[0]), b.add(tx, pair[1], changes[1]))
			}, home)
		}
		var txn client.Txn
		for i, change := range changes {
			name, group := b.account(pair[i])
			txn.Call(name, "counter.add", fmt.Append(nil, change), group)
		}
		_, err := c.Txn(ctx, &txn, home)
		return err
	})
}

func (b *bank) add(tx *client.Tx, account, change int) error {
	name, group := b.account(account)
	value, err := tx.Get(name, group)
	if err != nil && !errors.Is(err, api.ErrNotFound) {
		return err
	}
	tx.Put(name, fmt.Append(nil, balanceOf(value)+change), group)
	return nil
}

// balanceOf takes an absent account as 0.
func balanceOf(value []byte) int {
	balance, _ := strconv.Atoi(string(value))
	return balance
}

func (b *bank) audit(through *process) error {
	var txn client.Txn
	for i := range b.groups {
		txn.Get(b.account(i))
	}
	var a audit
	began := time.Now()
	err := through.call(5*time.Second, "audit "+b.name, func(ctx context.Context, c *client.Client) error {
		results, err := c.Txn(ctx, &txn, client.InGroup(b.groups[0]))
		for _, result := range results {
			a.balances, a.sum = append(a.balances, balanceOf(result.Value)), a.sum+balanceOf(result.Value)
		}
		return err
	})
	if a.span = since(began); err == nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.audits = append(b.audits, a)
	}
	return err
}

func (b *bank) resetDuring(s span, condition func(*reset) bool) bool {
	return slices.ContainsFunc(b.groups, func(group string) bool { return b.w.resetDuring(group, s, condition) })
}

// check requires each audit to find the sum of the one before.
func (b *bank) check() {
	w := b.w
	w.must("audit the accounts", eventually(func() error { return b.audit(w.anyPeer(w.rand)) }))
	// One group keeps whole transactions through any reset. Two are reset to different moments.
	excuse := losesWrites
	if b.groups[0] == b.groups[1] {
		excuse = isPartial
	} else { // an audit during a reset may have read the incarnation that then gave way
		b.audits = slices.DeleteFunc(b.audits, func(a audit) bool { return b.resetDuring(a.span, anyReset) })
	}
	for i, after := range b.audits[1:] {
		before := b.audits[i]
		during := span{before.began, after.ended}
		if b.groups[0] == b.groups[1] {
			during.began = firstDay // a backup may bring back a partial state, and a deletion ends it
		}
		if before.sum != after.sum && !b.resetDuring(during, excuse) {
			w.failf("the accounts %s in %v were %v at %v, and %v at %v", b.name, b.groups, before.balances, before.span, after.balances, after.span)
			return
		}
	}
}
