package sim

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"example.com/kith/api"
	"example.com/kith/discovery/locate"
	"example.com/kith/discovery/locate/locatepb"
)

// LocationOptions describes a network of L peers, with K groups and tables of M.
type LocationOptions struct {
	Network
	Groups, Table int
	// Resources are put on random peers. With 0, every peer gets one in every
	// group, which is the limit of the paper's heavy load.
	Resources int
	Progress  Progress
}

// LocationResult gives means over lookups for any one holder, without hints.
type LocationResult struct {
	Peers     int `json:"peers"`
	Groups    int `json:"groups"`
	Table     int `json:"table"`
	Resources int `json:"resources"`
	Lookups   int `json:"lookups"`
	Missed    int `json:"missed"`
	// FindCost is the paper's measure: the peers that a multicast reaches, plus one reply.
	FindCost float64 `json:"find_cost"`
	// Lower and Upper are the paper's bounds for the heavy load, and Estimate its
	// formula for tables that have room. Each is given only where it applies.
	Lower     float64 `json:"lower,omitempty"`
	Upper     float64 `json:"upper,omitempty"`
	Estimate  float64 `json:"estimate,omitempty"`
	Broadcast int     `json:"broadcast"`
	// Messages counts every request and answer.
	Messages     float64 `json:"messages"`
	MeanSeconds  float64 `json:"mean_seconds"`
	LargestTable int     `json:"largest_table"`
}

const (
	maxLocationPeers, maxGroups, maxResources = 1000, 4096, 300_000
	// Past maxLocationLookups, a sample stands for all pairs of asker and resource.
	maxLocationLookups = 100_000
	// A peer begins an add or a lookup about once in each locationPace.
	locationPace = 20 * time.Millisecond
	settleLimit  = 2 * time.Minute
)

func (o LocationOptions) check() error {
	switch {
	case o.Peers > maxLocationPeers || o.Peers < 2:
		return api.Errorf(api.ErrInvalid, "cannot simulate %d peers; give 2 to %d", o.Peers, maxLocationPeers)
	case o.Groups < 1 || o.Groups > maxGroups:
		return api.Errorf(api.ErrInvalid, "cannot have %d groups; give 1 to %d", o.Groups, maxGroups)
	case o.Table < 1 || o.Table > maxGroups:
		return api.Errorf(api.ErrInvalid, "cannot have tables of %d groups; give 1 to %d", o.Table, maxGroups)
	case o.Resources < 0 || o.Resources > maxResources:
		return api.Errorf(api.ErrInvalid, "cannot have %d resources; give 1 to %d", o.Resources, maxResources)
	case o.Resources == 0 && o.Peers*o.Groups > maxResources:
		return api.Errorf(api.ErrInvalid, "the heavy load would be %d resources; give --resources, up to %d", o.Peers*o.Groups, maxResources)
	}
	return o.Network.check()
}

// Location fills the tables, and measures lookups.
func Location(ctx context.Context, o LocationOptions) (LocationResult, error) {
	if err := o.check(); err != nil {
		return LocationResult{}, err
	}
	n := newLocationNet(o.Network, o.Groups, o.Table)
	names := n.fill(ctx, o)
	r := LocationResult{Peers: o.Peers, Groups: o.Groups, Table: o.Table, Resources: len(names), Broadcast: o.Peers - 1, LargestTable: n.largestTable()}
	if o.Resources == 0 && o.Table <= o.Groups && o.Groups <= o.Peers*o.Table {
		r.Lower, r.Upper = heavyLoadBounds(o.Peers, o.Table, o.Groups)
	} else if r.LargestTable < o.Table {
		r.Estimate = lowLoadCost(o.Peers, o.Groups, len(names))
	}
	n.measure(ctx, names, o.Progress, &r)
	return r, ctx.Err()
}

