package kith

import (
	"errors"
	"fmt"
	"testing"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

func TestEachRequestOfABatchHasItsOwnOutcome(t *testing.T) {
	cfg := testConfig(t)
	if _, err := Init(cfg.DataDir); err != nil {
		t.Fatal(err)
	}
	node, err := Start(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer node.Close()
	peer := client.New(cfg.DataDir)
	defer peer.Close()

	var fill client.Batch
	for i := range api.MaxTxnObjects {
		fill.Put(fmt.Sprint("k", i), fmt.Append(nil, i))
	}
	stored, err := peer.RunBatch(t.Context(), &fill)
	if err != nil {
		t.Fatal(err)
	}

	var mixed client.Batch
	mixed.Get("k999")
	mixed.Get("absent")
	mixed.Put("k1", nil, client.IfVersion(0))
	mixed.Delete("k2")
	mixed.Call("k3", "counter.add", []byte("4"))
	got, err := peer.RunBatch(t.Context(), &mixed)
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []client.BatchResult{
		{Value: []byte("999"), Version: stored[999].Version}, {Err: api.ErrNotFound}, {Err: api.ErrCondition}, {}, {Value: []byte("7")},
	} {
		if !errors.Is(got[i].Err, want.Err) || string(got[i].Value) != string(want.Value) || got[i].Version != want.Version {
			t.Errorf("request %d ended with %+v, want %+v", i, got[i], want)
		}
	}

	fill.Get("one too many")
	if _, err := peer.RunBatch(t.Context(), &fill); !errors.Is(err, api.ErrInvalid) {
		t.Errorf("a batch past the limit ended with %v", err)
	}
}
