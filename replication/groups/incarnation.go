package groups

import (
	"math"
	"time"

	"example.com/kith/api"
	pb "example.com/kith/replication/replica/replicapb"
)

// epochZero is the moment from which incarnations are numbered, one a second.
var epochZero = time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC)

const (
	// wideMargin is more epochs than a group gets through in a year.
	wideMargin = 1 << 22
	// wrongBy is how many seconds of difference show that a clock is or was wrong.
	wrongBy = 3600
)

func secondsAt(t time.Time) int64 { return t.Unix() - epochZero.Unix() }

// NewIncarnation returns the epoch in which to found a group anew. Nobody may
// be left who knows how far the old one got, but epochs pass at a tenth of the
// rate of seconds, so the wall clock is ahead of it. Versions jump with it.
func NewIncarnation(now time.Time, lastKnown uint32) (uint32, error) {
	const margin, lastYear = 64, 2150
	if now.Before(epochZero) || now.Year() > lastYear {
		return 0, api.Errorf(api.ErrInvalid, "this machine's clock says %s; set it first, since new versions are counted from it", now.Format(time.DateOnly))
	}
	epoch := max(secondsAt(now), int64(lastKnown)+margin)
	if int64(lastKnown) > secondsAt(now)+wrongBy { // the clock tells nothing of how far it got
		epoch += wideMargin
	}
	if epoch > math.MaxUint32-wideMargin {
		return 0, api.Errorf(api.ErrInvalid, "the group's versions cannot jump any further; a clock was decades ahead when it was created or restored")
	}
	return uint32(epoch), nil
}

// EpochSince returns an epoch that a group may have reached since a backup. It
// rises with time, so that two restores of one file give different versions.
func EpochSince(header *pb.BackupHeader, now time.Time) uint32 {
	age := now.Unix() - header.Made
	switch {
	case header.Made < epochZero.Unix():
		age = 0
	case age < -wrongBy:
		age = wideMargin
	}
	return uint32(min(int64(header.Epoch)+max(age, 0), math.MaxUint32))
}
