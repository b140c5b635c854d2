package commit

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	pb "example.com/kith/consensus/commit/commitpb"
)

// Salvage is Export of all objects, for a group that can no longer decide its
// transactions. An intent, this replica's or one that Gather brought, may have
// been acknowledged. So it counts as committed unless its abort was accepted, or
// a rival has committed.
func Salvage(disk Disk, visit func(key string, o Object) error) error {
	r := readDiskState(disk)
	if r.journal.err != nil {
		return r.journal.err
	}
	return export(disk, "", endOfKeys, r.intended(), visit)
}

// Finder returns the object under a key of a replica's disk.
type Finder func(key string) (o Object, found bool, err error)

// Stored finds the objects that Export visits.
func Stored(disk Disk) Finder { return finder(disk, nil) }

// Salvaged finds the objects that Salvage visits.
func Salvaged(disk Disk) Finder {
	return finder(disk, readDiskState(disk).intended()) // Salvage reports a failure to read
}

func finder(disk Disk, intended map[string]*pb.Object) Finder {
	return func(key string) (Object, bool, error) {
		j, o := newJournal(disk), &pb.Object{}
		raw, found := j.get(objectPrefix + key)
		j.decode(raw, o)
		if intended[key].GetVersion() > o.Version {
			o, found = intended[key], true
		}
		return Object{o.Version, o.Value}, found && !o.Deleted, j.err
	}
}

// intended returns the latest write to each key among the intents that count as committed.
func (r *diskState) intended() map[string]*pb.Object {
	intended := map[string]*pb.Object{}
	for _, p := range r.kept {
		for _, w := range p.Writes {
			if key := string(w.Key); !internalKey(key) && w.Version > intended[key].GetVersion() {
				intended[key] = w
			}
		}
	}
	return intended
}

// Partial returns the keys, in order, at which Salvage may keep only a part of
// a transaction. Such a key has, or builds on, a version whose transaction is
// not known here, so that its other writes may be missing; or an intent wants
// it that is as likely to have lost to a rival as to have committed.
func Partial(disk Disk) ([]string, error) {
	r := readDiskState(disk)
	known := map[keyVersion]bool{}
	var writes []*pb.Stamp
	r.eachCommit(func(record *pb.Record) { writes = append(writes, record.Writes...) })
	for _, p := range r.kept {
		writes = append(writes, commitRecord(p.Writes).Writes...)
	}
	for _, w := range writes {
		known[keyVersion{string(w.Key), w.Version}] = true
	}
	partial := r.contested
	check := func(key string, version uint64) {
		if versionEpoch(version) > r.floor && !known[keyVersion{key, version}] {
			partial[key] = true
		}
	}
	for _, w := range writes {
		check(string(w.Key), w.Replaces)
	}
	r.journal.scan(objectPrefix, PrefixEnd(objectPrefix), func(key string, raw []byte) bool {
		head := &pb.Stamp{}
		r.journal.decode(raw, head)
		check(key[len(objectPrefix):], head.Version)
		return true
	})
	return slices.DeleteFunc(sortedKeys(partial), internalKey), r.journal.err
}

type keyVersion struct {
	key     string
	version uint64
}

// diskState is what a replica's disk says of the transactions above its floor.
type diskState struct {
	journal journal
	floor   uint32
	// kept are the intents that count as committed.
	kept []*pb.Prepare
	// contested are the keys of the intents that have a rival, where either may have won.
	contested map[string]bool
}

// candidate is an intent with the value of the highest ballot accepted for it.
type candidate struct {
	*pb.Prepare
	accepted pb.Decision
}

func readDiskState(disk Disk) *diskState {
	r := &diskState{journal: newJournal(disk), contested: map[string]bool{}}
	state := &pb.State{}
	raw, _ := r.journal.get(stateKey)
	r.journal.decode(raw, state)
	r.floor = state.Floor
	candidates := r.undecided()
	if len(candidates) == 0 {
		return r
	}
	committed := r.commitsOver(candidates)
	candidates = slices.DeleteFunc(candidates, func(c candidate) bool {
		return c.accepted == pb.Decision_DECISION_ABORT || r.lostToCommit(c.Prepare, committed)
	})
	var likely []candidate
	for _, c := range candidates {
		overtaken, recorded := r.overtakenReads(c, committed)
		if overtaken {
			for _, w := range c.Writes {
				r.contested[string(w.Key)] = true
			}
		}
		if recorded {
			likely = append(likely, c)
		}
	}
	// An accepted commit had the votes of a write quorum, which no rival gets meanwhile.
	slices.SortStableFunc(likely, func(a, b candidate) int { return cmp.Compare(b.accepted, a.accepted) })
	r.keepCompatible(likely)
	return r
}

