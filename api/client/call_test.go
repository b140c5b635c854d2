package client

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAdviceNamesTheSystemServiceWhereThereIsOne(t *testing.T) {
	defer func(before string) { serviceHome = before }(serviceHome)
	serviceHome = filepath.Join(t.TempDir(), "service")
	expect := func(when, state, dataDir string, want bool) {
		t.Setenv("XDG_STATE_HOME", state)
		peer := New(dataDir)
		defer peer.Close()
		if _, err := peer.Status(t.Context()); err == nil || strings.Contains(err.Error(), "sudo -u kith") != want {
			t.Errorf("%s: %v", when, err)
		}
	}
	own := t.TempDir()
	expect("with no service", own, filepath.Join(own, "kith"), false)
	if err := os.Mkdir(serviceHome, 0o700); err != nil {
		t.Fatal(err)
	}
	expect("beside the service", own, filepath.Join(own, "kith"), true)
	expect("in a directory that was named", own, filepath.Join(own, "other"), false)
	expect("as the service's user", serviceHome, filepath.Join(serviceHome, "kith"), false)
}
