package commitsim

import (
	"slices"
	"strings"
	"time"

	"example.com/kith/consensus/commit"
	"example.com/kith/consensus/commit/commitpb"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
)

// progressLimit is how long each stage of the recovery may take.
const progressLimit = 30 * time.Second

// heal ends the faults, and lets what is still under way run out.
func (w *world) heal() {
	w.faulty = false
	for _, h := range w.hosts {
		clear(h.deafTo)
		h.pausedUntil = time.Time{}
		w.restart(h)
		h.setSpace(commit.Roomy)
	}
	w.upgradeOutdated()
	for _, h := range w.hosts {
		w.tell(h, (*commit.Node).Reachable)
	}
	w.run(maxDelay+2*requestTimeout, func() bool { return false })
	if upgraded := w.upgradeOutdated(); upgraded { // a level has risen meanwhile
		w.run(maxDelay+2*requestTimeout, func() bool { return false })
	}
}

func (w *world) checkRecovery() {
	for _, g := range w.groups {
		w.complete("a write does not commit", func(h *host) bool {
			txn := w.drawTxn(g)
			for txn.RequestId != "" || !w.operations.MayWrite(txn) {
				txn = w.drawTxn(g)
			}
			op := len(w.history.ops)
			w.transact(h, txn)
			return w.history.ops[op].reply != nil
		})
	}
	w.finishAttempts()
	witnesses := map[objectKey]string{}
	for _, g := range w.groups {
		w.complete("the objects cannot be listed", func(h *host) bool {
			op := len(w.history.ops)
			w.list(h, g)
			return w.history.ops[op].reply != nil
		})
		w.within(progressLimit, "the replicas of "+g.name+" do not converge and collect their garbage", g.converged)
		g.checkDurable()
		g.eachObject(objects.UserPrefix+witnessPrefix, func(key string, value []byte) {
			witnesses[objectKey{g.name, key[len(objects.UserPrefix):]}] = string(decode(value, &objectpb.Cell{}).Value)
		})
	}
	w.within(progressLimit, "the groups do not fall silent", func() bool { return len(w.events) == 0 })
	if w.failure == nil {
		w.failure = w.history.check(witnesses)
	}
}

// complete runs blocking code on some host, and requires it to succeed at once.
func (w *world) complete(what string, fn func(*host) bool) {
	h, ended, succeeded := w.pick(w.hosts), false, false
	w.spawn(h, func() { succeeded, ended = fn(h), true })
	w.run(progressLimit, func() bool { return ended })
	if !succeeded {
		w.failf("no progress: %s", what)
	}
}

func (g *group) eachObject(prefix string, visit func(key string, value []byte)) {
	for key := range g.versions {
		if strings.HasPrefix(key, prefix) && g.exists(key) {
			visit(key, g.latest(key).Value)
		}
	}
}

// finishAttempts runs the groups' cleaners until no record or mark is left.
func (w *world) finishAttempts() {
	left := func() (n int) {
		for _, g := range w.groups {
			g.eachObject("t", func(string, []byte) { n++ })
			g.eachObject("m", func(string, []byte) { n++ })
		}
		return n
	}
	for _, g := range w.groups {
		r := g.members()[0]
		w.spawn(r.host, func() {
			var cleaner objects.Cleaner
			for ; left() > 0 && r.node != nil; w.sleep(time.Second) {
				var cleanup objects.Cleanup
				_ = r.node.Peek(func(v *commit.View) { cleanup = cleaner.Look(v, g.name, r.host.now()) })
				r.host.client().TidyAttempts(w.timeout(requestTimeout), g.name, cleanup)
			}
		})
	}
	w.within(progressLimit, "transactions across groups stay unfinished", func() bool { return left() == 0 })
}

// converged reports whether every member has exactly the committed state and no
// intent or tombstone, and every former member has dropped its data.
func (g *group) converged() bool {
	for addr := range g.replicas {
		if !g.includes(addr) && g.wasMember(addr) && !g.replicas[addr].node.Status().Enlisted {
			return false
		}
	}
	return !slices.ContainsFunc(g.members(), func(r *replica) bool {
		if slices.ContainsFunc(r.disk.keys, func(key string) bool { return key[:1] == intentPrefix || key[:1] == tombstoneIndexPrefix }) {
			return true
		}
		_, differs := g.differs(r.disk)
		return differs || g.inDoubt(r.addr) || slices.ContainsFunc(r.disk.keys, func(key string) bool {
			return key[:1] == objectPrefix && decode(r.disk.values[key], &commitpb.Object{}).Deleted
		})
	})
}
