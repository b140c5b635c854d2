package commitsim

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"example.com/kith/consensus/commit"
	pb "example.com/kith/consensus/commit/commitpb"
)

// host is a machine. It holds replicas, runs clients, pauses and crashes.
type host struct {
	w           *world
	name        string
	boot        uint64
	up          bool
	pausedUntil time.Time
	skew        time.Duration // of its wall clock
	distance    time.Duration // adds to the latency of its links
	old         bool          // it runs the first release
	space       commit.Space
	replicas    []*replica
	// deafTo lists the hosts whose messages do not arrive here.
	deafTo map[*host]bool
}

// replica is the simulation's driver of one commit.Node.
type replica struct {
	host     *host
	group    *group
	addr     commit.Addr
	disk     *disk
	node     *commit.Node // nil while the host is down, and once dropped
	log      *logDriver
	unsynced [][]commit.Write
	wakeAt   time.Time
	// ambush, if set, is called when it next commits by its own acceptance alone.
	ambush func()
}

func (h *host) now() time.Time { return h.w.now.Add(h.skew) }

// afterInBoot runs fn later, or after a pause, unless the host has crashed by then.
func (h *host) afterInBoot(boot uint64, d time.Duration, fn func()) {
	h.w.after(d, func() { h.runInBoot(boot, fn) })
}

func (h *host) runInBoot(boot uint64, fn func()) {
	switch {
	case !h.up || h.boot != boot:
	case h.w.now.Before(h.pausedUntil):
		h.afterInBoot(boot, h.pausedUntil.Sub(h.w.now)+h.w.upTo(time.Millisecond), fn)
	default:
		fn()
	}
}

func (h *host) after(d time.Duration, fn func()) { h.afterInBoot(h.boot, d, fn) }

// transmit runs fn at another host, if the network lets it.
func (h *host) transmit(to *host, fn func()) {
	w := h.w
	w.Messages++
	if to.deafTo[h] || w.faulty && w.chance(w.plan.loss) {
		return
	}
	delay := w.plan.latency + w.upTo(w.plan.latency) + max(h.distance, to.distance)
	if w.faulty && w.chance(w.plan.lateShare) {
		delay += w.upTo(w.upTo(maxDelay))
	}
	w.after(delay, func() { to.runInBoot(to.boot, fn) })
}

func (h *host) replicaOf(g *group) *replica {
	if i := slices.IndexFunc(h.replicas, func(r *replica) bool { return r.group == g }); i >= 0 {
		return h.replicas[i]
	}
	return nil
}

func (h *host) newAddr() commit.Addr { return commit.Addr{Peer: h.name, Replica: h.w.rand.Uint64()} }

func (h *host) add(g *group, addr commit.Addr, writes []commit.Write) *replica {
	r := &replica{host: h, group: g, addr: addr, disk: newDisk(writes)}
	h.replicas, g.replicas[addr] = append(h.replicas, r), r
	if h.up {
		r.start()
	}
	return r
}

// drop destroys a replica's data.
func (h *host) drop(r *replica) {
	h.w.tracef("%s drops its replica of %s", h.name, r.group.name)
	if node := r.node; node != nil {
		r.node = nil
		node.Stop()
	}
	h.replicas = slices.DeleteFunc(h.replicas, func(other *replica) bool { return other == r })
	delete(r.group.replicas, r.addr)
}

// crash loses memory, and any suffix of the writes that were not yet synced.
func (h *host) crash() {
	h.w.tracef("%s crashes", h.name)
	h.up, h.pausedUntil = false, time.Time{}
	for _, r := range h.replicas {
		r.unsynced = r.unsynced[:h.w.rand.IntN(len(r.unsynced)+1)]
		r.store()
		r.node = nil
	}
}

func (h *host) start() {
	h.w.tracef("%s starts", h.name)
	h.up = true
	h.boot++
	for _, r := range slices.Clone(h.replicas) {
		r.start()
	}
}

func (r *replica) start() {
	w := r.host.w
	r.log = newLogDriver(r)
	node, err := commit.New(commit.Options{
		Self: r.addr, Boot: r.host.boot, Disk: r.disk, Tuning: r.host.tuning(),
		Rand: rand.New(rand.NewPCG(w.rand.Uint64(), 0)), Decided: r.group.decided, Changed: r.log.changed,
	}, r.host.now())
	if err != nil {
		w.failf("%s cannot load its replica: %v", r.host.name, err)
		return
	}
	r.node, r.wakeAt = node, time.Time{}
	r.step(func(n *commit.Node) { n.SetSpace(r.host.space) })
}

// step gives the node an input, and carries out what it asks for.
func (r *replica) step(input func(*commit.Node)) {
	node, h := r.node, r.host
	if node == nil {
		return
	}
	node.Advance(h.now())
	input(node)
	out, err := node.Flush()
	if wentBack, ok := errors.AsType[*commit.WentBack](err); ok && r == r.group.wentBack {
		r.restartInDoubt(wentBack)
		return
	}
	if err != nil {
		h.w.failf("%s: %v", h.name, err)
	}
	for _, send := range out.Sends {
		r.send(send.Peer, send.Envelope)
	}
	if len(out.Writes) > 0 {
		r.unsynced = out.Writes
		h.after(h.w.syncTime(), func() {
			r.store()
			r.step((*commit.Node).Synced)
		})
	}
	if wake, ok := node.NextWake(); ok && (!r.wakeAt.After(h.now()) || wake.Before(r.wakeAt)) {
		r.wakeAt = wake
		h.after(max(wake.Sub(h.now()), 0), func() {
			if r.wakeAt.Equal(wake) {
				r.step(func(*commit.Node) {})
			}
		})
	}
	r.log.flushed()
	if !r.group.includes(r.addr) && node.Status().Retired {
		h.drop(r)
	}
}

func (r *replica) restartInDoubt(wentBack *commit.WentBack) {
	r.node = nil
	// Not at once: a client on this host may be in the middle of a step.
	r.host.after(0, func() {
		r.host.w.crash(r.host, r.host.w.upTo(time.Millisecond))
		writes, _ := wentBack.Writes(r.disk)
		r.disk.apply(writes)
	})
}

func (r *replica) store() {
	for _, batch := range r.unsynced {
		r.disk.apply(batch)
		r.group.stored(r, batch)
	}
	r.unsynced = nil
}

func (r *replica) send(peer string, env *pb.Envelope) {
	w, g, from := r.host.w, r.group, r.host
	g.sent(env)
	to := w.hostNamed(peer)
	if from.old {
		env = asOldReleaseSends(env)
	}
	deliver := func() {
		if w.opts.Trace != nil { // the arguments alone would cost much
			w.tracef("%s %s>%s %v", g.name, from.name, to.name, brief{env})
		}
		if target := to.replicaOf(g); target != nil && target.addr.Replica == env.To {
			target.receive(from, env)
		} else if bounce := commit.Bounce(env, g.config); bounce != nil {
			to.transmit(from, func() { r.step(func(n *commit.Node) { n.Receive(to.name, bounce) }) })
		}
	}
	from.transmit(to, deliver)
	if w.faulty && w.chance(w.plan.duplication) {
		from.transmit(to, deliver)
	}
}
