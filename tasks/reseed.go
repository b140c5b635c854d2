package tasks

import (
	"cmp"
	"strings"
	"time"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/replication"
)

const openInBackup = "it had not ended when the backup was made, and may have run since, so the restore did not start it again; retry it, or submit it anew, if it should run"

// Reseed ends the tasks that are open in a backup that is being restored, and sees
// to it that those in a recovered group are found.
func Reseed(seeds *replication.Seeds) error {
	if !seeds.FromBackup() {
		return relistOpen(seeds)
	}
	names, err := seeds.Names(key(openPrefix))
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := endSeed(seeds, strings.TrimPrefix(name, openPrefix)); err != nil {
			return err
		}
	}
	return nil
}

// relistOpen mends what a recovery that keeps partial transactions can leave: a task
// that has not ended, and is not listed as open. With no submitter, a replica adopts it.
func relistOpen(seeds *replication.Seeds) error {
	names, err := seeds.Names(key(recordPrefix))
	if err != nil {
		return err
	}
	for _, name := range names {
		id := strings.TrimPrefix(name, recordPrefix)
		object, err := seeds.Get(key(name))
		if err != nil {
			return err
		}
		if r, damaged := decodeRecord(id, object.Value); damaged != nil || r.ended() {
			continue
		}
		listed, err := seeds.Get(key(openPrefix + id))
		if err == nil && listed.Version == 0 {
			err = seeds.Put(key(openPrefix+id), nil, 0)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func endSeed(seeds *replication.Seeds, id string) error {
	object, err := seeds.Get(key(recordPrefix + id))
	if err != nil {
		return err
	}
	// A record that cannot be read cannot be run either, and must not stop a restore.
	if r, damaged := decodeRecord(id, object.Value); damaged == nil {
		r.setRuns()
		r.end(kithv1.TaskState_TASK_STATE_FAILED, 1, openInBackup, time.Now())
		err = seeds.Put(key(recordPrefix+id), r.stored(), retention)
	}
	return cmp.Or(err, seeds.Delete(key(openPrefix+id)), seeds.Delete(key(checkpointPrefix+id)))
}
