package discovery

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"example.com/kith/internal/durable/durabletest"
)

func TestResourcesSurviveAPowerCut(t *testing.T) {
	disk := durabletest.New(t)
	saved := savedResources(filepath.Join(disk.Root, "resources"))
	if err := errors.Join(saved.put(Spec{Name: "kept", Port: 80}), saved.put(Spec{Name: "removed"}), saved.remove("removed")); err != nil {
		t.Fatal(err)
	}
	for _, loss := range durabletest.Losses {
		specs, damaged, err := savedResources(filepath.Join(disk.Cut(loss), "resources")).load()
		if err != nil || len(damaged) > 0 || len(specs) != 1 || specs[0].Name != "kept" || specs[0].Port != 80 {
			t.Errorf("loss %d left %v, and damaged %q: %v", loss, specs, damaged, err)
		}
	}
}

func TestADamagedResourceIsNamedAndSparesTheOthers(t *testing.T) {
	saved := savedResources(t.TempDir())
	if err := errors.Join(saved.put(Spec{Name: "sound"}), os.WriteFile(saved.path("damaged"), nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	if specs, damaged, err := saved.load(); err != nil || len(specs) != 1 || len(damaged) != 1 || damaged[0] != saved.path("damaged") {
		t.Errorf("it has %v, and damaged %q: %v", specs, damaged, err)
	}
}
