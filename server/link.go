package server

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect/v2"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/discovery"
	"example.com/kith/internal/descriptors"
	"example.com/kith/internal/store"
	"example.com/kith/monitor"
	"example.com/kith/overlay"
	"example.com/kith/overlay/nat"
	"example.com/kith/replication/groups"
	"example.com/kith/tasks"
)

const (
	// maxExamined bounds the connections that one diagnosis makes.
	maxExamined = 32
	// listTime is how long a diagnosis waits for the list of schedules.
	listTime = 3 * time.Second
)

// Links serves kith.v1.LinkService.
func Links(network *overlay.Network, mon *monitor.Monitor, health GroupHealth, disk *store.Store, directory *discovery.Directory, standing *tasks.Standing) Service {
	return func(s *connect.Server) {
		kithv1connect.RegisterLinkServiceHandler(s, linkService{network, mon, health, disk, directory, standing})
	}
}

type linkService struct {
	network   *overlay.Network
	monitor   *monitor.Monitor
	health    GroupHealth
	disk      *store.Store
	directory *discovery.Directory
	standing  *tasks.Standing
}

func (s linkService) Dial(ctx context.Context, req *kithv1.DialRequest) (*kithv1.DialResponse, error) {
	addr, err := ma.NewMultiaddr(strings.TrimSpace(req.GetAddress()))
	if err != nil {
		return nil, api.Errorf(api.ErrInvalid, "that is not a multiaddress; write it like /ip4/192.0.2.1/tcp/4747/p2p/ID")
	}
	id, err := s.network.Dial(ctx, addr)
	return &kithv1.DialResponse{Id: id.String()}, err
}

func (s linkService) Diagnose(ctx context.Context, req *kithv1.DiagnoseRequest) (*kithv1.DiagnoseResponse, error) {
	subjects, err := s.subjects(req.GetPeer())
	if err != nil {
		return nil, err
	}
	return s.diagnose(ctx, subjects, s.network.Examine, s.examine), nil
}

func (s linkService) ListFindings(ctx context.Context, _ *kithv1.ListFindingsRequest) (*kithv1.ListFindingsResponse, error) {
	subjects, err := s.subjects("")
	subjects = slices.DeleteFunc(subjects, func(id peer.ID) bool {
		m, _ := s.monitor.Member(id)
		return m.State != monitor.Dead && (m.State != monitor.Alive || !s.network.Connected(id))
	})
	d := s.diagnose(ctx, subjects, func(context.Context) nat.SelfReport { return s.network.LastExamined() }, s.examineKnown)
	return &kithv1.ListFindingsResponse{Findings: d.Findings}, err
}

// examineKnown is examine that takes a member's death for granted.
func (s linkService) examineKnown(ctx context.Context, id peer.ID) *kithv1.Link {
	if m, _ := s.monitor.Member(id); m.State == monitor.Dead {
		return &kithv1.Link{Peer: peerRef(s.monitor, id), Error: "it has stopped answering, and counts as dead", Since: timestamppb.New(m.Since)}
	}
	const patience = 3 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return s.examine(ctx, id)
}

func (s linkService) diagnose(ctx context.Context, subjects []peer.ID, examineSelf func(context.Context) nat.SelfReport, examine func(context.Context, peer.ID) *kithv1.Link) *kithv1.DiagnoseResponse {
	links := make([]*kithv1.Link, min(len(subjects), maxExamined))
	var examining sync.WaitGroup
	for i := range links {
		examining.Go(func() { links[i] = examine(ctx, subjects[i]) })
	}
	var resources []discovery.Held
	var unheard []string
	examining.Go(func() { resources, unheard = s.directory.Inventory(ctx) })
	var survey []groups.Health
	examining.Go(func() { survey = s.health.Survey(ctx) })
	var standing *kithv1.ListStandingTasksResponse
	examining.Go(func() {
		ctx, cancel := context.WithTimeout(ctx, listTime)
		defer cancel()
		standing, _ = s.standing.List(ctx, "") // a lost quorum shows in the survey
	})
	self := examineSelf(ctx)
	examining.Wait()
	slices.SortFunc(links, func(a, b *kithv1.Link) int { return strings.Compare(a.GetPeer().GetName(), b.GetPeer().GetName()) })

	res := &kithv1.DiagnoseResponse{
		Peer: peerRef(s.monitor, s.network.ID()), Version: self.Version, Reachability: self.Reachability, Udp: self.UDP,
		Relays: peerRefs(s.monitor, self.Relays), NeededBy: neededBy(survey, s.network.ID()),
		Links: links, LinksOmitted: uint32(len(subjects) - len(links)),
	}
	for _, ip := range self.Outside {
		res.OutsideIps = append(res.OutsideIps, ip.String())
	}
	members := newRoster(s.monitor.Members())
	res.Findings = problemsFirst(slices.Concat(judgeSplits(s.health.Splits()), judgeGroups(survey, members),
		judgeDisk(s.disk.Shortage(), s.disk.SetAside()), judgeDescriptors(descriptors.Process.Status()),
		nat.Findings(members.relabel(res), self.Duplicates), judgeUnexamined(subjects[len(links):], members), judgeServices(resources, members),
		judgeUnheard(unheard, links), judgeStanding(standing, time.Now())))
	return res
}

// subjects returns whom to examine, the members in trouble first.
func (s linkService) subjects(only string) ([]peer.ID, error) {
	if only != "" {
		id, err := resolvePeer(s.monitor, only)
		if err != nil || id == s.network.ID() {
			return nil, err
		}
		return []peer.ID{id}, nil
	}
	var troubled, connected, rest []peer.ID
	for _, m := range s.monitor.Members() {
		switch {
		case m.ID == s.network.ID() || m.State == monitor.Left:
		case m.State != monitor.Alive:
			troubled = append(troubled, m.ID)
		case s.network.Connected(m.ID):
			connected = append(connected, m.ID)
		default:
			rest = append(rest, m.ID)
		}
	}
	return slices.Concat(troubled, connected, rest), nil
}

func (s linkService) examine(ctx context.Context, id peer.ID) *kithv1.Link {
	r := s.network.ExamineLink(ctx, id)
	link := &kithv1.Link{Peer: peerRef(s.monitor, id)}
	if r.Err != nil {
		link.Error, link.Refused = strings.ToValidUTF8(r.Err.Error(), "?"), r.Refused
		if m, _ := s.monitor.Member(id); m.State == monitor.Dead {
			link.Since = timestamppb.New(m.Since)
		}
		return link
	}
	link.Path, link.Transport, link.Address = r.Path.Kind, r.Path.Transport, r.Path.Addr.String()
	if r.Path.Relay != "" {
		link.Relay = peerRef(s.monitor, r.Path.Relay)
	}
	link.Rtt, link.ClockSkew = durationpb.New(r.RTT), durationpb.New(r.Skew)
	link.Version, link.Reachability, link.Udp = r.Version, r.Status.Reachability, r.Status.UDP
	link.Since = timestamppb.New(r.Since)
	return link
}
