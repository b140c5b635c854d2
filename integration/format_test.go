package integration

import (
	"archive/zip"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"example.com/kith/overlay/overlaypb"
)

var updateFixtures = flag.Bool("update-fixtures", false, "save a new data directory and backup in testdata")

// The data directory is that of a network of one peer, which exists nowhere else.
const savedDir, savedBackup = "testdata/format1.zip", "testdata/format1.kith"

var savedLong = strings.Repeat("long enough for the value log. ", 50)

func saveFixtures(t *testing.T) {
	p := startNetwork(t, 1).peers[0]
	for _, args := range [][]string{
		{"put", "short", "old"}, {"put", "short", "new"}, {"put", "long", savedLong}, {"put", "empty", ""},
		{"put", "deleted", savedLong}, {"delete", "deleted"}, {"call", "hits", "counter.add", "7"},
		{"group", "create", "other"}, {"put", "k", "elsewhere", "--group=other"},
		{"resource", "add", "printer", "--attr", "floor=2"}, {"backup", savedBackup},
	} {
		p.cli(args...).ok()
	}
	p.stop()

	// After a crash the logs count too. Only their beginnings are used.
	p.start()
	p.cli("put", "last", "in the redo log").ok()
	p.Kill()
	noErrors(t, os.Remove(filepath.Join(p.Dir, "api.sock")))
	for _, pattern := range []string{"*.mem", "*.vlog"} {
		logs, _ := filepath.Glob(filepath.Join(p.Dir, "store", pattern))
		for _, log := range logs {
			noErrors(t, os.Truncate(log, 64<<10))
		}
	}

	// It must be bound to no machine.
	path, membership := filepath.Join(p.Dir, "membership"), &overlaypb.Membership{}
	raw, err := os.ReadFile(path)
	noErrors(t, err, proto.Unmarshal(raw, membership))
	membership.Machine = nil
	raw, err = proto.Marshal(membership)
	noErrors(t, err, os.WriteFile(path, raw, 0o600))

	file, err := os.Create(savedDir)
	noErrors(t, err)
	archive := zip.NewWriter(file)
	noErrors(t, archive.AddFS(os.DirFS(p.Dir)), archive.Close(), file.Close())
}

func noErrors(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func (p *node) holdsSavedObjects() {
	p.t.Helper()
	for name, value := range map[string]string{"short": "new", "long": savedLong, "empty": ""} {
		p.holds(name, value)
	}
	p.cli("get", "deleted").fails(3)
	p.cli("call", "hits", "counter.add", "1").prints("8\n")
}

func TestSavedFormats(t *testing.T) {
	t.Parallel()
	if *updateFixtures {
		saveFixtures(t)
	}
	t.Run("data directory", func(t *testing.T) {
		p := newNetwork(t).add()
		archive, err := zip.OpenReader(savedDir)
		noErrors(t, err)
		noErrors(t, os.CopyFS(p.Dir, archive), archive.Close(), os.Chmod(filepath.Join(p.Dir, "identity.key"), 0o600))
		p.start()
		p.holdsSavedObjects()
		p.holds("last", "in the redo log")
		p.holds("k", "elsewhere", "--group=other")
		p.cli("locate", "printer").ok()
		p.stop()

		noErrors(t, os.WriteFile(filepath.Join(p.Dir, "store", "FORMAT"), []byte("99\n"), 0o600))
		p.tryRun().fails(1, "format 99", "run a newer peer")
		if aside, _ := filepath.Glob(filepath.Join(p.Dir, "store.*")); len(aside) > 0 {
			t.Errorf("the store was set aside as %q", aside)
		}
	})
	t.Run("backup", func(t *testing.T) {
		p := startNetwork(t, 1).peers[0]
		// The header is a message of two bytes, whose first field is the format.
		p.pipe(fmt.Appendf(nil, "kith backup\n\x02\x08%c", 99), "restore", "-").fails(2, "format 99", "run a newer peer")
		p.cli("restore", savedBackup).ok()
		p.holdsSavedObjects()
	})
}
