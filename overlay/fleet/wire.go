package fleet

import (
	"math"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	"example.com/kith/consensus/election"
	"example.com/kith/consensus/wave"
	"example.com/kith/internal/wire"
	pb "example.com/kith/overlay/fleet/fleetpb"
)

// maxWeightBytes is room for a weight that was halved at each of 32,000 peers.
const maxWeightBytes = 4 << 10

func encodeExplorer(e wave.Explorer) *pb.Explorer {
	return &pb.Explorer{
		Fanout: uint32(e.Fanout), Weight: e.Weight.Bytes(),
		Visited: wire.Bytes(e.Visited), Pending: wire.Bytes(e.Pending), Assigned: wire.Bytes(e.Assigned),
	}
}

func encodeWave(m wave.Message) *pb.Frame {
	if e := m.Explore; e != nil {
		return &pb.Frame{Body: &pb.Frame_Explore{Explore: &pb.Explore{
			Initiator: []byte(e.Name.Initiator), Number: e.Name.Number, Kind: uint32(e.Kind), Explorer: encodeExplorer(e.Explorer),
			Known: wire.Bytes(e.Known), Payload: e.Payload, LeftNs: int64(e.Left), Ticket: e.Ticket,
		}}}
	}
	if e := m.Echo; e != nil {
		return &pb.Frame{Body: &pb.Frame_Echo{Echo: &pb.Echo{
			Number: e.Number, Visited: wire.Bytes(e.Visited), Known: wire.Bytes(e.Known), Unreachable: wire.Bytes(e.Unreachable), Weight: e.Weight.Bytes(),
		}}}
	}
	return &pb.Frame{Body: &pb.Frame_Ack{Ack: m.Ack}}
}

func encodeBallot(name string, m election.Message) *pb.Ballot {
	return &pb.Ballot{
		Name: name, Kind: uint32(m.Kind), Election: m.Election, Round: uint32(m.Round), Candidate: []byte(m.Candidate),
		Explorer: encodeExplorer(m.Explorer), Owners: wire.Bytes(m.Owners), Ticket: m.Ticket,
		ClaimElection: m.Claim.Election, ClaimLeader: []byte(m.Claim.Leader),
	}
}

// decoder notes whether any part of a message was malformed.
type decoder struct{ broken bool }

func (d *decoder) require(holds bool) { d.broken = d.broken || !holds }

func (d *decoder) id(encoded []byte) wave.ID {
	id, err := peer.IDFromBytes(encoded)
	d.require(err == nil)
	return wave.ID(id)
}

func (d *decoder) optionalID(encoded []byte) wave.ID {
	if len(encoded) == 0 {
		return ""
	}
	return d.id(encoded)
}

func (d *decoder) set(encoded [][]byte) wave.Set {
	ids := make([]wave.ID, len(encoded))
	for i := range encoded {
		ids[i] = d.id(encoded[i])
	}
	return wave.NewSet(ids...)
}

func (d *decoder) weight(encoded []byte) wave.Weight {
	d.require(len(encoded) <= maxWeightBytes)
	return wave.ParseWeight(encoded)
}

func (d *decoder) explorer(e *pb.Explorer) wave.Explorer {
	return wave.Explorer{
		Fanout: wave.Fanout(min(e.GetFanout(), math.MaxInt32)), Weight: d.weight(e.GetWeight()),
		Visited: d.set(e.GetVisited()), Pending: d.set(e.GetPending()), Assigned: d.set(e.GetAssigned()),
	}
}

func decodeWave(frame *pb.Frame) (m wave.Message, ok bool) {
	var d decoder
	if e := frame.GetExplore(); e != nil {
		d.require(e.Kind <= uint32(wave.PIF2) && e.LeftNs > 0)
		m.Explore = &wave.Explore{
			Name: wave.Name{Initiator: d.id(e.Initiator), Number: e.Number}, Kind: wave.Kind(e.Kind), Explorer: d.explorer(e.Explorer),
			Known: d.set(e.Known), Payload: e.Payload, Left: min(time.Duration(e.LeftNs), maxWaveTime), Ticket: e.Ticket,
		}
	} else if e := frame.GetEcho(); e != nil {
		m.Echo = &wave.Echo{Number: e.Number, Visited: d.set(e.Visited), Known: d.set(e.Known), Unreachable: d.set(e.Unreachable), Weight: d.weight(e.Weight)}
	}
	m.Ack = frame.GetAck()
	return m, !d.broken
}

func decodeBallot(b *pb.Ballot) (m election.Message, ok bool) {
	var d decoder
	m = election.Message{
		Kind: election.Kind(b.GetKind()), Election: b.GetElection(), Round: int(min(b.GetRound(), math.MaxInt32)),
		Candidate: d.optionalID(b.GetCandidate()), Explorer: d.explorer(b.GetExplorer()), Owners: d.set(b.GetOwners()), Ticket: b.GetTicket(),
		Claim: election.Claim{Election: b.GetClaimElection(), Leader: d.optionalID(b.GetClaimLeader())},
	}
	d.require(api.CheckName("election", b.GetName()) == nil && (m.Kind != election.Explore || m.Candidate != ""))
	return m, !d.broken
}
