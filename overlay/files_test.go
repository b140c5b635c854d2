package overlay

import (
	"testing"

	"example.com/kith/internal/durable/durabletest"
)

func TestAnIdentitySurvivesAPowerCut(t *testing.T) {
	disk := durabletest.New(t)
	if _, err := Found(disk.Root); err != nil {
		t.Fatal(err)
	}
	for _, loss := range durabletest.Losses {
		if _, err := Found(disk.Cut(loss)); err == nil {
			t.Errorf("after loss %d the directory is part of no network", loss)
		}
	}
}
