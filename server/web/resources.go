package web

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"regexp"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

const (
	// maxSearches bounds the searches by expression at once, since each may ask every peer.
	maxSearches = 4
	maxMatches  = maxRows + 1
)

// resources lists what the live peers hold, the failing services first.
func (s *Server) resources(ctx context.Context) (panel, error) {
	held, unheard, err := s.cfg.Client.AllResources(ctx)
	p, names := panel{Gaps: unheardGap(unheard)}, s.names(ctx)
	for _, h := range held {
		r := resourceRow(h.Resource, names)
		if !h.Healthy {
			r.Status, r.Reason = mark{bad, "failing"}, h.Problem
		} else if !h.Since.IsZero() {
			r.Status = mark{good, "passes its check"}
		}
		r.When, r.At = "since", h.Since
		p.Rows = append(p.Rows, r)
	}
	worstFirst(p.Rows)
	return p, err
}

func resourceRow(r client.Resource, names map[string]string) row {
	note := "on " + cmp.Or(names[r.PeerID], r.PeerName)
	if r.Port != 0 {
		note += fmt.Sprint(", port ", r.Port)
	}
	return row{Title: r.Name, Note: note, Tags: clipPairs(r.Attrs)}
}

var operator = regexp.MustCompile(`[=!]=|[<>(]|&&|\|\|`)

// orExpression lets a search of the resources be an expression, as for `peer find`.
func (s *Server) orExpression(byWords view) view {
	return func(ctx context.Context, query url.Values) (any, error) {
		if !operator.MatchString(query.Get("q")) {
			return byWords(ctx, query)
		}
		if !s.searches.TryAcquire(1) {
			return nil, api.Errorf(api.ErrUnavailable, "%d searches are under way; try again in a moment", maxSearches)
		}
		defer s.searches.Release(1)
		found, err := s.cfg.Client.Find(ctx, query.Get("q"), maxMatches)
		p, names := panel{At: time.Now(), Gaps: unheardGap(found.Unheard)}, s.names(ctx)
		for _, m := range found.Matches[:min(len(found.Matches), maxRows)] {
			p.Rows = append(p.Rows, resourceRow(m.Resource, names))
		}
		if len(found.Matches) == maxMatches {
			p.Gaps = append(p.Gaps, fmt.Sprintf("These are the best %d; more match.", maxRows))
		}
		return p.searched(""), err
	}
}
