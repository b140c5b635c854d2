package server

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/types/known/timestamppb"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/discovery"
	"example.com/kith/internal/descriptors"
	"example.com/kith/internal/display"
	"example.com/kith/monitor"
	"example.com/kith/replication/groups"
)

// The severities of findings.
const (
	problem = "problem"
	note    = "note"
)

// findings say what is wrong with a peer or its groups, and what to do about it.
type findings []*kithv1.Finding

func (f *findings) add(severity, advice, format string, args ...any) {
	*f = append(*f, &kithv1.Finding{Severity: severity, Text: fmt.Sprintf(format, args...), Advice: advice})
}

// dateLast says since when the last finding has been so, unless that is not known.
func (f findings) dateLast(since time.Time) {
	if !since.IsZero() {
		f[len(f)-1].Since = timestamppb.New(since)
	}
}

func problemsFirst(f []*kithv1.Finding) []*kithv1.Finding {
	slices.SortStableFunc(f, func(a, b *kithv1.Finding) int { return cmp.Compare(b.Severity, a.Severity) })
	return f
}

// judgeDisk judges the peer's own disk. setAside are the stores that were found damaged.
func judgeDisk(shortage error, setAside []string) []*kithv1.Finding {
	var f findings
	if shortage != nil {
		cause, advice, _ := strings.Cut(shortage.Error(), "; ")
		f.add(problem, "To mend that, "+advice+".", "At this peer's store, %s.", cause)
	}
	for _, dir := range setAside {
		f.add(problem, "Check the disk. Once `peer group list` shows that every group is well, delete that directory; `peer salvage` reads what is left in it.",
			"A damaged store was set aside as %s.", dir)
	}
	return f
}

// judgeDescriptors judges the process's supply of file descriptors.
func judgeDescriptors(s descriptors.Status) []*kithv1.Finding {
	const advice = "If the demand is normal, the limit is too low: " + descriptors.Advice + "."
	var f findings
	if len(s.Refusing) > 0 {
		f.add(problem, "What is under way goes on, and the refusals end when some of it does. "+advice,
			"This peer is short of descriptors: it has %d open, its limit is %d, and it refuses more %s.", s.Open, s.Limit, joinUses(s.Refusing))
	}
	if len(s.Refused) > 0 {
		f.add(note, advice, "In the last minute this peer refused %s for lack of descriptors: its limit is %d.", joinUses(s.Refused), s.Limit)
	}
	return f
}

func joinUses(uses []descriptors.Use) string {
	names := make([]string, len(uses))
	for i, use := range uses {
		names[i] = string(use)
	}
	return strings.Join(names, ", ")
}

// judgeGroups judges the groups, and their replicas whose peers are alive and yet do not vote.
func judgeGroups(survey []groups.Health, members roster) []*kithv1.Finding {
	var f findings
	type nonVoter struct{ who, reason, advice string }
	var order []nonVoter
	in := map[nonVoter][]string{}
	for _, g := range survey {
		f.judgeQuorum(g, members)
		for _, m := range g.GetMembers() {
			if m.GetReason() == "" {
				continue
			}
			h := nonVoter{members.name(m.GetId()), m.GetReason(), m.GetAdvice()}
			if !slices.Contains(order, h) {
				order = append(order, h)
			}
			in[h] = append(in[h], g.GetName())
		}
	}
	for _, h := range order {
		f.add(problem, h.advice, "%s does not vote in %s: %s.", h.who, strings.Join(in[h], ", "), h.reason)
	}
	return f
}

