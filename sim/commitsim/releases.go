package commitsim

import (
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/consensus/commit"
	pb "example.com/kith/consensus/commit/commitpb"
)

// An old host stands for the first release. It runs today's state machine behind a
// filter that takes out what that release does not know, so it shows no level,
// never vouches, and recovers as if nobody did.

func (h *host) tuning() commit.Tuning {
	tuning := h.w.plan.tuning
	if h.old {
		tuning.MinVouchGain = math.MaxInt64
	}
	return tuning
}

// asOldReleaseSends copies only what it changes.
func asOldReleaseSends(env *pb.Envelope) *pb.Envelope {
	old := &pb.Envelope{
		From: env.From, To: env.To, Epoch: env.Epoch, Base: env.Base, Floor: env.Floor, Config: env.Config, Gone: env.Gone,
		Messages: slices.Clone(env.Messages), Position: env.Position, Seen: env.Seen, InDoubt: env.InDoubt,
	}
	if old.Config.GetCurrent().GetLevel() > 0 {
		old.Config = proto.CloneOf(old.Config)
		old.Config.Current.Level = 0
	}
	for i, m := range old.Messages {
		if m.GetPrepare().GetVouched() {
			old.Messages[i] = proto.CloneOf(m)
			old.Messages[i].GetPrepare().Vouched = false
		} else if m.GetPromise().GetVouched() {
			old.Messages[i] = proto.CloneOf(m)
			old.Messages[i].GetPromise().Vouched = false
		}
	}
	return old
}

func (r *replica) receive(from *host, env *pb.Envelope) {
	if r.host.old {
		if env.Level > 0 && !r.host.w.plan.oldHostsListen {
			return
		}
		env = asOldReleaseSends(env)
		env.Knows = commit.Level // it listens to everybody
	}
	r.step(func(n *commit.Node) { n.Receive(from.name, env) })
}

func (r *replica) knownLevel() uint32 {
	if r.node == nil || r.host.old {
		return 0
	}
	if status := r.node.Status(); status.Settled && status.Config.Current.Base == r.group.config.Current.Base {
		return status.KnownLevel
	}
	return 0
}

func (w *world) upgrade(h *host) {
	w.tracef("%s is upgraded", h.name)
	w.crash(h, w.upTo(20*time.Millisecond))
	h.old = false
}

// upgradeOutdated does what an operator must for the hosts that a group has left behind.
func (w *world) upgradeOutdated() (upgraded bool) {
	for _, h := range w.hosts {
		if h.old && slices.ContainsFunc(h.replicas, func(r *replica) bool { return r.group.config.Current.Level > 0 }) {
			w.upgrade(h)
			upgraded = true
		}
	}
	return upgraded
}

// changeRelease upgrades a host, or takes it back to the first release if that would open its disks.
func (w *world) changeRelease() {
	h := w.victim()
	switch {
	case h.old:
		w.upgrade(h)
	case w.plan.oldShare > 0:
		w.crash(h, w.outage())
		h.old = !slices.ContainsFunc(h.replicas, func(r *replica) bool {
			return decode(r.disk.values[stateKey], &pb.State{}).Config.Current.Level > 0
		})
		if h.old {
			w.tracef("%s is downgraded", h.name)
			w.Downgrades++
		}
	}
}

// raiseLevel has a member propose the level that it has heard all the others know.
func (w *world) raiseLevel() {
	g := w.anyGroup()
	if r := g.anyMember(); r.knownLevel() > g.config.Current.Level {
		next := proto.CloneOf(g.config.Current)
		next.Level = r.knownLevel()
		w.propose(r, next)
		if w.chance(0.3) {
			w.changeRelease()
		}
	}
}