// fill adds the resources in random order, and waits until no table is above M or that seems hopeless.
func (n *locationNet) fill(ctx context.Context, o LocationOptions) (names []string) {
	var holders []*locationSite
	for i := range o.Resources {
		names, holders = append(names, fmt.Sprint(o.Seed, "-", i)), append(holders, n.sites[n.rng.IntN(o.Peers)])
	}
	taken := make([]int, o.Groups)
	for i := 0; o.Resources == 0 && len(names) < o.Peers*o.Groups; i++ {
		name := fmt.Sprint(o.Seed, "-", i)
		if group := (locate.Key{Name: name}).Group(o.Groups); taken[group] < o.Peers {
			names, holders = append(names, name), append(holders, n.sites[taken[group]])
			taken[group]++
		}
	}
	for done, i := range n.rng.Perm(len(names)) {
		if ctx.Err() != nil {
			return names
		}
		o.Progress.report(fmt.Sprint("adding to ", o.Groups, " groups"), float64(done)/float64(len(names)))
		holders[i].add(names[i])
		n.run(locationPace / time.Duration(o.Peers))
	}
	rest := 5*time.Second + 20*n.RTT
	for end := n.now + settleLimit; n.now < end && ctx.Err() == nil; {
		n.run(rest)
		if n.largestTable() <= o.Table {
			break
		}
	}
	n.run(time.Minute) // former registrars forget, and so cannot spare an asker its multicast
	return names
}

func (n *locationNet) measure(ctx context.Context, names []string, progress Progress, r *LocationResult) {
	pairs := len(names) * n.Peers
	r.Lookups = min(pairs, maxLocationLookups)
	var (
		cost, messages, finished int
		took                     time.Duration
		last                     *locatepb.Message
	)
	n.observe = func(msg *locatepb.Message, multicast bool) {
		if msg.GetFind() != nil || msg.GetAnswer() != nil {
			messages++
		}
		if multicast && msg != last {
			last = msg
			cost++ // its one useful reply
		}
		if multicast {
			cost++
		}
	}
	for i := 0; i < r.Lookups && ctx.Err() == nil; i++ {
		progress.report(fmt.Sprint("looking up in ", r.Groups, " groups"), float64(i)/float64(r.Lookups))
		pair := i
		if pairs > r.Lookups {
			pair = n.rng.IntN(pairs)
		}
		query := locate.Query{Key: locate.Key{Name: names[pair/n.Peers]}, Strategy: locate.Group, First: true}
		n.sites[pair%n.Peers].lookUp(query, func(found []*locatepb.Location, _ []locate.Step, t time.Duration) {
			finished, took = finished+1, took+t
			if len(found) == 0 {
				r.Missed++
			}
		})
		n.run(locationPace / time.Duration(n.Peers))
	}
	_ = n.runWhile(ctx, 2*lookupLimit, func() bool { return finished < r.Lookups }) // the caller looks at ctx
	count := float64(r.Lookups)
	r.FindCost, r.Messages, r.MeanSeconds = float64(cost)/count, float64(messages)/count, took.Seconds()/count
}

// heavyLoadBounds are those of section 6.3 of the paper. The cost grows with
// the sum of the squares of the groups' sizes: least if they are even, and
// most if as many as possible have every peer.
func heavyLoadBounds(peers, table, groups int) (lower, upper float64) {
	slots := peers * table
	even, full := slots/groups, (slots-groups)/(peers-1)
	rest := slots - groups - full*(peers-1)
	l, m, k := float64(peers), float64(table), float64(groups)
	cost := func(squares int) float64 { return (l-1)*(k+m*(l-2))/(l*k) - m/(l*k) + float64(squares)/(l*l*k) }
	return cost(slots + even*(2*slots-groups*(even+1))), cost(full*peers*peers + (rest+1)*(rest+1) + groups - full - 1)
}

// lowLoadCost is the paper's equation 4.
func lowLoadCost(peers, groups, resources int) float64 {
	l := float64(peers)
	return (2 + (l-2)*(1-math.Exp(-float64(resources)/(float64(groups)*l)))) * (l - 1) / l
}

// LocationPlots draws the cost of a lookup by the number of groups.
func LocationPlots(results []LocationResult) []Plot {
	lines := []series{{label: "Kith"}, {label: "broadcast"}, {label: "lower bound"}, {label: "upper bound"}}
	for _, r := range slices.SortedFunc(slices.Values(results), func(a, b LocationResult) int { return cmp.Compare(a.Groups, b.Groups) }) {
		for i, y := range []float64{r.FindCost, float64(r.Broadcast), r.Lower, r.Upper} {
			if y > 0 {
				lines[i].x, lines[i].y = append(lines[i].x, float64(r.Groups)), append(lines[i].y, y)
			}
		}
	}
	lines = slices.DeleteFunc(lines, func(s series) bool { return len(s.x) == 0 })
	return []Plot{{"cost-by-groups", "Cost of a lookup", "groups", "messages processed", lines}}
}
