package web

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/display"
	"example.com/kith/overlay"
)

// LinksQuery is the query that every peer answers with its Links, as JSON.
const LinksQuery = "links"

const (
	// maxSurveyed is the largest network whose every link is drawn. Beyond it the
	// picture would be a blot, and the query a burden.
	maxSurveyed  = 40
	linksTimeout = 3 * time.Second
	// maxPairBytes is how much is shown of one peer's labels, or one resource's attributes.
	maxPairBytes = 1 << 10
)

// Link is a connection of the peer that tells of it.
type Link struct {
	PeerID string      `json:"peer_id"`
	Path   client.Path `json:"path"`
	// RelayID is the peer through which a relayed path leads.
	RelayID string `json:"relay_id,omitempty"`
}

type networkView struct {
	Now     time.Time   `json:"now"`
	Version string      `json:"version"`
	Role    client.Role `json:"role"`
	Load    float64     `json:"load"`
	Members []member    `json:"members"`
}

type member struct {
	ID     string       `json:"id"`
	Name   string       `json:"name"`
	State  client.State `json:"state"`
	Local  bool         `json:"local,omitempty"`
	Labels []string     `json:"labels"`
	// ARP is availability, reliability, performance and score, in percent.
	ARP     [4]int      `json:"arp"`
	Path    client.Path `json:"path,omitempty"`
	RelayID string      `json:"relay_id,omitempty"`
	RTT     float64     `json:"rtt_ms,omitempty"`
	Since   time.Time   `json:"since,omitzero"`
	Updated time.Time   `json:"updated,omitzero"`
}

func (s *Server) network(ctx context.Context) (networkView, error) {
	status, err := s.cfg.Client.Status(ctx)
	if err != nil {
		return networkView{}, err
	}
	members, err := s.cfg.Client.Members(ctx)
	v := networkView{Now: time.Now(), Version: overlay.Version(), Role: status.Role, Load: status.NetworkLoad}
	names := namesOf(members)
	percent := func(figure float64) int { return int(math.Round(100 * figure)) }
	for _, m := range members {
		v.Members = append(v.Members, member{
			ID: m.ID, Name: cmp.Or(names[m.ID], m.Name), State: m.State, Local: m.Local, Labels: clipPairs(m.Labels),
			ARP:  [4]int{percent(m.ARP.Availability), percent(m.ARP.Reliability), percent(m.ARP.Performance), percent(m.ARP.Score)},
			Path: m.Path, RelayID: m.Relay.ID, RTT: float64(m.RTT.Microseconds()) / 1000,
			Since: m.Since.Truncate(time.Millisecond), Updated: m.Updated.Truncate(time.Millisecond),
		})
	}
	return v, err
}

// names has a name for each member's ID, by which it can be told from the others.
func (s *Server) names(ctx context.Context) map[string]string {
	members, _ := s.cfg.Client.Members(ctx) // without them the plain names will do
	return namesOf(members)
}

func namesOf(members []client.Member) map[string]string {
	names := map[string]string{}
	for _, m := range members {
		if m.State != client.Left {
			names[m.ID] = m.Name
		}
	}
	return display.Distinct(names)
}

type findingsView struct {
	At       time.Time        `json:"at"`
	Findings []client.Finding `json:"findings"`
}

func (s *Server) findings(ctx context.Context) (findingsView, error) {
	found, err := s.cfg.Client.Findings(ctx)
	return findingsView{time.Now(), found}, err
}

// clipPairs shows a map as KEY=VALUE, in order, and ends with … if that is long.
func clipPairs(m map[string]string) []string {
	pairs, room := []string{}, maxPairBytes
	for _, key := range slices.Sorted(maps.Keys(m)) {
		pair := key + "=" + m[key]
		if len(pair) > room {
			return append(pairs, strings.ToValidUTF8(pair[:room], "")+"…")
		}
		pairs, room = append(pairs, pair), room-len(pair)
	}
	return pairs
}

// linksView has the links of each peer that answered, by its ID.
type linksView map[string][]Link

func (s *Server) links(ctx context.Context) (linksView, error) {
	members, err := s.cfg.Client.Members(ctx)
	if err != nil || len(members) > maxSurveyed {
		return linksView{}, err
	}
	return s.askLinks(ctx, "")
}

func (s *Server) peerLinks(ctx context.Context, query url.Values) (any, error) {
	if query.Get("peer") == "" {
		return nil, api.Errorf(api.ErrInvalid, "name a peer by its ID")
	}
	return s.askLinks(ctx, "peer_id == "+strconv.Quote(query.Get("peer")))
}

func (s *Server) askLinks(ctx context.Context, where string) (linksView, error) {
	ctx, cancel := context.WithTimeout(ctx, linksTimeout)
	defer cancel()
	v := linksView{}
	_, err := s.cfg.Client.Query(ctx, LinksQuery, nil, client.Audience{Where: where, OnlyAlive: true}, func(r client.Reply) {
		var links []Link
		if json.Unmarshal(r.Data, &links) == nil && links != nil {
			v[r.PeerID] = links
		}
	})
	return v, err
}
