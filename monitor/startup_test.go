package monitor

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/kith/internal/store"
	"example.com/kith/internal/wire"
	"example.com/kith/monitor/monitorpb"
)

func TestAFullDiskDoesNotStopTheStart(t *testing.T) {
	t.Parallel()
	st, err := store.OpenWith(t.TempDir(), nil, func() uint64 { return 49 << 20 })
	if err != nil {
		t.Fatal(err)
	}
	defer st.Close()
	if _, err := loadSaved(st, time.Hour); err != nil || st.Space() != store.Full {
		t.Errorf("at level %d: %v", st.Space(), err)
	}
}

func TestDamageToTheListOfMembersDoesNotStopTheStart(t *testing.T) {
	t.Parallel()
	dir, label := t.TempDir(), strings.Repeat("in the value log", 100)
	st, err := store.Open(dir, nil)
	if err != nil {
		t.Fatal(err)
	}
	known := wire.Encode(&monitorpb.Acquaintance{Labels: map[string]string{"long": label}})
	err = errors.Join(st.Write(store.Op{Key: []byte(peerPrefix + "a"), Value: known}), st.Close())
	path := filepath.Join(dir, "000001.vlog")
	raw, readErr := os.ReadFile(path)
	spoiled := bytes.Replace(raw, []byte("value"), []byte("VALUE"), 1)
	if err := errors.Join(err, readErr, os.WriteFile(path, spoiled, 0o600)); err != nil {
		t.Fatal(err)
	}

	if st, err = store.Open(dir, nil); err != nil {
		t.Fatal(err)
	}
	defer st.Close()
	if _, err := loadSaved(st, time.Hour); err != nil || len(st.Damaged()) != 1 {
		t.Errorf("with %d reports of damage: %v", len(st.Damaged()), err)
	}
}
