package commit

import (
	"slices"

	pb "example.com/kith/consensus/commit/commitpb"
)

// wellFormed checks all that the handlers assume of an envelope, so that a
// peer's bug can neither panic this one nor make it store what it cannot.
func wellFormed(env *pb.Envelope) bool {
	return env != nil && env.Epoch < lastEpoch && every(env.Messages, func(m *pb.Message) bool {
		return wellFormedMessage(m, env.Epoch)
	})
}

func wellFormedMessage(m *pb.Message, epoch uint32) bool {
	txn := func(id []byte) bool { return len(id) == txnIDBytes && txnID(id).epoch() <= epoch }
	objects := func(list []*pb.Object) bool {
		return every(list, func(o *pb.Object) bool { return validKey(o.GetKey()) && versionEpoch(o.GetVersion()) <= epoch })
	}
	writes := func(list []*pb.Object) bool { return objects(list) && weigh(list) <= maxWeight }
	switch body := m.GetBody().(type) {
	case *pb.Message_Prepare:
		return txn(body.Prepare.GetTxn()) && validStamps(body.Prepare.GetReads()) && writes(body.Prepare.GetWrites())
	case *pb.Message_Vote:
		return txn(body.Vote.GetTxn()) && objects(body.Vote.GetNewer())
	case *pb.Message_Recover:
		return txn(body.Recover.GetTxn()) && len(body.Recover.GetBallot()) == ballotBytes
	case *pb.Message_Promise:
		return txn(body.Promise.GetTxn()) && validBallot(body.Promise.GetRegister().GetPromised())
	case *pb.Message_Accept:
		value := body.Accept.GetValue()
		return txn(body.Accept.GetTxn()) && validBallot(body.Accept.GetBallot()) &&
			(value == pb.Decision_DECISION_COMMIT || value == pb.Decision_DECISION_ABORT)
	case *pb.Message_Accepted:
		return txn(body.Accepted.GetTxn()) && validBallot(body.Accepted.GetPromised())
	case *pb.Message_Outcome:
		return txn(body.Outcome.GetTxn()) && writes(body.Outcome.GetWrites())
	case *pb.Message_Forgotten:
		return txn(body.Forgotten.GetTxn())
	case *pb.Message_Check:
		return validStamps(body.Check.GetReads())
	case *pb.Message_Checked:
		return body.Checked.GetFloor() < epoch && objects(body.Checked.GetNewer()) &&
			every(body.Checked.GetPending(), func(p *pb.Pending) bool { return txn(p.GetTxn()) && validKey(p.GetKey()) })
	case *pb.Message_Close:
		return body.Close.GetEpoch() < epoch
	case *pb.Message_Report:
		return body.Report.GetFloor() < epoch
	case *pb.Message_Fetch:
		return every(body.Fetch.GetKeys(), validKey)
	case *pb.Message_Inquire:
		return every(body.Inquire.GetTxns(), txn)
	case *pb.Message_Testimony:
		intent := body.Testimony.GetIntent()
		return (intent == nil || txn(intent.Txn) && validStamps(intent.Reads) && writes(intent.Writes)) && every(body.Testimony.GetAborted(), txn) &&
			every(body.Testimony.GetAccepted(), func(a *pb.Accept) bool { return txn(a.GetTxn()) && validBallot(a.GetBallot()) })
	case *pb.Message_Page:
		return body.Page.GetFloor() < epoch && objects(body.Page.GetObjects()) && validStamps(body.Page.GetStamps()) &&
			every(body.Page.GetCommits(), func(r *pb.Record) bool { return txn(r.GetTxn()) && validStamps(r.GetWrites()) })
	}
	return true
}

func validKey(key []byte) bool {
	return 0 < len(key) && len(key) <= MaxKeyBytes && key[0] != endOfKeys[0]
}

func validBallot(ballot []byte) bool { return len(ballot) == 0 || len(ballot) == ballotBytes }

func validStamps(stamps []*pb.Stamp) bool {
	return every(stamps, func(s *pb.Stamp) bool { return validKey(s.GetKey()) })
}

func every[T any](list []T, ok func(T) bool) bool {
	return !slices.ContainsFunc(list, func(item T) bool { return !ok(item) })
}

// weight bounds what a write adds to an atomic batch: long values are stored
// by reference, and a tombstone has an index entry.
func weight(w *pb.Object) int {
	const overhead, longValue = 100, 1 << 10
	if w.GetDeleted() {
		return 2 * (len(w.GetKey()) + overhead)
	}
	return len(w.GetKey()) + min(len(w.GetValue()), longValue) + overhead
}

func weigh(writes []*pb.Object) int {
	total := 0
	for _, w := range writes {
		total += weight(w)
	}
	return total
}