// judgeQuorum dates what it finds by the last of the replicas to go.
func (f *findings) judgeQuorum(g groups.Health, members roster) {
	var down, up []string
	var since time.Time
	for _, m := range g.GetMembers() {
		if m.GetState() == monitor.Alive.String() {
			up = append(up, members.name(m.GetId()))
			continue
		}
		down = append(down, members.name(m.GetId()))
		if known := members.byID[m.GetId()]; known.State != monitor.Alive && known.Since.After(since) {
			since = known.Since
		}
	}
	name, bringBack := display.ShellWord(g.GetName()), "Bring back "+display.Some(down)+"."
	if len(down) > 1 {
		bringBack = "Bring back as many as you can of " + display.Some(down) + "."
	}
	otherwise := fmt.Sprintf(" If they are lost for good, run `peer group recover %s` on %s.", name, cmp.Or(append(up, "")...))
	switch {
	case len(down) == 0:
		bringBack, otherwise = "Its replicas seem alive, so they may be overloaded or cut off from each other.", " Run `peer doctor` on "+cmp.Or(display.Some(up), "each")+"."
	case len(up) == 0:
		otherwise = " If they are lost for good, run `peer restore` with a backup."
	}
	switch {
	case !g.GetAvailable():
		f.add(problem, bringBack+otherwise, "The group %s has no quorum, so reads and writes are impossible.", g.GetName())
	case g.GetReadOnly():
		f.add(problem, bringBack+otherwise, "The group %s has too few replicas, so writes are impossible.", g.GetName())
	case g.Margin == 0 && len(down) > 0:
		f.add(note, bringBack, "The group %s works, but can take no further failure.", g.GetName())
	default:
		return
	}
	f.dateLast(since)
}

// judgeUnexamined counts the dead among the members that a diagnosis has left out.
func judgeUnexamined(ids []peer.ID, members roster) []*kithv1.Finding {
	var f findings
	if dead := slices.DeleteFunc(ids, func(id peer.ID) bool { return members.byID[id.String()].State != monitor.Dead }); len(dead) > 0 {
		f.add(problem, "`peer members` lists them.", "The same goes for %s.", display.Count(len(dead), "more member"))
	}
	return f
}

// judgeServices reports the services whose checks fail.
func judgeServices(resources []discovery.Held, members roster) []*kithv1.Finding {
	const most = 10
	var f findings
	failing := slices.DeleteFunc(resources, func(h discovery.Held) bool { return h.Problem == nil })
	for _, h := range failing[:min(len(failing), most)] {
		f.add(problem, fmt.Sprintf("Nobody is sent to it until it passes. Start it there, or remove it there with `peer resource rm %s`.", display.ShellWord(h.Name)),
			"The service %s on %s fails its check: %v.", h.Name, members.name(h.Peer.String()), h.Problem)
		f.dateLast(h.Since)
	}
	if len(failing) > most {
		f.add(problem, "`peer resource list --all` lists them.", "In all, %d services fail their checks.", len(failing))
	}
	return f
}

// judgeUnheard names the live members that have not told of their services, unless a link's error does.
func judgeUnheard(names []string, links []*kithv1.Link) []*kithv1.Finding {
	var f findings
	names = slices.DeleteFunc(names, func(name string) bool {
		return slices.ContainsFunc(links, func(l *kithv1.Link) bool { return l.GetPeer().GetName() == name && l.GetError() != "" })
	})
	if len(names) > 0 {
		f.add(note, fmt.Sprintf("If this lasts, run `peer doctor %s`, and `peer resource list` there.", display.ShellWord(names[0])),
			"No whole answer came from %s, so a service that fails there may be missing here.", display.Some(names))
	}
	return f
}

// judgeSplits reports the groups of which two incarnations run.
func judgeSplits(split []*kithv1.Group) []*kithv1.Finding {
	var f findings
	for _, group := range split {
		var sides []string
		for _, side := range group.GetSides() {
			sides = append(sides, strings.Join(side.GetPeers(), ", "))
		}
		f.add(problem, fmt.Sprintf("On an admin, keep one side with `peer group choose %s --keep PEER`. The other saves its objects in superseded/.", group.GetName()),
			"The group %q is split: one incarnation runs on %s, and each has writes that the other lacks.", group.GetName(), strings.Join(sides, " and another on "))
	}
	return f
}
