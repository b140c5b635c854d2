package integration

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func (p *node) setNothingAside() {
	p.t.Helper()
	if aside, _ := filepath.Glob(filepath.Join(p.Dir, "store.*")); len(aside) > 0 {
		p.t.Fatalf("the store was set aside as %q", aside)
	}
}

func TestALonePeerKeepsItsKeysAfterStrayBytesInTheManifest(t *testing.T) {
	t.Parallel()
	p := startNetwork(t, 1).peers[0]
	p.cli("put", "k", "v").ok()
	p.stop()
	manifest := filepath.Join(p.Dir, "store", "MANIFEST")
	raw, err := os.ReadFile(manifest)
	noErrors(t, err, os.WriteFile(manifest, append(raw, strings.Repeat("x", 24)...), 0o600))
	p.start()
	p.setNothingAside()
	p.holds("k", "v")
}

type salvaged struct {
	Objects      int
	Lost, Doubts []string
	OtherGroups  []string `json:"other_groups"`
}

func TestTheOnlyCopyIsSalvagedAndRestored(t *testing.T) {
	t.Parallel()
	p, file := startNetwork(t, 1).peers[0], filepath.Join(t.TempDir(), "main.kith")
	small := func(i int) string { return fmt.Sprintf("value %02d ", i) + strings.Repeat("v", 800) }
	for i := range 30 {
		p.must(func(ctx context.Context) error {
			_, err := p.Client.Put(ctx, fmt.Sprintf("k%02d", i), []byte(small(i)))
			return err
		})
	}
	long, large := strings.Repeat("in the value log", 100), strings.Repeat("large", 1<<20)
	p.cli("put", "long", long).ok()
	p.pipe([]byte(large), "put", "large", "-").ok()
	p.cli("group", "create", "notes", "--consistency=causal").ok()
	p.cli("put", "note", "weak", "--group=notes").ok()
	p.cli("resource", "add", "printer").ok()
	cli(t, "salvage", p.Dir, file).fails(1, "another process is using it")
	p.stop()

	p.spoil("*.sst", "value 15")
	p.spoil("*.vlog", long)
	p.tryRun().fails(1, "damaged", "only cop", "peer salvage")
	p.setNothingAside()
	cli(t, "salvage", p.Dir, file, "--group=absent").fails(3, `"main" "notes"`)
	got := decode[salvaged](cli(t, "salvage", p.Dir, file, "--set-aside", "--json"))
	if got.Objects < 25 || !slices.Equal(got.Lost, []string{"long"}) || !slices.Equal(got.OtherGroups, []string{"notes"}) ||
		len(got.Doubts) != 1 || !strings.Contains(got.Doubts[0], `objects from "k1`) {
		t.Errorf("the salvage says %+v", got)
	}

	p.start()
	cli(t, "salvage", p.Dir, file).fails(2, "several stores", "store.damaged")
	p.cli("locate", "printer").ok()
	p.cli("restore", file).ok()
	p.holds("k00", small(0))
	p.holds("k29", small(29))
	p.holds("large", large)
	p.cli("get", "k15").fails(3)
	if out := cli(t, "salvage", filepath.Join(p.Dir, "store.damaged"), file, "--group=notes").ok(); !strings.Contains(out, "1 object") {
		t.Errorf("the salvage of the causal group says %q", out)
	}
	p.cli("restore", file, "--group=old-notes").ok()
	p.holds("note", "weak", "--group=old-notes")
}

func TestDamageThatShowsWhileALonePeerRunsEndsIt(t *testing.T) {
	t.Parallel()
	p, long := startNetwork(t, 1).peers[0], strings.Repeat("in the value log", 100)
	p.cli("put", "long", long).ok()
	p.cli("put", "next", "").ok() // its sync stores the outcome, or the start would bring the value into memory
	p.stop()
	p.start()
	p.spoil("*.vlog", long)
	if p.cli("get", "long", "--timeout=5s").err() == nil {
		t.Error("the damaged value was read")
	}
	p.endsSaying("peer salvage")
	p.setNothingAside()
}

func TestAStartThatFailsDoesNotForgetTheOnlyCopy(t *testing.T) {
	t.Parallel()
	p := startNetwork(t, 1).peers[0]
	p.cli("put", "k", "the only value").ok()
	p.stop()
	obstacle := filepath.Join(p.Dir, "store", "ADOPTED")
	noErrors(t, os.MkdirAll(filepath.Join(obstacle, "inside"), 0o700))
	p.tryRun().fails(1, "loading the replicas")
	noErrors(t, os.RemoveAll(obstacle))

	p.spoil("*.sst", "the only value")
	p.tryRun().fails(1, "only copy", "peer salvage")
	p.setNothingAside()
}

func (p *node) endsSaying(phrase string) {
	p.t.Helper()
	eventually(p.t, func(context.Context) error {
		if p.Running() || !strings.Contains(p.Log(), phrase) {
			return fmt.Errorf("%s has not ended with %q", p.Name, phrase)
		}
		return nil
	})
}
