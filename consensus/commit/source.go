package commit

import (
	"slices"
	"time"

	pb "example.com/kith/consensus/commit/commitpb"
)

// source is a member's side of other members' catching up.
type source struct {
	// quietWaiters get a Report once no intent up to their epoch is left.
	quietWaiters []quietWaiter
	pausedBy     map[Addr]*timer
}

type quietWaiter struct {
	to    Addr
	token uint64
	epoch uint32
	pause bool
}

const maxQuietWaiters = 256

func (n *Node) onClose(req request, m *pb.Close) {
	switch {
	case n.space == Full:
	case n.state.Floor > m.GetFloor():
		n.sendReport(req.from, m.GetToken())
	// Below base-1 it lacks what earlier members committed, and must not vouch.
	case m.GetEpoch() > 0 && n.state.Floor+1 >= m.Base && n.decides(m.Epoch):
		if n.state.Closed < m.Epoch {
			n.state.Closed = m.Epoch
			n.saveState()
		}
		n.reportWhenQuiet(quietWaiter{to: req.from, token: m.Token, epoch: m.Epoch})
	}
}

func (n *Node) reportWhenQuiet(w quietWaiter) {
	n.quietWaiters = slices.DeleteFunc(n.quietWaiters, func(other quietWaiter) bool { return other.to == w.to && other.pause == w.pause })
	if len(n.quietWaiters) < maxQuietWaiters {
		n.quietWaiters = append(n.quietWaiters, w)
	}
}

func (n *Node) answerQuietWaiters() {
	if len(n.quietWaiters) == 0 {
		return
	}
	oldest := n.oldestIntent()
	n.quietWaiters = slices.DeleteFunc(n.quietWaiters, func(w quietWaiter) bool {
		if w.pause && !n.serving() {
			return true
		}
		if oldest > w.epoch {
			n.sendReport(w.to, w.token)
		}
		return oldest > w.epoch
	})
}

// sendReport describes this replica as it is now, once that is durable.
func (n *Node) sendReport(to Addr, token uint64) {
	r := &pb.Report{
		Token: token, Floor: n.state.Floor, Listed: n.state.Listed, DigestsAbove: n.talliedAbove,
		IntentsTaken: n.intentsTaken, Boot: n.opts.Boot, Testifies: true,
	}
	for _, epoch := range sortedKeys(n.tallies) {
		if t := n.tallies[epoch]; t.commits > 0 {
			r.Digests = append(r.Digests, &pb.Digest{Epoch: epoch, Commits: t.commits, Sum: t.sum})
		}
	}
	n.replyWhenSynced(request{from: to}, &pb.Message{Body: &pb.Message_Report{Report: r}})
}

func (n *Node) paused() bool { return len(n.pausedBy) > 0 }

func (n *Node) onPause(req request, m *pb.Pause) {
	if !n.serves(m.GetEpoch(), m.GetBase()) || n.doubt != nil || n.links[req.from] == nil && req.from != n.opts.Self {
		return
	}
	if n.pausedBy == nil {
		n.pausedBy = map[Addr]*timer{}
	}
	n.pausedBy[req.from].stop()
	n.pausedBy[req.from] = n.after(min(time.Duration(m.Millis)*time.Millisecond, time.Minute), func() { delete(n.pausedBy, req.from) })
	n.reportWhenQuiet(quietWaiter{to: req.from, token: m.Token, epoch: lastEpoch, pause: true})
}

func (n *Node) onResume(req request, m *pb.Resume) {
	n.pausedBy[req.from].stop()
	delete(n.pausedBy, req.from)
	if n.serving() {
		n.sendReport(req.from, m.GetToken())
	}
}

func (n *Node) sendPage(req request, token uint64, page *pb.Page) {
	page.Token, page.Floor, page.Listed, page.Boot = token, n.state.Floor, n.state.Listed, n.opts.Boot
	n.reply(req, &pb.Message{Body: &pb.Message_Page{Page: page}})
}

func (n *Node) onList(req request, m *pb.List) {
	page, entries, bytes := &pb.Page{}, 0, 0
	end := recordPrefix + epochKey(min(m.GetThrough(), lastEpoch)+1)
	n.journal.scan(recordPrefix+string(m.GetFrom()), end, func(key string, raw []byte) bool {
		record := &pb.Record{}
		n.journal.decode(raw, record)
		record.Txn = []byte(key[len(recordPrefix):])
		if n.pageFull(entries, bytes) {
			page.Next = record.Txn
			return false
		}
		entries, bytes = entries+1+len(record.Writes), bytes+len(raw)
		if record.Committed {
			page.Commits = append(page.Commits, record)
		}
		return true
	})
	n.sendPage(req, m.GetToken(), page)
}

func (n *Node) onScan(req request, m *pb.Scan) {
	page, bytes := &pb.Page{}, 0
	n.scanObjects(string(m.GetFrom()), endOfKeys, func(o *pb.Object) bool {
		if n.pageFull(len(page.Stamps), bytes) {
			page.Next = o.Key
			return false
		}
		// Values are read but not sent, so they count for less.
		page.Stamps, bytes = append(page.Stamps, stampOf(o)), bytes+len(o.Key)+len(o.Value)/8
		return true
	})
	n.sendPage(req, m.GetToken(), page)
}

func (n *Node) onFetch(req request, m *pb.Fetch) {
	page, bytes := &pb.Page{}, 0
	for _, key := range m.GetKeys() {
		if n.pageFull(len(page.Objects), bytes) {
			break
		}
		o := n.object(string(key))
		page.Objects, bytes = append(page.Objects, o), bytes+len(key)+len(o.Value)
	}
	n.sendPage(req, m.GetToken(), page)
}
