package objects

import (
	"slices"
	"strings"
	"time"

	"example.com/kith/consensus/commit"
	pb "example.com/kith/replication/objects/objectpb"
)

// A request id is kept until the group has run for a day since the epoch in which
// it was written. Cleaners measure that on their monotonic clocks and add it up
// in one object, so that neither a wrong wall clock nor a restart shortens it.

const (
	// ageStep is the least time between two epochs whose ages are kept.
	ageStep = 30 * time.Minute
	// ageMargin covers the rest of an epoch after its age was set to 0.
	ageMargin = 20 * time.Minute
)

// idPrefixes begin the keys of the objects that make requests apply at most once,
// and of what a repeat is answered with.
var idPrefixes = []string{receiptPrefix, SpacePrefix + "topic/r/", SpacePrefix + "task/t/", SpacePrefix + "task/l/", SpacePrefix + "task/r/"}

func keepsID(key string) bool {
	return slices.ContainsFunc(idPrefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

func hasIDs(v *commit.View) (found bool) {
	for _, prefix := range idPrefixes {
		scanAll(v, prefix, commit.PrefixEnd(prefix), func(string, commit.Object) bool {
			found = true
			return false
		})
	}
	return found
}

func isDayOld(age *pb.Age) bool { return age.Millis >= (ReceiptLife + ageMargin).Milliseconds() }

// dayOld returns the version below which objects are at least a day old.
func dayOld(ages *pb.Ages) (below uint64) {
	for _, age := range ages.Ages {
		if isDayOld(age) {
			below = commit.FirstVersion(age.Epoch + 1)
		}
	}
	return below
}

// ages returns the group's Ages after an Ageing, and whether that applied.
func (c *cells) ages(ageing *pb.Ageing) (ages *pb.Ages, changed bool) {
	ages = &pb.Ages{}
	// The token keeps two cleaners from adding the same stretch of time.
	c.load(agesKey, ages)
	if ageing == nil || ageing.After != ages.Token {
		return ages, false
	}
	ages.Token = ageing.Token
	for _, age := range ages.Ages {
		age.Millis += ageing.Millis
	}
	for len(ages.Ages) > 1 && isDayOld(ages.Ages[1]) {
		ages.Ages = ages.Ages[1:]
	}
	if n := len(ages.Ages); n == 0 || ages.Ages[n-1].Millis >= ageStep.Milliseconds() {
		ages.Ages = append(ages.Ages, &pb.Age{Epoch: c.view.Epoch()})
	}
	return ages, true
}

// stopwatch measures the time that has not yet been added to the Ages.
type stopwatch struct {
	// The Ages have had token since then. The last Ageing may have given them another.
	token, proposedToken uint64
	since, proposed      time.Time
}

// read returns the Ageing that is due, if any, for Ages that have this token.
func (w *stopwatch) read(token uint64, now time.Time) *pb.Ageing {
	switch {
	case token == w.proposedToken && token != 0:
		w.since = w.proposed
	case token != w.token || w.since.IsZero():
		w.since = now
	}
	w.token = token
	if token != 0 && now.Sub(w.since) < receiptPassEvery/2 {
		return nil
	}
	w.proposedToken, w.proposed = max(uint64(now.UnixNano()), token+1), now
	return &pb.Ageing{After: token, Token: w.proposedToken, Millis: now.Sub(w.since).Milliseconds()}
}
