package commit

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	pb "example.com/kith/consensus/commit/commitpb"
)

// pull merges one member's objects into the local copy. It goes by the lists of
// commits where the source still has them, and otherwise compares every key.
type pull struct {
	source Addr
	boot   uint64 // the source's, when it reported
	// The commits of the epochs in (above, through] are wanted.
	above, through uint32
	scanning       bool
	cursor         []byte
	last           bool // the page in hand is the last
	// What the page in hand still needs: these keys fetched, then these recorded.
	wanted  [][]byte
	commits []*pb.Record
	// sourceFloor is the highest floor of a scanned page; see noteNewKey.
	sourceFloor uint32
	overtaken   bool

	token uint64
	timer *timer
	done  func(pullResult)
}

// pullResult runs from best to worst.
type pullResult int

const (
	pulledByList pullResult = iota
	pulledByScan
	pullFailed
)

// pullTimeout is how long a page may take that is not seen to move.
const pullTimeout = 30 * time.Second

// pullAll pulls from the sources in turn, and gives done the worst result.
func (n *Node) pullAll(sources []report, through uint32, done func(pullResult)) {
	var begun []*pull
	var next func(worst pullResult)
	next = func(worst pullResult) {
		if slices.ContainsFunc(begun, func(p *pull) bool { return p.overtaken }) {
			worst = pullFailed
		}
		if worst == pullFailed || len(begun) == len(sources) {
			n.unfinished = slices.DeleteFunc(n.unfinished, func(p *pull) bool { return slices.Contains(begun, p) })
			done(worst)
			return
		}
		r := sources[len(begun)]
		p := &pull{source: r.from, boot: r.Boot, above: n.state.Floor, through: through, scanning: r.Listed > n.state.Floor}
		p.done = func(result pullResult) { next(max(worst, result)) }
		begun, n.unfinished = append(begun, p), append(n.unfinished, p)
		n.startPull(p, r)
	}
	next(pulledByList)
}

// noteNewKey is told of a committed value for a key that this replica lacked. A
// scan that has passed the key found it in neither copy, and left no tombstone.
// If its source has forgotten the value's deletion, raising the floor would bring
// the value back to life, so the scan has to be made again.
func (n *Node) noteNewKey(o *pb.Object) {
	for _, p := range n.unfinished {
		if p.scanning && versionEpoch(o.Version) <= p.sourceFloor && bytes.Compare(o.Key, p.cursor) < 0 {
			_, wanted := slices.BinarySearchFunc(p.wanted, o.Key, bytes.Compare)
			p.overtaken = p.overtaken || !wanted
		}
	}
}

func (n *Node) startPull(p *pull, r report) {
	if !p.scanning {
		p.cursor = []byte(epochKey(n.firstDifference(r.Report, p.through)))
		p.last = string(p.cursor) > epochKey(p.through)
	}
	if r.from == n.opts.Self {
		p.scanning, p.last = false, true
	}
	n.continuePull(p)
}

// firstDifference returns the first epoch above the floor in which the source
// may have commits that are not recorded here, or through+1.
func (n *Node) firstDifference(r *pb.Report, through uint32) uint32 {
	if r.DigestsAbove > n.state.Floor {
		return n.state.Floor + 1
	}
	first := through + 1
	for _, d := range r.Digests {
		if t := n.tallies[d.GetEpoch()]; d.GetEpoch() > n.state.Floor && (t == nil || t.commits != d.Commits || t.sum != d.Sum) {
			first = min(first, d.Epoch)
		}
	}
	return first
}

func (n *Node) continuePull(p *pull) {
	if len(p.wanted) == 0 {
		// The source may have listed a commit that was not synced, and then crashed.
		if !every(p.commits, n.hasWritesOf) {
			p.done(pullFailed)
			return
		}
		n.recordPulled(p.commits)
		p.commits = nil
	}
	p.token = n.nextToken()
	var m pb.Message
	switch {
	case n.space == Full || p.overtaken:
		p.done(pullFailed)
		return
	case len(p.wanted) > 0:
		keys := p.wanted[:min(len(p.wanted), n.opts.Tuning.PageEntries)]
		m.Body = &pb.Message_Fetch{Fetch: &pb.Fetch{Token: p.token, Keys: keys}}
	case p.last && p.scanning:
		p.done(pulledByScan)
		return
	case p.last:
		p.done(pulledByList)
		return
	case p.scanning:
		m.Body = &pb.Message_Scan{Scan: &pb.Scan{Token: p.token, From: p.cursor}}
	default:
		m.Body = &pb.Message_List{List: &pb.List{Token: p.token, From: p.cursor, Through: p.through}}
	}
	n.pulls[p.token] = p
	n.askSource(p, &m, n.now.Add(pullTimeout))
}

