package commit

import (
	"encoding/binary"
	"strings"
)

// The first byte of a key on the Disk says what it holds.
const (
	stateKey        = "s"
	positionsKey    = "n" // a Positions
	runsKey         = "h" // a Runs
	objectPrefix    = "o" // + key: an Object
	intentPrefix    = "i" // + transaction id: a Prepare
	registerPrefix  = "p" // + transaction id: a Register
	recordPrefix    = "r" // + transaction id: a Record
	tombstonePrefix = "t" // + epoch + key: nothing; finds the tombstones to purge
	// What Gather has heard from other members.
	heardIntentPrefix = "g" // + transaction id: a Prepare
	heardAcceptPrefix = "a" // + transaction id: an Accept
)

// Keys of objects that begin with a zero byte belong to this package.
const (
	configKey       = "\x00config"
	ephemeralPrefix = "\x00e"
	// endOfKeys sorts after every key; no key begins with it.
	endOfKeys = "\xff"
)

// EphemeralKey returns a key whose object disappears once no transaction of an
// epoch up to deadline can commit. A job must not write it in a later epoch.
func EphemeralKey(deadline uint32, unique []byte) string {
	return ephemeralPrefix + epochKey(deadline) + string(unique)
}

// PrefixEnd returns the least string above all that begin with prefix.
func PrefixEnd(prefix string) string {
	end := []byte(prefix)
	for len(end) > 0 && end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	if len(end) == 0 {
		return endOfKeys
	}
	end[len(end)-1]++
	return string(end)
}

func internalKey(key string) bool { return strings.HasPrefix(key, "\x00") }

func epochKey(epoch uint32) string { return string(binary.BigEndian.AppendUint32(nil, epoch)) }

// txnID is epoch, coordinator, boot and serial number, so that ids sort by epoch.
type txnID string

const txnIDBytes = 4 + 8 + 8 + 8

func (n *Node) newTxnID() txnID {
	return txnID(epochKey(n.epoch()) + string(uint64s(n.opts.Self.Replica, n.opts.Boot, n.nextToken())))
}

func (id txnID) epoch() uint32       { return binary.BigEndian.Uint32([]byte(id[:4])) }
func (id txnID) coordinator() uint64 { return binary.BigEndian.Uint64([]byte(id[4:12])) }

// A recovery ballot is round, replica and boot.
const ballotBytes = 8 + 8 + 8

func uint64s(values ...uint64) []byte {
	raw := make([]byte, 0, 8*len(values))
	for _, v := range values {
		raw = binary.BigEndian.AppendUint64(raw, v)
	}
	return raw
}

// A version is epoch<<32 | n.
func versionEpoch(version uint64) uint32 { return uint32(version >> 32) }

// FirstVersion returns the lowest version that is written in an epoch.
func FirstVersion(epoch uint32) uint64 { return uint64(epoch) << 32 }

// absentVersion beats every write that a replica with this floor must have seen.
func absentVersion(floor uint32) uint64 { return FirstVersion(floor) | (1<<32 - 1) }
