package commitsim

import (
	"slices"
	"time"

	"example.com/kith/consensus/commit"
	pb "example.com/kith/consensus/commit/commitpb"
)

var faults = []func(*world){
	(*world).crashOne, (*world).crashOne, (*world).crashAll, (*world).pauseOne, (*world).cutOneWay, (*world).isolateOne,
	(*world).suspectWrongly, (*world).reconfigureOne, (*world).reconfigureOne, (*world).backUp, (*world).fillDisk, (*world).loseDisk,
	(*world).copyDiskBack, (*world).ambushCoordinator, (*world).changeRelease, (*world).raiseLevel,
}

func (w *world) scheduleFault() {
	w.after(w.upTo(2*w.plan.faultEvery), func() {
		if w.faulty && len(w.plan.faults) > 0 {
			w.plan.faults[w.rand.IntN(len(w.plan.faults))](w)
			w.scheduleFault()
		}
	})
}

func (w *world) anyGroup() *group { return w.groups[w.rand.IntN(len(w.groups))] }

// victim prefers a host that holds a replica.
func (w *world) victim() *host {
	if members := w.anyGroup().members(); len(members) > 0 && w.chance(0.8) {
		return members[w.rand.IntN(len(members))].host
	}
	return w.pick(w.hosts)
}

// outage is how long a fault lasts: mostly briefly.
func (w *world) outage() time.Duration { return w.upTo(w.upTo(faultyFor / 2)) }

func (h *host) eachNode(input func(*commit.Node)) {
	h.after(0, func() {
		for _, r := range slices.Clone(h.replicas) {
			r.step(input)
		}
	})
}

// tell gives every replica the hint that a connection or the monitor would.
func (w *world) tell(about *host, hint func(*commit.Node, string)) {
	for _, h := range w.hosts {
		if h != about {
			h.eachNode(func(n *commit.Node) { hint(n, about.name) })
		}
	}
}

func (w *world) crash(h *host, downFor time.Duration) {
	if !h.up {
		return
	}
	w.Crashes++
	h.crash()
	for _, g := range w.groups {
		g.checkDurable()
	}
	if w.chance(0.5) {
		w.tell(h, (*commit.Node).Unreachable)
	}
	w.after(downFor, func() { w.restart(h) })
}

func (w *world) restart(h *host) {
	if !h.up {
		h.start()
		w.startClientsOn(h)
	}
}

func (w *world) crashOne() { w.crash(w.victim(), w.outage()) }

func (w *world) crashAll() {
	if w.chance(0.3) {
		for _, h := range w.hosts {
			w.crash(h, w.upTo(100*time.Millisecond))
		}
	}
}

func (w *world) pauseOne() { w.victim().pausedUntil = w.now.Add(w.outage()) }

func (w *world) cut(from, to *host, d time.Duration) {
	to.deafTo[from] = true
	w.after(d, func() { delete(to.deafTo, from) })
}

func (w *world) cutOneWay() { w.cut(w.victim(), w.victim(), w.outage()) }

// isolateOne cuts a host off in one direction, or in both.
func (w *world) isolateOne() {
	h, d, directions := w.victim(), w.outage(), 1+w.rand.IntN(3)
	for _, other := range w.hosts {
		if other != h && directions&1 != 0 {
			w.cut(h, other, d)
		}
		if other != h && directions&2 != 0 {
			w.cut(other, h, d)
		}
	}
}

func (w *world) suspectWrongly() { w.tell(w.victim(), (*commit.Node).Unreachable) }

func (w *world) fillDisk() {
	h := w.victim()
	h.setSpace(commit.Low + commit.Space(w.rand.IntN(2)))
	w.after(w.outage(), func() { h.setSpace(commit.Roomy) })
}

func (h *host) setSpace(space commit.Space) {
	h.space = space
	h.eachNode(func(n *commit.Node) { n.SetSpace(h.space) })
}

// loseDisk destroys one replica in a run. Such runs keep three members or more.
func (w *world) loseDisk() {
	w.destroy(w.anyGroup().anyMember())
}

func (w *world) destroy(r *replica) (done bool) {
	if !w.plan.loseDisks || r.group.lostDisk {
		return false
	}
	r.group.lostDisk = true
	w.crash(r.host, w.outage())
	r.host.drop(r)
	return true
}

func (g *group) anyMember() *replica {
	members := g.members()
	return members[g.w.rand.IntN(len(members))]
}

// copyDiskBack copies one replica's disk in a run, and later puts the copy in its place.
func (w *world) copyDiskBack() {
	r := w.anyGroup().anyMember()
	earlier := r.disk.clone()
	w.after(w.outage(), func() { w.putBack(r, earlier) })
}

