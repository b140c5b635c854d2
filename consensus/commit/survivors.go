package commit

import (
	"bytes"
	"errors"
	"slices"
	"time"

	pb "example.com/kith/consensus/commit/commitpb"
)

var errSurvivorSilent = errors.New("a surviving replica stopped answering")

// survey collects at this replica what the survivors of a lost quorum know.
// Their intents are stored apart from its own, since it has not voted for them.
type survey struct {
	token   uint64
	reports []report
	// txns are the transactions for which some survivor has an intent.
	txns map[txnID]bool
	// answer takes the Testimony that is due.
	answer func(*pb.Testimony)
	timer  *timer
	done   func(error)
}

// Gather merges what the members that answer within wait have, quorum or not,
// and calls done once that is synced. It prepares Salvage.
func (n *Node) Gather(wait time.Duration, done func(error)) {
	if n.survey != nil {
		done(errors.New("another recovery is under way"))
		return
	}
	g := &survey{token: n.nextToken(), txns: map[txnID]bool{}, done: done}
	n.survey = g
	n.askAll(n.current, n.current.all(), &pb.Message{Body: &pb.Message_Close{Close: &pb.Close{Token: g.token}}})
	n.after(wait, func() {
		g.token, n.gathered = 0, nil
		for _, r := range g.reports {
			n.gathered = append(n.gathered, r.from)
		}
		witnesses := slices.DeleteFunc(slices.Clone(g.reports), func(r report) bool { return !r.Testifies })
		// Intents come before commits, or one that turns into a commit meanwhile would be missed.
		n.gatherIntents(witnesses, nil, func() {
			n.gatherCommits(true, func() { n.gatherOutcomes(witnesses) })
		})
	})
}

// Gathered returns the members that answered the last Gather.
func (n *Node) Gathered() []Addr { return n.gathered }

func (n *Node) onSurveyReport(r report) {
	g := n.survey
	if g == nil || g.answer != nil || g.token == 0 || r.GetToken() != g.token {
		return
	}
	if !slices.ContainsFunc(g.reports, func(other report) bool { return other.from == r.from }) {
		g.reports = append(g.reports, r)
	}
}

func (n *Node) endSurvey(err error) {
	n.journal.afterSync(func() {
		done := n.survey.done
		n.survey = nil
		done(err)
	})
}

func (n *Node) gatherIntents(from []report, after []byte, then func()) {
	if len(from) == 0 {
		then()
		return
	}
	n.askSurvivor(from[0].from, &pb.Inquire{After: after}, func(t *pb.Testimony) {
		if t.Intent == nil || bytes.Compare(t.Intent.Txn, after) <= 0 {
			n.gatherIntents(from[1:], nil, then)
			return
		}
		id := txnID(t.Intent.Txn)
		if !n.survey.txns[id] && n.intents[id] == nil && !n.forgotten(id) {
			n.journal.put(heardIntentPrefix+string(id), t.Intent)
		}
		n.survey.txns[id] = true
		n.journal.afterSync(func() { n.gatherIntents(from, t.Intent.Txn, then) })
	})
}

// gatherCommits takes on the highest floor. A scan brings no records, so the
// commits above that floor are then listed too.
func (n *Node) gatherCommits(first bool, then func()) {
	reports := n.survey.reports
	n.pullAll(reports, n.epoch(), func(result pullResult) {
		if result == pullFailed {
			n.endSurvey(errSurvivorSilent)
			return
		}
		for _, r := range reports {
			n.raiseFloor(r.Floor, result == pulledByList)
		}
		if result == pulledByScan && first {
			n.gatherCommits(false, then)
			return
		}
		then()
	})
}

func (n *Node) gatherOutcomes(from []report) {
	var txns [][]byte
	for _, id := range sortedKeys(n.survey.txns) {
		txns = append(txns, []byte(id))
	}
	if len(from) == 0 || len(txns) == 0 {
		n.endSurvey(nil)
		return
	}
	n.askSurvivor(from[0].from, &pb.Inquire{Txns: txns}, func(t *pb.Testimony) {
		for _, txn := range t.Aborted {
			n.onOutcome(&pb.Outcome{Txn: txn})
		}
		for _, accept := range t.Accepted {
			key, known := heardAcceptPrefix+string(accept.Txn), &pb.Accept{}
			raw, _ := n.journal.get(key)
			n.journal.decode(raw, known)
			if !n.forgotten(txnID(accept.Txn)) && bytes.Compare(accept.Ballot, known.Ballot) >= 0 {
				n.journal.put(key, accept)
			}
		}
		n.gatherOutcomes(from[1:])
	})
}

func (n *Node) askSurvivor(to Addr, m *pb.Inquire, answer func(*pb.Testimony)) {
	g := n.survey
	m.Token = n.nextToken()
	g.token, g.answer = m.Token, answer
	g.timer = n.after(pullTimeout, func() {
		g.token = 0
		n.endSurvey(errSurvivorSilent)
	})
	n.send(to, &pb.Message{Body: &pb.Message_Inquire{Inquire: m}})
}

func (n *Node) onTestimony(t *pb.Testimony) {
	if g := n.survey; g != nil && g.answer != nil && g.token != 0 && t.GetToken() == g.token {
		g.timer.stop()
		g.token = 0
		g.answer(t)
	}
}

func (n *Node) onInquire(req request, m *pb.Inquire) {
	t := &pb.Testimony{Token: m.GetToken()}
	for _, txn := range m.GetTxns() {
		if record := n.outcome(txnID(txn)); record != nil && !record.Committed {
			t.Aborted = append(t.Aborted, txn)
		} else if register := n.registers[txnID(txn)]; register.GetValue() != pb.Decision_DECISION_UNSPECIFIED {
			t.Accepted = append(t.Accepted, &pb.Accept{Txn: txn, Ballot: register.Accepted, Value: register.Value})
		}
	}
	ids := sortedKeys(n.intents)
	if i := slices.IndexFunc(ids, func(id txnID) bool { return id > txnID(m.GetAfter()) }); i >= 0 && len(m.GetTxns()) == 0 {
		t.Intent = n.intents[ids[i]].Prepare
	}
	n.reply(req, &pb.Message{Body: &pb.Message_Testimony{Testimony: t}})
}
