package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"example.com/kith"
	"example.com/kith/api/client"
	"example.com/kith/internal/peerproc"
)

// demoStepTimeout is far more than a step needs on a machine that is not stuck.
const demoStepTimeout = time.Minute

func (d *demo) tour(ctx context.Context) error {
	steps := []struct {
		title string
		run   func(context.Context) error
	}{
		{"Peers join: one founds the network, and its token admits the others", d.join},
		{"They gossip their availability, reliability and performance (peer members)", d.showMembers},
		{"One holds a resource, and another finds it (peer resource add, peer locate)", d.locate},
		{"A replicated counter outlives one of its replicas (peer call hits counter.add 1)", d.countThroughKill},
	}
	d.say("Kith demo: %d peers, each its own process on 127.0.0.1.", len(d.peers))
	for i, step := range steps {
		d.say("\n%d. %s\n", i+1, step.title)
		stepCtx, cancel := context.WithTimeout(ctx, demoStepTimeout)
		err := step.run(stepCtx)
		cancel()
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *demo) join(ctx context.Context) error {
	founder := d.peers[0]
	if _, err := kith.Init(founder.Dir); err != nil {
		return err
	}
	if err := founder.Start(ctx); err != nil {
		return err
	}
	d.say("   %-8s founded the network on port %d", founder.Name, founder.Port)
	token, err := founder.Client.Invite(ctx, client.Invitation{Uses: len(d.peers) - 1})
	if err != nil {
		return err
	}
	for _, p := range d.peers[1:] {
		p.Env = []string{"PEER_TOKEN=" + token} // other users can read a command line
		if p == d.host {
			p.Env = append(p.Env, "PEER_HTTP="+d.http)
		}
		began := time.Now()
		if err := p.Start(ctx); err != nil {
			return err
		}
		p.Env = nil
		d.say("   %-8s started and joined in %s", p.Name, since(began))
	}
	d.say("\n   %s serves a live dashboard: %s", d.host.Name, d.dashboard())
	return nil
}

func (d *demo) showMembers(ctx context.Context) error {
	var members []client.Member
	err := peerproc.Await(ctx, func() (err error) {
		members, err = d.peers[0].Client.Members(ctx)
		if err == nil && (len(members) < len(d.peers) ||
			slices.ContainsFunc(members, func(m client.Member) bool { return m.State != client.Alive })) {
			return fmt.Errorf("%s does not see every peer alive", d.peers[0].Name)
		}
		return err
	})
	if err == nil {
		d.showTable(membersTable(members))
	}
	return err
}

func (d *demo) locate(ctx context.Context) error {
	holder, seeker := d.peers[len(d.peers)-1], d.peers[1]
	if err := holder.Client.AddResource(ctx, "printer", map[string]string{"floor": "2", "colour": "yes"}); err != nil {
		return err
	}
	began := time.Now()
	found, err := seeker.Client.Locate(ctx, "printer")
	if err != nil {
		return err
	}
	d.say("   %s holds \"printer\"; %s located it in %s:\n", holder.Name, seeker.Name, since(began))
	d.showTable(resourcesTable(found))
	return nil
}

func (d *demo) countThroughKill(ctx context.Context) error {
	replicas, err := d.awaitReplicas(ctx)
	if err != nil {
		return err
	}
	d.say("   The replicas are on %s.", strings.Join(replicas, ", "))
	victim := d.peers[slices.IndexFunc(d.peers, func(p *peerproc.Peer) bool { return p != d.host && slices.Contains(replicas, p.Name) })]
	survivors := slices.DeleteFunc(slices.Clone(d.peers), func(p *peerproc.Peer) bool { return p == victim })
	if err := d.addThrough(ctx, d.peers[:3]...); err != nil {
		return err
	}
	victim.Kill()
	d.say("   kill -9 %s", victim.Name)
	if err := d.addThrough(ctx, survivors[:min(len(survivors), 4)]...); err != nil {
		return err
	}
	if err := d.awaitState(ctx, survivors[0], victim, client.Dead); err != nil {
		return err
	}
	if err := victim.Start(ctx); err != nil {
		return err
	}
	d.say("   %s is restarted, with no token", victim.Name)
	if err := d.awaitState(ctx, survivors[0], victim, client.Alive); err != nil {
		return err
	}
	return d.addThrough(ctx, victim)
}

// awaitReplicas returns the names of the main group's peers once it has three.
func (d *demo) awaitReplicas(ctx context.Context) (names []string, err error) {
	var group client.Group
	err = peerproc.Await(ctx, func() (err error) {
		group, err = d.peers[0].Client.Group(ctx, "")
		if err == nil && len(group.Members) < 3 {
			return fmt.Errorf("the main group has %d replicas", len(group.Members))
		}
		return err
	})
	for _, m := range group.Members {
		names = append(names, m.Name)
	}
	slices.Sort(names)
	return names, err
}

func (d *demo) addThrough(ctx context.Context, peers ...*peerproc.Peer) error {
	for _, p := range peers {
		began := time.Now()
		result, err := p.Client.Call(ctx, "hits", "counter.add", []byte("1"))
		if err != nil {
			return fmt.Errorf("counting through %s: %w", p.Name, err)
		}
		d.count = string(result)
		d.say("     hits = %-2s through %-8s %s", d.count, p.Name, since(began))
	}
	return nil
}

func (d *demo) awaitState(ctx context.Context, observer, subject *peerproc.Peer, want client.State) error {
	err := peerproc.Await(ctx, func() error { return observer.Sees(ctx, subject, want) })
	if err == nil {
		d.say("   %s sees that %s is %s", observer.Name, subject.Name, want)
	}
	return err
}

func (d *demo) showTable(text string) {
	for line := range strings.Lines(text) {
		fmt.Fprint(d.out, "   ", line)
	}
}

func since(began time.Time) string {
	return fmt.Sprintf("%.1f ms", float64(time.Since(began))/float64(time.Millisecond))
}
