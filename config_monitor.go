package kith

import (
	"maps"
	"slices"
	"time"

	"example.com/kith/internal/settings"
	"example.com/kith/monitor/spread"
)

// MonitorConfig tunes monitoring. Every field is optional.
type MonitorConfig struct {
	// Score weighs the ARP figures. The default is 0.5, 0.3 and 0.2.
	Score ScoreWeights `yaml:"score"`
	// Suspicion is the least time that a silent peer spends in transit before
	// it is dead. Slow links and hosts add to it. The default is 1.25 s.
	Suspicion time.Duration `yaml:"suspicion"`
	// ForgetAfter is how long a dead or left peer is listed. It should be the
	// same on every peer. The default is 24 hours.
	ForgetAfter time.Duration `yaml:"forget_after"`
	// Dissemination is the protocol that spreads attributes and load: adaptive
	// (the default), flooding, unbiased, biased, pdp or csp.
	Dissemination string `yaml:"dissemination"`
}

// ScoreWeights are the shares of the ARP figures in a peer's score. Only their
// ratios matter, and once one is set the others count as given, even if 0.
type ScoreWeights struct {
	Availability float64 `yaml:"availability"`
	Reliability  float64 `yaml:"reliability"`
	Performance  float64 `yaml:"performance"`
}

func (c Config) checkMonitor() error {
	m := c.Monitor
	weights := map[string]float64{"availability": m.Score.Availability, "reliability": m.Score.Reliability, "performance": m.Score.Performance}
	for _, key := range slices.Sorted(maps.Keys(weights)) {
		if w := weights[key]; !(w >= 0 && w <= 1000) {
			return settings.Bad("monitor.score."+key, "the weight is %v; give a number from 0 to 1000", w)
		}
	}
	switch {
	case m.Suspicion != 0 && (m.Suspicion < 500*time.Millisecond || m.Suspicion > time.Minute):
		return settings.Bad("monitor.suspicion", "%v is out of range; give 500ms to 1m", m.Suspicion)
	case m.ForgetAfter != 0 && m.ForgetAfter < 10*time.Minute:
		return settings.Bad("monitor.forget_after", "%v is too short; give 10m or more", m.ForgetAfter)
	case m.Dissemination != "" && !slices.Contains(spread.Protocols(), spread.Protocol(m.Dissemination)):
		return settings.Bad("monitor.dissemination", "%q is not a protocol; choose from %v", m.Dissemination, spread.Protocols())
	}
	return nil
}
