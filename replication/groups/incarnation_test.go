package groups

import (
	"testing"
	"time"

	pb "example.com/kith/replication/replica/replicapb"
)

func must(epoch uint32, err error) func(*testing.T) uint32 {
	return func(t *testing.T) uint32 {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return epoch
	}
}

func TestVersionsJumpAheadWhenAClockIsOrWasWrong(t *testing.T) {
	const day, epochsADay = 24 * time.Hour, 24 * 360
	founded := epochZero.Add(1000 * day)
	for name, c := range map[string]struct{ founder, backer, restorer time.Duration }{
		"all are right": {}, "fast founder": {founder: 900 * day}, "slow restorer": {restorer: -900 * day},
		"fast backup": {backer: 900 * day}, "slow backup": {backer: -900 * day}, "restorer a day slow": {restorer: -day},
	} {
		// The group is backed up after two days, and lost after ten.
		first := must(NewIncarnation(founded.Add(c.founder), 0))(t)
		backup := &pb.BackupHeader{Epoch: first + 2*epochsADay, Made: founded.Add(2*day + c.backer).Unix()}
		now := founded.Add(10*day + c.restorer)
		restored, recovered := must(NewIncarnation(now, EpochSince(backup, now)))(t), must(NewIncarnation(now, backup.Epoch))(t)
		if last := first + 10*epochsADay; restored <= last || recovered <= last {
			t.Errorf("%s: the group reached epoch %d, and goes on in %d or %d", name, last, restored, recovered)
		}
	}
}
