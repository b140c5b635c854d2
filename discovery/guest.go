package discovery

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/discovery/locate/locatepb"
	"example.com/kith/internal/access"
	"example.com/kith/internal/duplex"
	"example.com/kith/overlay/rpc"
)

// What one guest may publish.
const (
	maxGuestResources = 32
	maxGuestBytes     = 128 << 10
)

// Members is a guest's way to the member that holds its resources, in its GuestResources.
type Members interface {
	Grants(context.Context) (access.Grants, error)
	Publish(resources [][]byte)
	AwaitPublished(context.Context) error
}

// GuestConfig holds what StartGuest needs.
type GuestConfig struct {
	ID        peer.ID
	Name, Dir string
	Members   Members
	Logger    *slog.Logger
}

// Guest is a Directory for a guest. It keeps and checks the guest's own resources, and looks up none.
type Guest struct {
	// registry provides Remove, Publish and Local.
	*registry
	members  Members
	backends *backends
}

// StartGuest loads the stored resources.
func StartGuest(cfg GuestConfig) (*Guest, error) {
	reg := newRegistry(cfg.ID, cfg.Name, savedResources(filepath.Join(cfg.Dir, "resources")), cfg.Logger)
	reg.listing = &guestListing{reg: reg, members: cfg.Members}
	// The member has judged the caller already, and only it can tell one member from another.
	admits := func([]string, Caller) bool { return true }
	g := &Guest{reg, cfg.Members, &backends{admits: admits, forwards: map[*listening]bool{}}}
	if err := reg.edit(reg.load); err != nil {
		return nil, errors.Join(fmt.Errorf("load the stored resources: %w", err), g.Close())
	}
	return g, nil
}

// Close ends the checks and connections under way.
func (g *Guest) Close() error {
	g.stop()
	g.workers.Wait()
	return nil
}

// Add is Directory.Add, for a name that the guest may offer.
func (g *Guest) Add(ctx context.Context, spec Spec) (Held, error) {
	if err := g.checkOffer(ctx, spec); err != nil {
		return Held{}, err
	}
	held, err := g.registry.Add(ctx, spec)
	if err != nil {
		return Held{}, err
	}
	if err := g.awaitHeld(ctx); err != nil {
		return held, api.Errorf(api.ErrUnknown, "the resource is stored, but no member holds it yet: %v", err)
	}
	return held, nil
}

// Listen is Directory.Listen, for a name that the guest may offer.
func (g *Guest) Listen(ctx context.Context, spec Spec) (*Listener, error) {
	if err := g.checkOffer(ctx, Spec{Name: spec.Name}); err != nil {
		return nil, err
	}
	l, err := g.listen(ctx, Caller{Role: string(access.Guest), ID: g.self.String(), Name: g.name}, spec)
	if err != nil {
		return nil, err
	}
	if err := g.awaitHeld(ctx); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (g *Guest) checkOffer(ctx context.Context, spec Spec) error {
	if err := spec.Validate(); err != nil {
		return err
	}
	grants, err := g.members.Grants(ctx)
	if err != nil {
		return err
	}
	if err := grants.Check(access.Offer, "", spec.Name); err != nil {
		return err
	}
	if !g.holds(spec.Name) && len(g.Local()) >= maxGuestResources {
		return api.Errorf(api.ErrInvalid, "a guest may publish at most %d resources", maxGuestResources)
	}
	return nil
}

// awaitHeld ignores a refusal, which is about another resource, whose grant has gone.
func (g *Guest) awaitHeld(ctx context.Context) error {
	if err := g.members.AwaitPublished(ctx); !errors.Is(err, api.ErrDenied) {
		return err
	}
	return nil
}

// Avoid is that of a Dialer.
func (g *Guest) Avoid(t Target, listen netip.AddrPort) (undo func()) {
	return g.backends.avoid(t, listen)
}

// Serve connects a stream that a member has opened to one of the guest's services.
func (g *Guest) Serve(s rpc.Stream) error {
	return answerDial(g.ctx, s, func(request *locatepb.Dial) (duplex.Stream, int, error) {
		c := request.GetCaller()
		return g.backends.open(g.ctx, g.service, Target{Name: request.GetName(), UDP: request.GetUdp()}, Caller{c.GetRole(), c.GetId(), c.GetName()})
	})
}

// guestListing gives a member all healthy resources whenever they change. It keeps their addresses and checks to itself.
type guestListing struct {
	reg     *registry
	members Members
	last    [][]byte
}

func (*guestListing) list(Spec)              {}
func (*guestListing) unlist(string, peer.ID) {}

func (l *guestListing) flush() {
	var all [][]byte
	size := 0
	for _, name := range slices.Sorted(maps.Keys(l.reg.held)) {
		h := l.reg.held[name]
		// A Spec that is valid holds only UTF-8.
		encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(&locatepb.Location{
			Name: name, Attrs: h.Attrs, Protocol: string(h.protocol()), Holding: &locatepb.Holding{Allow: h.Allow},
		})
		if h.problem() != nil {
			continue
		}
		if len(all) == maxGuestResources || size+len(encoded) > maxGuestBytes {
			l.reg.log.Warn("a resource is past a guest's limit of 32 resources with 128 KiB in all, and is not published", "name", name)
			continue
		}
		all, size = append(all, encoded), size+len(encoded)
	}
	if !slices.EqualFunc(all, l.last, bytes.Equal) {
		l.last = all
		l.members.Publish(all)
	}
}

func (l *guestListing) awaitKnown(ctx context.Context, _ string) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = l.members.AwaitPublished(ctx) // Guest.Add reports a failure
}

// pin leaves members' names to the member, as a guest knows none.
func (*guestListing) pin(_ context.Context, allow []string) ([]string, error) { return allow, nil }
