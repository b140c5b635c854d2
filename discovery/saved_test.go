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
	expect := func(changeErr error, want int) {
		t.Helper()
		for _, loss := range durabletest.Losses {
			specs, damaged, err := savedResources(filepath.Join(disk.Cut(loss), "resources")).load()
			err = errors.Join(changeErr, err)
			if err != nil || len(damaged) > 0 || len(specs) != want || want > 0 && specs[0].Port != 80 {
				t.Errorf("loss %d left %v, and damaged %q: %v", loss, specs, damaged, err)
			}
		}
	}
	expect(saved.put(Spec{Name: "web", Port: 80}), 1)
	expect(saved.remove("web"), 0)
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
