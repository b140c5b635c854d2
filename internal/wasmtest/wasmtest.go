// Package wasmtest builds WebAssembly plugins for tests.
package wasmtest

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Build compiles the Go package in dir, with no download, and returns the path
// of the module. flags go to `go build`.
func Build(t testing.TB, dir string, flags ...string) string {
	t.Helper()
	// Reading the sources ties the test's cached result to them.
	sources, _ := filepath.Glob(filepath.Join(dir, "*.go"))
	for _, source := range sources {
		_, _ = os.ReadFile(source)
	}
	module := filepath.Join(t.TempDir(), "plugin.wasm")
	build := exec.CommandContext(t.Context(), "go", append([]string{"build", "-buildvcs=false", "-buildmode=c-shared", "-o", module}, flags...)...)
	build.Dir, build.Env = dir, append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm", "GOPROXY=off", "GOWORK=off")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", dir, err, out)
	}
	return module
}