// askSource repeats a request only once a later ping has been answered, and nothing large
// is moving. Until then the page may still be on its way, and a second would slow it further.
func (n *Node) askSource(p *pull, m *pb.Message, deadline time.Time) {
	n.send(p.source, m)
	asked, large := n.clock(), isLarge(m)
	moved := func() time.Time { return n.lastMoved(p.source, large) }
	var look func()
	look = func() {
		switch l := n.links[p.source]; {
		case l == nil || l.gone || n.now.After(deadline):
			n.failPull(p)
		case l.echoed > asked:
			n.askSource(p, m, deadline)
		default:
			n.ping(func(other *link) bool { return other == l })
			n.afterTransfers(&p.timer, min(n.roundTimeout(n.current), probeEvery), moved, look)
		}
	}
	n.afterTransfers(&p.timer, min(2*n.roundTimeout(n.current), probeEvery), moved, look)
}

func (n *Node) failPull(p *pull) {
	p.timer.stop()
	delete(n.pulls, p.token)
	p.done(pullFailed)
}

func (n *Node) failPullsFrom(source Addr) {
	for _, token := range sortedKeys(n.pulls) {
		if p := n.pulls[token]; p != nil && p.source == source {
			n.failPull(p)
		}
	}
}

func (n *Node) onPage(page *pb.Page) {
	p := n.pulls[page.GetToken()]
	if p == nil || len(page.Objects) > len(p.wanted) {
		return
	}
	// A source that has restarted may have gone back in time, and lack what it reported.
	if page.Boot != 0 && page.Boot != p.boot {
		n.failPull(p)
		return
	}
	p.timer.stop()
	delete(n.pulls, p.token)
	switch {
	case len(p.wanted) > 0:
		n.mergeAll(page.Objects)
		p.wanted = p.wanted[len(page.Objects):]
	case p.scanning:
		n.compareScanned(p, page)
	case page.Listed > p.above: // the lists were trimmed meanwhile
		p.scanning, p.cursor = true, nil
	default:
		n.compareListed(p, page)
	}
	// Waiting for the disk bounds the memory that a large copy takes.
	n.journal.afterSync(func() { n.continuePull(p) })
}

func (n *Node) compareListed(p *pull, page *pb.Page) {
	p.cursor, p.last = page.Next, len(page.Next) == 0
	wanted := map[string]bool{}
	for _, record := range page.Commits {
		if n.outcome(txnID(record.Txn)) != nil {
			continue
		}
		p.commits = append(p.commits, record)
		for _, w := range record.Writes {
			if key := string(w.Key); !wanted[key] && w.Version > n.version(key) {
				wanted[key], p.wanted = true, append(p.wanted, w.Key)
			}
		}
	}
}

func (n *Node) hasWritesOf(commit *pb.Record) bool {
	return every(commit.Writes, func(w *pb.Stamp) bool { return n.version(string(w.Key)) >= w.Version })
}

// recordPulled records commits whose writes, or newer versions, have been merged.
func (n *Node) recordPulled(commits []*pb.Record) {
	for _, record := range commits {
		id := txnID(record.Txn)
		n.settle(id, &pb.Record{Committed: true, Writes: record.Writes}, nil)
		if p := n.proposals[id]; p != nil {
			n.decide(p, true, Recovered, nil)
		}
		n.wakeAwaiting(id)
	}
}

// compareScanned notes which of a page's keys to fetch. A local key that the
// source lacks is absent at the floor of that page. It becomes a tombstone:
// erased, it would fall back to this replica's own, lower floor.
func (n *Node) compareScanned(p *pull, page *pb.Page) {
	end := cmp.Or(string(page.Next), endOfKeys)
	listed := stampsByKey(page.Stamps)
	versions := map[string]uint64{}
	var lacking []*pb.Object
	n.scanObjects(string(p.cursor), end, func(local *pb.Object) bool {
		key := string(local.Key)
		switch {
		case len(lacking) >= n.opts.Tuning.PageEntries:
			end = key // leave the rest to the next page
			return false
		case listed[key] != nil:
			versions[key] = local.Version
		default:
			lacking = append(lacking, absence(local.Key, page.Floor))
		}
		return true
	})
	n.mergeAll(lacking)
	for _, s := range page.Stamps {
		if key := string(s.Key); key < end && s.Version > cmp.Or(versions[key], absentVersion(n.state.Floor)) {
			p.wanted = append(p.wanted, s.Key)
		}
	}
	p.cursor, p.last, p.sourceFloor = []byte(end), end == endOfKeys, max(p.sourceFloor, page.Floor)
}