func (w *world) putBack(r *replica, earlier *disk) (done bool) {
	g, state := r.group, decode(earlier.values[stateKey], &pb.State{})
	if !w.faulty || !w.plan.copyDisks || g.lostDisk || g.replicas[r.addr] == nil || g.decidedAlone(r.addr, state.Floor) {
		return false
	}
	w.tracef("%s goes back to an earlier copy of %s", r.host.name, g.name)
	w.crash(r.host, w.outage())
	w.Copies++
	writes, _ := commit.Copied(earlier)
	earlier.apply(writes)
	g.lostDisk, g.wentBack, r.disk = true, r, earlier
	g.floors[r.addr] = state.Floor
	return true
}

// ambushCoordinator waits for a commit that only its coordinator knows of. No other
// host hears of it, and the coordinator crashes, loses its disk or goes back in time.
func (w *world) ambushCoordinator() {
	r := w.anyGroup().anyMember()
	earlier := r.disk.clone()
	r.ambush = func() {
		r.ambush = nil
		for _, other := range w.hosts {
			if other != r.host {
				w.cut(r.host, other, time.Microsecond)
			}
		}
		w.after(0, func() {
			if w.chance(0.7) && r.group.includes(r.addr) && (w.destroy(r) || w.putBack(r, earlier)) {
				w.Orphaned++
			}
			w.crash(r.host, w.outage())
		})
	}
}

// decidedAlone reports whether a replica has been a write quorum by itself after an epoch.
func (g *group) decidedAlone(addr commit.Addr, after uint32) bool {
	for epoch := after + 1; epoch <= g.config.Epoch; epoch++ {
		if g.isWrite(epoch, func(a commit.Addr) bool { return a == addr }) {
			return true
		}
	}
	return false
}

// backUp checks that a disk is exactly the committed state whenever a freeze says so.
func (w *world) backUp() {
	g := w.anyGroup()
	r := g.anyMember()
	frozen := func(err error) {
		key, differs := g.differs(r.disk)
		if err != nil {
			return
		}
		thawed := func(err error) {
			if err == nil && differs {
				w.failf("a backup at %s is not the committed state, at %q", r.host.name, key)
			} else if err == nil {
				w.Backups++
			}
		}
		r.host.after(w.upTo(20*time.Millisecond), func() { r.step(func(n *commit.Node) { n.Thaw(thawed) }) })
	}
	r.host.after(0, func() { r.step(func(n *commit.Node) { n.Freeze(w.upTo(300*time.Millisecond), frozen) }) })
}

func (w *world) reconfigureOne() { w.reconfigure(w.anyGroup(), w.drawMembers()) }

// members are the hosts that a group is to move to.
type members struct {
	hosts []*host
	build func([]commit.Addr) *pb.Membership
}

func (w *world) drawMembers() members {
	hosts := slices.Clone(w.hosts)
	w.rand.Shuffle(len(hosts), func(i, j int) { hosts[i], hosts[j] = hosts[j], hosts[i] })
	if w.opts.Membership != nil {
		size, build := w.opts.Membership(w.rand, len(hosts))
		return members{hosts[:size], build}
	}
	sizes := []int{3, 3, 3, 3, 4, 5, 1, 2}
	if w.plan.loseDisks {
		sizes = sizes[:6]
	}
	return members{hosts[:sizes[w.rand.IntN(len(sizes))]], commit.NewMembership}
}

// reconfigure enlists the newcomers, and has a member propose them, whether or
// not they have caught up by then.
func (w *world) reconfigure(g *group, to members) {
	var addrs []commit.Addr
	anyOld := slices.ContainsFunc(to.hosts, func(h *host) bool { return h.old })
	if anyOld && g.config.Current.Level > 0 {
		return
	}
	for _, h := range to.hosts {
		r := h.replicaOf(g)
		if r == nil {
			r = h.add(g, h.newAddr(), commit.Enlist(g.config))
		} else if !g.includes(r.addr) && g.wasMember(r.addr) {
			return // it is about to drop its data
		}
		addrs = append(addrs, r.addr)
	}
	proposer, next := g.anyMember(), to.build(addrs)
	if !anyOld {
		next.Level = proposer.knownLevel()
	}
	w.propose(proposer, next)
}

func (w *world) propose(proposer *replica, next *pb.Membership) {
	job := commit.Reconfiguration(proposer.group.config.Current.Base, next, func(error) {})
	proposer.host.after(w.upTo(w.upTo(200*time.Millisecond)), func() {
		proposer.step(func(n *commit.Node) { n.Submit(job) })
		proposer.host.after(requestTimeout, func() { proposer.step(func(n *commit.Node) { n.Cancel(job) }) })
	})
}

func (g *group) wasMember(addr commit.Addr) bool {
	return slices.ContainsFunc(g.history, func(m *pb.Membership) bool { return slices.Contains(commit.Members(m), addr) })
}

// form moves a new group from its founder to its first members.
func (w *world) form(g *group, to members) {
	w.reconfigure(g, to)
	w.within(10*time.Second, "a new group does not reach its members", func() bool {
		return len(g.history) > 1 && !slices.ContainsFunc(g.members(), func(r *replica) bool { return !r.node.Status().Writable })
	})
}
