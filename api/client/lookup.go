package client

import (
	"context"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
)

// LookOptions vary a lookup.
type LookOptions struct {
	// Strategy is auto (the default), hint, multicast, dht, serial, polling or traversal.
	Strategy string
	// First ends the lookup as soon as one holder has answered.
	First bool
	// Explain fills in the steps, messages and time.
	Explain bool
}

// Lookup is the result of Look.
type Lookup struct {
	Resources     []Resource   `json:"resources"`
	Steps         []LookupStep `json:"steps"`
	Messages      int          `json:"messages"`
	ElapsedMillis float64      `json:"elapsed_ms"`
}

// LookupStep is one thing that a lookup did or heard.
type LookupStep struct {
	AtMillis float64 `json:"at_ms"`
	Action   string  `json:"action"`
	// Peers are the names of those that it went to or came from.
	Peers    []string `json:"peers"`
	Messages int      `json:"messages"`
	Note     string   `json:"note,omitempty"`
}

// Look is Locate with options. With Explain, a lookup that ran and found nothing
// is returned beside its error.
func (c *Client) Look(ctx context.Context, name string, o LookOptions) (*Lookup, error) {
	res, err := read(ctx, c.resources().Locate, &kithv1.LocateRequest{Name: name, Strategy: o.Strategy, First: o.First, Explain: o.Explain})
	if err != nil {
		return nil, err
	}
	e := res.GetExplanation()
	if e.GetUnfinished() {
		err = api.Errorf(api.ErrUnavailable, "%s", e.GetProblem())
	} else if e.GetProblem() != "" {
		err = api.Errorf(api.ErrNotFound, "%s", e.GetProblem())
	}
	return &Lookup{convertAll(res.GetResources(), toResource), convertAll(e.GetSteps(), toLookupStep), int(e.GetMessages()), inMillis(e.GetElapsed().AsDuration())}, err
}

func toLookupStep(s *kithv1.LookupStep) LookupStep {
	return LookupStep{inMillis(s.GetAt().AsDuration()), s.GetAction(), append([]string{}, s.GetPeers()...), int(s.GetMessages()), s.GetNote()}
}
