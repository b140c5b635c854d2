package client

import (
	"context"
	"time"

	kithv1 "example.com/kith/api/kith/v1"
)

// Match is a resource that Find found.
type Match struct {
	Resource
	// Availability is its holder's, in 0..1.
	Availability float64 `json:"availability"`
	// RTTMillis is the round trip to the holder, or nil if it was never measured.
	RTTMillis *float64 `json:"rtt_ms"`
	// AgeMillis is the time since the holder last told of the resource.
	AgeMillis float64 `json:"age_ms"`
}

// Found is the result of Find.
type Found struct {
	// Matches are best first.
	Matches []Match
	// Unheard names the peers that were asked and gave no answer, or only a part.
	Unheard []string
}

// Find returns up to limit live resources that match a CEL expression, such as
// `attrs.kind == "gpu" && attrs.vram_gb >= 24`. A limit of 0 means 20. It is no
// error if none matches.
func (c *Client) Find(ctx context.Context, expression string, limit int) (Found, error) {
	res, err := read(ctx, c.resources().Find, &kithv1.FindRequest{Expression: expression, Limit: clampInt32(limit)})
	if err != nil {
		return Found{}, err
	}
	return Found{convertAll(res.GetMatches(), toMatch), res.GetUnheard()}, nil
}

func toMatch(m *kithv1.ResourceMatch) Match {
	match := Match{Resource: toResource(m.GetResource()), Availability: m.GetAvailability(), AgeMillis: inMillis(m.GetAge().AsDuration())}
	if m.GetRtt() != nil {
		match.RTTMillis = new(inMillis(m.GetRtt().AsDuration()))
	}
	return match
}

func inMillis(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
