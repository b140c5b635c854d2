package spread

import (
	"math"

	pb "example.com/kith/monitor/spread/spreadpb"
)

// Protocol is a rule for which updates to forward.
type Protocol string

// The protocols. All but Adaptive are those of the paper.
const (
	// Flooding forwards everything.
	Flooding Protocol = "flooding"
	// Unbiased forwards with one probability.
	Unbiased Protocol = "unbiased"
	// Biased forwards with a probability that falls with each hop.
	Biased Protocol = "biased"
	// Prioritised (PDP) has a rule for each class of resource.
	Prioritised Protocol = "pdp"
	// ChangeSensitive (CSP) favours changes that are neither tiny nor wild.
	ChangeSensitive Protocol = "csp"
	// Adaptive sends along a tree, needs a larger change the further an update
	// has come, and reaches further where queries miss.
	Adaptive Protocol = "adaptive"
)

// Protocols lists them all.
func Protocols() []Protocol {
	return []Protocol{Flooding, Unbiased, Biased, Prioritised, ChangeSensitive, Adaptive}
}

// ClassAttr is the attribute that gives a resource its class.
const ClassAttr = "kith.class"

// ClassOf returns a resource's class, and false if its attribute names none.
func ClassOf(attrs map[string]string) (pb.Class, bool) {
	switch name, given := attrs[ClassAttr]; name {
	case "low":
		return pb.Class_CLASS_LOW, true
	case "high":
		return pb.Class_CLASS_HIGH, true
	default:
		return pb.Class_CLASS_NORMAL, name == "normal" || !given
	}
}

const (
	// biasDecay is the factor by which each hop lowers the probability of
	// Biased, and lowDecay that of Prioritised for the low class.
	biasDecay, lowDecay = 0.9, 0.7

	// ChangeSensitive takes a change between so many usual steps as moderate,
	// and forwards the others with a low probability.
	moderateFrom, moderateTo = 0.75, 4
	moderateOdds, otherOdds  = 0.9, 0.1

	// Adaptive forwards every change of a metric for freshHops hops. Beyond, a
	// change must exceed firstThreshold usual steps, and one more each thresholdHops.
	freshHops      = 2
	firstThreshold = 1.25
	thresholdHops  = 3

	// A resource travels so many hops by its class, and up to demandHops more.
	lowHorizon, normalHorizon = 1, 4
	demandHops                = 6
)

func (m *Machine) shouldForward(e *entry) bool {
	if e.hops >= maxHops {
		return false
	}
	if e.update.GetWithdrawn() {
		return true
	}
	p := m.forwardOdds(e)
	return p >= 1 || p > 0 && m.rng.Float64() < p
}

func (m *Machine) forwardOdds(e *entry) float64 {
	u, hops := e.update, float64(e.hops)
	switch m.cfg.Protocol {
	case Unbiased:
		return m.cfg.Probability
	case Biased:
		return math.Pow(biasDecay, hops)
	case Prioritised:
		switch u.GetClass() {
		case pb.Class_CLASS_HIGH:
			return 1
		case pb.Class_CLASS_LOW:
			return math.Pow(lowDecay, hops)
		}
		return math.Pow(biasDecay, hops)
	case ChangeSensitive:
		// Without renewals, one large jump would silence a source for good.
		if u.GetRenewal() {
			return 1
		}
		if change := e.change(); change >= moderateFrom && change <= moderateTo {
			return moderateOdds
		}
		return otherOdds
	case Adaptive:
		if !m.worthPassing(e) {
			return 0
		}
	}
	return 1
}

// change is how far the value is from the last one forwarded, in usual steps.
func (e *entry) change() float64 {
	if e.passed == nil || e.update.GetStep() <= 0 {
		return 1
	}
	return math.Abs(float64(e.update.GetValue()-e.passed.GetValue())) / float64(e.update.GetStep())
}

func (m *Machine) worthPassing(e *entry) bool {
	class := e.update.GetClass()
	if !e.metric() {
		horizon := normalHorizon
		if class == pb.Class_CLASS_LOW {
			horizon = lowHorizon
		}
		return class == pb.Class_CLASS_HIGH || e.hops < horizon+m.extraHops()
	}
	if e.update.GetRenewal() || e.passed == nil || e.hops < freshHops+m.extraHops() {
		return true
	}
	return e.change() >= firstThreshold+float64((e.hops-freshHops)/thresholdHops)
}

// forward queues an entry on the links that may lack it.
func (m *Machine) forward(e *entry) {
	e.passed = e.update
	skip := e.from
	if m.cfg.Protocol == Adaptive {
		skip |= e.served
	}
	for _, l := range m.links {
		if l.bit&skip == 0 && l.peer != e.origin() {
			l.enqueue(e, e.update.GetRenewal())
		}
	}
}

const (
	// missWeight is the share of the miss rate that each query replaces, and
	// missDecay what is left of it after each round of chores: half in five minutes.
	missWeight, missDecay = 0.25, 0.9954
	// demandFade is what a hop leaves of a neighbour's demand.
	demandFade = 0.8
)

// NoteQuery records whether the repository held what a query was after.
func (m *Machine) NoteQuery(missed bool) {
	m.missRate *= 1 - missWeight
	if missed {
		m.missRate += missWeight
	}
}

func (m *Machine) extraHops() int { return int(math.Round(m.demand * demandHops)) }

// weighDemand combines the local misses with those that the links report.
func (m *Machine) weighDemand() {
	if m.cfg.Protocol != Adaptive {
		return
	}
	before := m.extraHops()
	m.missRate *= missDecay
	m.demand = m.missRate
	for _, l := range m.links {
		m.demand = max(m.demand, demandFade*l.demand)
	}
	if m.extraHops() > before {
		for _, e := range m.sorted(func(e *entry) bool { return e.passed != e.update }) {
			m.reconsider(e)
		}
	}
}

// demandPercent is coarse, so that a link hears of it rarely.
func (m *Machine) demandPercent() uint32 { return 5 * uint32(m.demand*20) }
