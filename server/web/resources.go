package web

import (
	"context"
	"maps"
	"net/url"
	"time"

	"example.com/kith/api"
	"example.com/kith/discovery"
)

const (
	maxResources = 100
	// maxSearches bounds the searches at once, since each may ask every peer.
	maxSearches = 4
)

type resourcesView struct {
	Resources []resource `json:"resources"`
	// More says that some were left out.
	More bool `json:"more"`
	// Unheard counts the peers that a search asked in vain.
	Unheard int `json:"unheard"`
}

type resource struct {
	Name  string   `json:"name"`
	Peer  string   `json:"peer"`
	Port  int      `json:"port,omitempty"`
	Attrs []string `json:"attrs"`
	// Updated is when its holder last told of it.
	Updated time.Time `json:"updated"`
}

// resources lists what the peer has heard of, and asks nobody.
func (s *Server) resources(context.Context) (resourcesView, error) {
	known, total := s.cfg.Known(maxResources)
	v := resourcesView{Resources: []resource{}, More: total > len(known)}
	for _, r := range known {
		attrs := maps.Clone(r.Attrs)
		port, _ := discovery.TakePort(attrs)
		v.Resources = append(v.Resources, resource{r.Name, r.Holder.Name, port, clipPairs(attrs), r.Updated})
	}
	return v, nil
}

func (s *Server) find(ctx context.Context, query url.Values) (any, error) {
	if !s.searches.TryAcquire(1) {
		return nil, api.Errorf(api.ErrUnavailable, "%d searches are under way; try again in a moment", maxSearches)
	}
	defer s.searches.Release(1)
	found, err := s.cfg.Client.Find(ctx, query.Get("expr"), maxResources)
	v := resourcesView{Resources: []resource{}, More: len(found.Matches) == maxResources, Unheard: len(found.Unheard)}
	for _, m := range found.Matches {
		updated := time.Now().Add(-time.Duration(m.AgeMillis) * time.Millisecond)
		v.Resources = append(v.Resources, resource{m.Name, m.PeerName, m.Port, clipPairs(m.Attrs), updated})
	}
	return v, err
}
