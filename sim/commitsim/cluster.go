package commitsim

import (
	"context"
	"errors"
	"time"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	"example.com/kith/replication/objects"
	"example.com/kith/replication/objects/objectpb"
)

// cluster is the objects.Cluster of a host. It routes at random, since routing
// must affect only speed.
type cluster struct{ *host }

func (h *host) client() *objects.Client {
	return &objects.Client{Cluster: cluster{h}, Operations: h.w.operations}
}

// call is a command under way at a replica.
type call struct {
	ended  bool
	result *objectpb.Result
	err    error
}

// submit runs a command at the host's replica for a limited time, and then calls done.
func (h *host) submit(g *group, cmd *objectpb.Command, limit time.Duration, done func(call)) {
	r := h.replicaOf(g)
	if r == nil || r.node == nil {
		done(call{true, nil, commit.ErrNotMember})
		return
	}
	ended := false
	job := h.w.operations.WithLog(r.log.opener()).Job(cmd, h.now, func(result *objectpb.Result, err error) {
		if err == nil && result.Behind { // another replica's index may not be
			result, err = nil, commit.ErrNotMember
		}
		h.w.tracef("%s %s ends %v: %v %v", g.name, h.name, brief{cmd}, brief{result}, err)
		ended = true
		done(call{true, result, err})
	})
	job.Yields = func() bool { return h.w.faulty && h.w.chance(0.1) }
	// Not at once: the caller may be inside a step of this very node.
	h.after(0, func() {
		if r.node == nil {
			job.Done(commit.ErrNotMember)
			return
		}
		r.step(func(n *commit.Node) { n.Submit(job) })
		h.after(limit, func() {
			if !ended {
				r.step(func(n *commit.Node) { n.Cancel(job) })
			}
		})
	})
}

func (c cluster) timeLeft(ctx context.Context) time.Duration {
	at, _ := ctx.Deadline()
	return max(at.Sub(c.w.now), 0)
}

func (c cluster) RunHere(ctx context.Context, name string, cmd *objectpb.Command) (*objectpb.Result, error) {
	w, g := c.w, c.w.groupNamed(name)
	if r := c.replicaOf(g); r == nil || r.node == nil || !r.node.Status().Readable || w.chance(0.2) {
		return nil, objects.ErrElsewhere
	}
	var answer call
	p := w.running
	c.submit(g, cmd, c.timeLeft(ctx), func(ended call) {
		answer = ended
		w.wake(p)
	})
	w.wait(time.Time{}, func() bool { return answer.ended })
	switch {
	case answer.err == nil:
		return answer.result, nil
	case errors.Is(answer.err, commit.ErrUnknown):
		return nil, api.ErrUnknown
	}
	return nil, objects.ErrElsewhere
}

func (c cluster) Forward(ctx context.Context, name string, cmd *objectpb.Command) (*objectpb.Result, bool, error) {
	w, g, p := c.w, c.w.groupNamed(name), c.w.running
	var result *objectpb.Result
	unaccounted := 0
	for result == nil && ctx.Err() == nil {
		members := commit.Members(g.config.Current)
		to, limit := w.hostNamed(members[w.rand.IntN(len(members))].Peer), c.timeLeft(ctx)
		unaccounted++
		refused := false
		c.transmit(to, func() {
			to.submit(g, cmd, limit, func(answer call) {
				to.transmit(c.host, func() {
					if !errors.Is(answer.err, commit.ErrUnknown) {
						unaccounted--
					}
					if answer.err == nil && result == nil {
						result = answer.result
					}
					// Like the real router, it moves on after a refusal. Under faults it dawdles.
					refused = errors.Is(answer.err, commit.ErrNotMember) && !w.faulty
					if refused || answer.err == nil {
						w.wake(p)
					}
				})
			})
		})
		w.wait(w.now.Add(min(limit, 20*w.plan.latency+w.upTo(200*time.Millisecond))), func() bool { return result != nil || refused })
	}
	if result == nil {
		return nil, unaccounted > 0, api.ErrUnavailable
	}
	return result, unaccounted > 0, nil
}

// Epoch is sometimes far behind, as on a peer that has long been idle.
func (c cluster) Epoch(_ context.Context, name string) (uint32, error) {
	epoch := c.w.groupNamed(name).config.Epoch
	if c.w.faulty && c.w.chance(0.3) {
		epoch -= min(epoch, c.w.rand.Uint32N(12))
	}
	return epoch, nil
}

func (c cluster) Now() time.Time { return c.now() }

func (c cluster) Random() uint64 { return c.w.rand.Uint64() }

func (c cluster) Sleep(ctx context.Context, d time.Duration) error {
	c.w.sleep(min(d, c.timeLeft(ctx)))
	return ctx.Err()
}

func (c cluster) Parallel(n int, fn func(int)) {
	parent, left := c.w.running, n
	for i := range n {
		c.w.spawn(c.host, func() {
			fn(i)
			left--
			c.w.wake(parent)
		})
	}
	c.w.wait(time.Time{}, func() bool { return left == 0 })
}

func (c cluster) Background(fn func(context.Context)) {
	if c.w.faulty && c.w.chance(0.2) {
		return
	}
	c.w.spawn(c.host, func() { fn(c.w.timeout(requestTimeout)) })
}
