// Command scale measures networks of many real peers, and of as many Serf agents,
// on this machine. docs/internals/scale.md explains its figures. It runs on Linux, needs serf
// and iproute2, and is started from the directory above:
//
//	go run ./scale -sizes 50,200
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"example.com/kith/internal/peerproc"
)

// insideVariable is set once the program has a network of its own, whose traffic it can count.
const insideVariable = "KITH_SCALE_INSIDE"

type options struct {
	binary, dir, profiles  string
	sizes, systems, phases string
	settle, idle           time.Duration
	json                   bool
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "scale:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) (err error) {
	var o options
	flag.StringVar(&o.binary, "peer", "", "the peer `binary` (default: build the parent directory's)")
	flag.StringVar(&o.dir, "dir", os.TempDir(), "a `directory` for the data")
	flag.StringVar(&o.profiles, "profiles", "", "a `directory` for one idle peer's profiles")
	flag.StringVar(&o.sizes, "sizes", "50,200", "the sizes of the networks")
	flag.StringVar(&o.systems, "systems", "serf,kith", "the systems to run")
	flag.StringVar(&o.phases, "phases", "idle,frozen,join,starved,restart", "what to measure")
	flag.DurationVar(&o.settle, "settle", 0, "the time between the last join and the idle phase (default: 30s, and 0.5s for each member)")
	flag.DurationVar(&o.idle, "idle", time.Minute, "the length of the idle phase")
	flag.BoolVar(&o.json, "json", false, "print JSON instead of a table")
	flag.Parse()
	if os.Getenv(insideVariable) != "" {
		return measureAll(ctx, o)
	}
	dir, err := os.MkdirTemp(o.dir, "kith-scale")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if o.binary == "" {
		o.binary = filepath.Join(dir, "peer")
		build := exec.CommandContext(ctx, "go", "build", "-C", "..", "-tags=grpcnotrace", "-o", o.binary, "./cmd/peer")
		build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr // as a release is built
		if err := build.Run(); err != nil {
			return err
		}
	}
	cmd := peerproc.Command(ctx, "/proc/self/exe", append(os.Args[1:], "-peer", o.binary, "-dir", dir)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, insideVariable+"=1"), os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET
	cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
	cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	return cmd.Run()
}

func measureAll(ctx context.Context, o options) error {
	ip := exec.CommandContext(ctx, "ip", "-batch", "-")
	ip.Stdin = strings.NewReader("link set lo up\naddress add " + address + "/24 dev lo\n")
	if out, err := ip.CombinedOutput(); err != nil {
		return fmt.Errorf("ip, of iproute2: %w: %s", err, out)
	}
	var all report
	for text := range strings.SplitSeq(o.sizes, ",") {
		size, err := strconv.Atoi(text)
		if err != nil || size < 3 || size > maxSize {
			return fmt.Errorf("the size is %q; give 3 to %d", text, maxSize)
		}
		for name := range strings.SplitSeq(o.systems, ",") {
			if err := measureOne(ctx, o, name, size, &all); err != nil {
				return fmt.Errorf("%s at %d: %w", name, size, err)
			}
		}
	}
	if o.json {
		return all.printJSON(os.Stdout)
	}
	return all.printTable(os.Stdout)
}

func measureOne(ctx context.Context, o options, name string, size int, all *report) (err error) {
	dir, err := os.MkdirTemp(o.dir, name)
	if err != nil {
		return err
	}
	t := &trial{options: o, size: size, note: func(what string, value float64) { all.add(name, size, what, value) }}
	switch name {
	case kithName:
		t.system = &kithPeers{binary: o.binary, dir: dir}
	case serfName:
		t.system = &serfAgents{dir: dir}
	default:
		return errors.New("there is no such system")
	}
	defer func() {
		t.system.killAll()
		err = errors.Join(err, os.RemoveAll(dir))
	}()
	if err := t.form(ctx); err != nil {
		return err
	}
	for chosen := range strings.SplitSeq(o.phases, ",") {
		i := slices.IndexFunc(phases, func(p phase) bool { return p.name == chosen })
		if i < 0 {
			return fmt.Errorf("there is no phase %q; -help lists them", chosen)
		}
		if phases[i].kithOnly && name != kithName {
			continue
		}
		if err := phases[i].run(t, ctx); err != nil {
			return fmt.Errorf("%s: %w", chosen, err)
		}
	}
	return nil
}
