package web

import (
	"context"
	"net/url"
	"slices"
	"strings"
	"time"

	"example.com/kith/internal/display"
)

// maxRows is how many rows of a panel, or parts of a row, are sent. A search finds the rest.
const maxRows = 50

// A tone says how well something is. Only what is known to work is good.
type tone string

const (
	good    tone = "good"
	busy    tone = "busy"
	warning tone = "warn"
	bad     tone = "bad"
	neutral tone = "idle"
)

// A mark is a state in words.
type mark struct {
	Tone tone   `json:"tone"`
	Text string `json:"text"`
}

// A row is one entry of a panel. It has no room for values, arguments or output.
type row struct {
	Title  string   `json:"title"`
	Note   string   `json:"note,omitempty"`
	Status mark     `json:"status,omitzero"`
	Marks  []mark   `json:"marks,omitempty"`
	Tags   []string `json:"tags,omitempty"`
	Facts  string   `json:"facts,omitempty"`
	// Reason says why it has failed, or what it waits for. Commands are in `backticks`.
	Reason string `json:"reason,omitempty"`
	// When leads up to the age of At, as "ended" does.
	When string    `json:"when,omitempty"`
	At   time.Time `json:"at,omitzero"`
	// A row with a Key opens to its Parts, of which there are PartCount.
	Key       string `json:"key,omitempty"`
	Parts     []row  `json:"parts,omitempty"`
	PartCount int    `json:"part_count,omitempty"`
}

// A panel is one of the dashboard's lists.
type panel struct {
	At   time.Time `json:"at"`
	Rows []row     `json:"rows"`
	// Total counts all rows, and Matched those that the search has found.
	Total   int `json:"total"`
	Matched int `json:"matched"`
	// Gaps say what may be missing from it, and why.
	Gaps []string `json:"gaps,omitempty"`
	// Counts are for the summary.
	Counts map[string]int `json:"counts,omitempty"`
}

func (r row) text() string {
	words := append([]string{r.Title, r.Note, r.Status.Text, r.Facts, r.Reason}, r.Tags...)
	for _, m := range r.Marks {
		words = append(words, m.Text)
	}
	return strings.ToLower(strings.Join(words, "\n"))
}

// search returns the row with those of its parts that have every word, and whether it or any of them has.
func (r row) search(words []string) (row, bool) {
	text := r.text()
	words = slices.DeleteFunc(slices.Clone(words), func(word string) bool { return strings.Contains(text, word) })
	r.Parts, r.PartCount = search(r.Parts, words)
	return r, len(words) == 0 || r.PartCount > 0
}

// search returns the first of the rows that have every word, and how many do.
func search(rows []row, words []string) (found []row, count int) {
	for _, r := range rows {
		if r, matches := r.search(words); matches {
			if count++; count <= maxRows {
				found = append(found, r)
			}
		}
	}
	return found, count
}

// searched returns a panel as it is sent, for what the visitor has typed.
func (p panel) searched(typed string) panel {
	const maxWords = 16
	words := strings.Fields(strings.ToLower(typed))
	p.Total = len(p.Rows)
	p.Rows, p.Matched = search(p.Rows, words[:min(len(words), maxWords)])
	p.Rows = append([]row{}, p.Rows...)
	return p
}

// panelView shares a panel among the visitors, each of whom may search it.
func (s *Server) panelView(keep time.Duration, ask func(context.Context) (panel, error)) view {
	whole := prompt(s.workers, cached(s.ctx, keep, func(ctx context.Context) (panel, error) {
		p, err := ask(ctx)
		p.At = time.Now()
		return p, err
	}))
	return func(_ context.Context, query url.Values) (any, error) {
		p, err := whole()
		return p.searched(query.Get("q")), err
	}
}

// worstFirst orders rows by their status, and otherwise keeps their order.
func worstFirst(rows []row) []row {
	rank := func(r row) int { return -slices.Index([]tone{warning, bad}, r.Status.Tone) }
	slices.SortStableFunc(rows, func(a, b row) int { return rank(a) - rank(b) })
	return rows
}

// unheardGap names the peers that gave no answer.
func unheardGap(names []string) []string {
	if len(names) == 0 {
		return nil
	}
	return []string{"No whole answer came from " + display.Some(names) + "."}
}
