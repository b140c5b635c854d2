package integration

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"example.com/kith/internal/peerproc"
)

// patience bounds every wait. It is generous because the machine may be busy:
// a passing test never uses it up.
const patience = 60 * time.Second

var binaryDir string

func TestMain(m *testing.M) {
	var err error
	if binaryDir, err = os.MkdirTemp("", "kith-test-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(binaryDir)
	// The tests spend much of their time waiting for peers' timers. -parallel overrides this.
	_ = flag.Set("test.parallel", strconv.Itoa(runtime.GOMAXPROCS(0)*3/2))
	m.Run()
}

// builtBinary names the variable by which a test that runs itself again is
// spared a second build.
const builtBinary = "KITH_TEST_BUILT_BINARY"

var build = sync.OnceValues(func() (string, error) {
	if path := os.Getenv(builtBinary); path != "" {
		return path, nil
	}
	path := filepath.Join(binaryDir, "peer")
	args := []string{"build", "-buildvcs=false", "-ldflags=-w", "-o", path}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	if out, err := exec.Command("go", append(args, "../cmd/peer")...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building peer: %w\n%s", err, out)
	}
	return path, dependOnSources()
})

// dependOnSources looks at every directory of the module. Go caches a test's
// result until something that the test itself looked at changes, and knows
// nothing of what a child process read.
func dependOnSources() error {
	return filepath.WalkDir("..", func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == ".git" && entry.IsDir() {
			return filepath.SkipDir
		}
		return err
	})
}

// binary returns the path of peer, built from this checkout.
func binary(t testing.TB) string {
	t.Helper()
	path, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// invocation is one run of the command line.
type invocation struct {
	args  []string
	env   []string
	stdin []byte
}

// result is how an invocation ended.
type result struct {
	t              testing.TB
	args           []string
	stdout, stderr string
	code           int
}

// cli runs the binary to its end. It may be called from any goroutine.
func cli(t testing.TB, args ...string) result { return invocation{args: args}.run(t) }

func (in invocation) run(t testing.TB) result {
	path := binary(t)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	cmd := peerproc.Command(ctx, path, in.args...)
	cmd.Env = append(cmd.Env, "XDG_STATE_HOME="+binaryDir, "GORACE=atexit_sleep_ms=0") // never the user's own peer
	cmd.Env = append(cmd.Env, in.env...)
	var stdout, stderr bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(in.stdin), &stdout, &stderr
	if err := cmd.Run(); err != nil {
		if _, exited := errors.AsType[*exec.ExitError](err); !exited || ctx.Err() != nil {
			fmt.Fprintf(&stderr, "\n[%v, %v]", err, ctx.Err())
		}
	}
	return result{t, in.args, stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func (r result) String() string {
	return fmt.Sprintf("peer %.300s: exit %d\nstdout: %.2000s\nstderr: %s", strings.Join(r.args, " "), r.code, r.stdout, r.stderr)
}

// err is nil if the command exited with 0.
func (r result) err() error {
	if r.code == 0 {
		return nil
	}
	return errors.New(r.String())
}

// ok requires exit code 0, and returns standard output.
func (r result) ok() string {
	r.t.Helper()
	if err := r.err(); err != nil {
		r.t.Fatal(err)
	}
	return r.stdout
}

// prints requires exit code 0 and exactly this standard output.
func (r result) prints(want string) {
	r.t.Helper()
	if r.ok() != want {
		r.t.Fatalf("want the output %.2000q from %v", want, r)
	}
}

// fails requires an exit code, no output, and each phrase on standard error.
func (r result) fails(code int, phrases ...string) {
	r.t.Helper()
	if r.code != code || r.stdout != "" {
		r.t.Fatalf("want exit %d and no output from %v", code, r)
	}
	for _, phrase := range phrases {
		if !strings.Contains(r.stderr, phrase) {
			r.t.Fatalf("want %q on standard error of %v", phrase, r)
		}
	}
}

// decode requires exit code 0 and one JSON document.
func decode[T any](r result) (doc T) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.ok()), &doc); err != nil {
		r.t.Fatalf("%v in %v", err, r)
	}
	return doc
}
