package discovery

import (
	"context"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/discovery/locate"
	"example.com/kith/internal/access"
	"example.com/kith/monitor"
)

const (
	memberRole = "member"
	// tokenPrefix marks the name of an API token in a service's Allow.
	tokenPrefix = "token:"
	maxAllowed  = 1000
)

// Caller is who has connected to a service.
type Caller struct {
	// Role is member, guest or token.
	Role string
	// ID is a peer's or a token's, and is never given to another.
	ID string
	// Name is not proof: a peer chooses its own.
	Name string
}

func checkAllow(allow []string) error {
	if len(allow) > maxAllowed {
		return api.Errorf(api.ErrInvalid, "%d peers are allowed; the limit is %d", len(allow), maxAllowed)
	}
	for _, entry := range allow {
		if err := api.CheckName("allowed peer's", strings.TrimPrefix(entry, tokenPrefix)); err != nil {
			return err
		}
	}
	return nil
}

// admits reports whether a list names a caller. A member's name counts only while
// no other member has it, and a guest's never does.
func (p *peers) admits(allow []string, c Caller) bool {
	switch {
	case c.Role == string(access.Token):
		return slices.Contains(allow, tokenPrefix+c.Name)
	case slices.Contains(allow, c.ID):
		return true
	case c.Role != memberRole || !slices.Contains(allow, c.Name) || !isPeerName(c.Name):
		return false
	}
	return !slices.ContainsFunc(p.monitor.Members(), func(m monitor.Member) bool {
		return m.Name == c.Name && m.ID.String() != c.ID && m.State != monitor.Left
	})
}

// isPeerName reports whether an entry of Allow is neither an ID nor a token.
func isPeerName(entry string) bool {
	_, err := peer.Decode(entry)
	return err != nil && !strings.HasPrefix(entry, tokenPrefix)
}

// pin replaces the names of members by their IDs, so that nobody is let in by taking a name.
func (p *peers) pin(ctx context.Context, allow []string) ([]string, error) {
	pinned := slices.Clone(allow)
	for i, entry := range allow {
		if isPeerName(entry) {
			m, err := p.named(ctx, entry)
			if err != nil {
				return nil, err
			}
			pinned[i] = m.ID.String()
		}
	}
	return pinned, nil
}

// Admits reports whether a list as in Spec.Allow lets a caller in. An empty one lets all in.
func (d *Directory) Admits(allow []string, c Caller) bool {
	return len(allow) == 0 || d.peers.admits(allow, c)
}

// HoldersFor is Holders, but for those that have announced the name to others than the caller.
// Each comes with the attributes that it has announced.
func (d *Directory) HoldersFor(ctx context.Context, name string, c Caller) (map[peer.ID]map[string]string, error) {
	holders := map[peer.ID]map[string]string{}
	found, _, err := d.locator.lookUp(ctx, locate.Query{Key: systemKey(name), Strategy: locate.Auto})
	for _, at := range found {
		if d.Admits(at.GetHolding().GetAllow(), c) {
			holders[peer.ID(at.GetHolder())] = at.GetAttrs()
		}
	}
	return holders, err
}
