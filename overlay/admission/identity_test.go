package admission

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
		if _, err := loadIdentity(disk.Cut(loss), nil); err != nil {
			t.Errorf("after loss %d: %v", loss, err)
		}
	}
}