// undecided returns the intents that have no outcome here, the latest first.
func (r *diskState) undecided() (candidates []candidate) {
	j, intents := &r.journal, map[string]*pb.Prepare{}
	for _, prefix := range []string{intentPrefix, heardIntentPrefix} {
		j.scan(prefix, PrefixEnd(prefix), func(key string, raw []byte) bool {
			p := &pb.Prepare{}
			j.decode(raw, p)
			intents[key[len(prefix):]] = p
			return true
		})
	}
	for _, id := range slices.Backward(sortedKeys(intents)) {
		if _, decided := j.get(recordPrefix + id); decided || len(id) != txnIDBytes || txnID(id).epoch() <= r.floor {
			continue
		}
		own, heard := &pb.Register{}, &pb.Accept{}
		raw, _ := j.get(registerPrefix + id)
		j.decode(raw, own)
		raw, _ = j.get(heardAcceptPrefix + id)
		j.decode(raw, heard)
		c := candidate{intents[id], cmp.Or(own.Value, heard.Value)}
		if bytes.Compare(heard.Ballot, own.Accepted) > 0 {
			c.accepted = heard.Value
		}
		candidates = append(candidates, c)
	}
	return candidates
}

func (r *diskState) eachCommit(visit func(*pb.Record)) {
	r.journal.scan(recordPrefix+epochKey(r.floor+1), PrefixEnd(recordPrefix), func(_ string, raw []byte) bool {
		record := &pb.Record{}
		r.journal.decode(raw, record)
		if record.Committed {
			visit(record)
		}
		return true
	})
}

// commitsOver returns the recorded writes to the keys that the candidates read or write.
func (r *diskState) commitsOver(candidates []candidate) map[string][]*pb.Stamp {
	committed := map[string][]*pb.Stamp{}
	for _, c := range candidates {
		for _, read := range c.Reads {
			committed[string(read.Key)] = nil
		}
	}
	r.eachCommit(func(record *pb.Record) {
		for _, w := range record.Writes {
			if others, wanted := committed[string(w.Key)]; wanted {
				committed[string(w.Key)] = append(others, w)
			}
		}
	})
	return committed
}

// lostToCommit reports whether another transaction has taken the place of one of
// p's writes. A later version alone proves nothing: it may build on p's.
func (r *diskState) lostToCommit(p *pb.Prepare, committed map[string][]*pb.Stamp) bool {
	for _, w := range writeStamps(p) {
		if slices.ContainsFunc(committed[string(w.Key)], func(other *pb.Stamp) bool { return exclusive(w, other) }) {
			return true
		}
	}
	reads := stampsByKey(p.Reads)
	return slices.ContainsFunc(p.Writes, func(w *pb.Object) bool {
		stored, read := &pb.Object{}, reads[string(w.Key)]
		raw, _ := r.journal.get(objectPrefix + string(w.Key))
		r.journal.decode(raw, stored)
		switch {
		case stored.Version == w.Version:
			return stored.Deleted != w.Deleted || !bytes.Equal(stored.Value, w.Value)
		case stored.Deleted && read.GetMissing(): // p found nothing there either
			return false
		}
		return read.GetVersion() < stored.Version && stored.Version < w.Version
	})
}

// overtakenReads reports whether a key that c only read has changed since, which
// leaves open whether c committed first or was refused. recorded says that each
// such change is a commit that is known here, as one after c would be.
func (r *diskState) overtakenReads(c candidate, committed map[string][]*pb.Stamp) (overtaken, recorded bool) {
	written := stampsByKey(commitRecord(c.Writes).Writes)
	recorded = true
	for _, read := range c.Reads {
		key, stored := string(read.Key), &pb.Stamp{}
		raw, _ := r.journal.get(objectPrefix + key)
		r.journal.decode(raw, stored)
		if written[key] == nil && stored.Version > read.Version && c.accepted != pb.Decision_DECISION_COMMIT {
			overtaken = true
			recorded = recorded && slices.ContainsFunc(committed[key], func(w *pb.Stamp) bool { return w.Version == stored.Version })
		}
	}
	return overtaken, recorded
}

// writeStamps returns p's writes, each with the version that p read of its key.
func writeStamps(p *pb.Prepare) []*pb.Stamp {
	reads, stamps := stampsByKey(p.Reads), commitRecord(p.Writes).Writes
	for _, w := range stamps {
		w.Replaces = reads[string(w.Key)].GetVersion()
	}
	return stamps
}

// exclusive reports whether two writes to a key cannot both have committed: the
// later one did not build on the earlier. A record need not say what it replaced.
func exclusive(a, b *pb.Stamp) bool {
	if a.Version > b.Version {
		a, b = b, a
	}
	return a.Version == b.Version || b.Replaces != 0 && b.Replaces < a.Version
}

// keepCompatible keeps each candidate that is no rival of an earlier one.
func (r *diskState) keepCompatible(candidates []candidate) {
	type claim struct {
		*pb.Stamp
		accepted bool
	}
	claims := map[string][]claim{}
	for _, c := range candidates {
		writes, contested, beaten := writeStamps(c.Prepare), map[string]bool{}, false
		for _, w := range writes {
			for _, other := range claims[string(w.Key)] {
				if exclusive(w, other.Stamp) {
					contested[string(w.Key)] = true
					beaten = beaten || other.accepted && c.accepted != pb.Decision_DECISION_COMMIT
				}
			}
		}
		switch {
		case beaten:
		case len(contested) > 0:
			maps.Copy(r.contested, contested)
		default:
			r.kept = append(r.kept, c.Prepare)
			for _, w := range writes {
				claims[string(w.Key)] = append(claims[string(w.Key)], claim{w, c.accepted == pb.Decision_DECISION_COMMIT})
			}
		}
	}
}
