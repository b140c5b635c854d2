package commit

import (
	"slices"

	pb "example.com/kith/consensus/commit/commitpb"
)

// pruneCursors say where deleting goes on, so that it does not rescan.
type pruneCursors struct{ records, tombstones, ephemerals, heardIntents, heardAccepts string }

// talliedEpochs is how many epochs below the floor keep their digests, for the
// members that raise theirs a moment later.
const talliedEpochs = 4

// keepLists notes the size of the lists of commits that the floor is about to pass.
// They are kept below it, so that a returning replica can fetch only what it missed.
func (n *Node) keepLists(through uint32) {
	kept := &pb.KeptList{Through: through}
	for epoch, t := range n.tallies {
		if n.state.Floor < epoch && epoch <= through {
			kept.Entries += t.entries
		}
	}
	// Small lists are counted together, so that the state stays small.
	if last := len(n.state.Kept) - 1; last >= 0 && n.state.Kept[last].Entries < n.keptLimit()/64 {
		kept.Entries += n.state.Kept[last].Entries
		n.state.Kept = n.state.Kept[:last]
	}
	n.state.Kept = append(n.state.Kept, kept)
}

// keptLimit is where listing what was missed costs as much as scanning it all.
func (n *Node) keptLimit() int64 { return max(n.opts.Tuning.KeptEntries, n.state.Objects) }

func (n *Node) trimLists() {
	var total int64
	for _, kept := range n.state.Kept {
		total += kept.Entries
	}
	for total > n.keptLimit() {
		total -= n.state.Kept[0].Entries
		n.state.Listed = n.state.Kept[0].Through
		n.state.Kept = slices.Delete(n.state.Kept, 0, 1)
		n.saveState()
	}
	n.talliedAbove = max(n.talliedAbove, n.state.Listed, max(n.state.Floor, talliedEpochs)-talliedEpochs)
	for epoch := range n.tallies {
		if epoch <= n.talliedAbove {
			delete(n.tallies, epoch)
		}
	}
}

// prune deletes garbage, a page for each sync, so that it delays no vote for long.
func (n *Node) prune() {
	if n.pruning {
		return
	}
	floor := epochKey(n.state.Floor + 1)
	more := n.prunePage(recordPrefix, &n.pruned.records, epochKey(n.state.Listed+1), nil) ||
		n.prunePage(heardIntentPrefix, &n.pruned.heardIntents, floor, nil) ||
		n.prunePage(heardAcceptPrefix, &n.pruned.heardAccepts, floor, nil) ||
		n.prunePage(tombstonePrefix, &n.pruned.tombstones, floor, n.purgeTombstone) ||
		n.prunePage(objectPrefix+ephemeralPrefix, &n.pruned.ephemerals, floor, func(string) { n.state.Objects-- })
	if more {
		n.pruning = true
		n.journal.afterSync(func() {
			n.pruning = false
			n.prune()
		})
	}
}

// prunePage deletes keys under prefix from the cursor up to end, and reports
// whether there were any. each is called first, with the key less its prefix.
func (n *Node) prunePage(prefix string, cursor *string, end string, each func(string)) bool {
	var keys []string
	n.journal.scan(prefix+*cursor, prefix+end, func(key string, _ []byte) bool {
		keys = append(keys, key)
		return len(keys) < n.opts.Tuning.PageEntries
	})
	for _, key := range keys {
		*cursor = key[len(prefix):]
		if each != nil {
			each(*cursor)
		}
		n.journal.delete(key)
	}
	return len(keys) > 0
}

func (n *Node) purgeTombstone(entry string) {
	key := entry[len(epochKey(0)):]
	if h := n.head(key); h.stored && h.deleted && h.version == absentVersion(n.state.Floor) {
		n.journal.delete(objectPrefix + key)
		n.state.Objects--
	}
}
