package main

import (
	"log/slog"
	"strings"
	"testing"

	"example.com/kith"
)

func TestInvitingAGuestWithoutGrantsWarns(t *testing.T) {
	cfg := kith.Config{DataDir: t.TempDir(), Listen: []string{"/ip4/127.0.0.1/tcp/0"}, Logger: slog.New(slog.DiscardHandler)}
	if _, err := kith.Init(cfg.DataDir); err != nil {
		t.Fatal(err)
	}
	node, err := kith.Start(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer node.Close()
	for line, warns := range map[string]bool{
		"invite --role guest":                true,
		"invite --role guest --json":         true,
		"invite --role guest --allow read:a": false,
		"invite":                             false,
	} {
		code, stdout, stderr := runLine(t, append(strings.Fields(line), "--data-dir", cfg.DataDir, "--timeout=1m")...)
		if code != 0 || len(strings.Fields(stdout)) != 1 || strings.Contains(stderr, "`peer access set PEER --allow GRANT`") != warns {
			t.Errorf("peer %s: exit %d, stdout %q, stderr %q", line, code, stdout, stderr)
		}
	}
}
