package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/internal/display"
	"example.com/kith/internal/peerproc"
)

// demoNames are the demo's peers; there can be no more than these.
var demoNames = []string{
	"alder", "birch", "cedar", "damson", "elm", "fir", "ginkgo", "hazel", "ivy", "juniper",
	"kapok", "larch", "maple", "nutmeg", "oak", "pine", "quince", "rowan", "spruce", "teak",
}

// minDemoPeers is the fewest that keep a quorum when one is killed.
const minDemoPeers = 3

func demoCommand(a *app) *cobra.Command {
	var size int
	var once bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch a small network on this machine",
		Long: `Start a network of separate processes on loopback, show what it does, and keep it
up for you to try. It contacts no other machine and leaves nothing behind.`,
		Example: `  peer demo
  peer demo --peers 8 --once`,
		RunE: func(*cobra.Command, []string) error {
			if size < minDemoPeers || size > len(demoNames) {
				return api.Errorf(api.ErrInvalid, "--peers is %d; choose from %d to %d", size, minDemoPeers, len(demoNames))
			}
			// Closing the terminal or a pipe must clean up too.
			ctx, stop := untilSignal(syscall.SIGHUP, syscall.SIGPIPE)
			defer stop()
			return runDemo(ctx, a.console, size, once)
		},
	}
	cmd.Flags().IntVar(&size, "peers", 5, "how many peers to start")
	cmd.Flags().BoolVar(&once, "once", false, "exit after the tour")
	return cmd
}

// demo is a network of child processes in a temporary directory.
type demo struct {
	out    io.Writer
	binary string
	dir    string
	peers  []*peerproc.Peer
	// host serves the dashboard at http. The tour does not kill it.
	host  *peerproc.Peer
	http  string
	count string // the counter's last value
}

func runDemo(ctx context.Context, con *console, size int, once bool) (err error) {
	d := &demo{out: con.stdout}
	if con.json {
		d.out = con.stderr // the tour is then progress
	}
	if d.binary, err = os.Executable(); err != nil {
		return err
	}
	if d.dir, err = os.MkdirTemp("", "kith-demo-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.close()) }()
	for _, name := range demoNames[:size] {
		p, err := peerproc.New(d.binary, name, filepath.Join(d.dir, name))
		if err != nil {
			return err
		}
		d.peers = append(d.peers, p)
	}
	port, err := peerproc.FreePort()
	if err != nil {
		return err
	}
	d.host, d.http = d.peers[1], fmt.Sprint("127.0.0.1:", port)

	if err := d.tour(ctx); err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return fmt.Errorf("the demo failed: %w", err)
	}
	if err := con.print(d.summary(), ""); err != nil || once {
		return err
	}
	d.invite()
	<-ctx.Done()
	return nil
}

func (d *demo) summary() any {
	dirs := map[string]string{}
	for _, p := range d.peers {
		dirs[p.Name] = p.Dir
	}
	return map[string]any{"data_dirs": dirs, "counter": d.count, "dashboard": d.dashboard()}
}

func (d *demo) dashboard() string { return "http://" + d.http + "/" }

// invite prints commands to try in another terminal.
func (d *demo) invite() {
	first, last := d.host, d.peers[len(d.peers)-1]
	program := display.ShellWord(filepath.Base(d.binary))
	d.say("\nThe network is still up. Watch it at %s and try, in another terminal:\n", d.dashboard())
	d.say("  export PATH=%s:\"$PATH\" PEER_DATA_DIR=%s", display.ShellWord(filepath.Dir(d.binary)), display.ShellWord(first.Dir))
	for _, args := range []string{
		"members",
		"locate printer",
		"call hits counter.add 1 --threads 3",
		"put motd 'hello, kith'",
		"get motd --data-dir " + display.ShellWord(last.Dir),
	} {
		d.say("  %s %s", program, args)
	}
	d.say("  kill -9 %d    # %s; then watch `%s members`", last.PID(), last.Name, program)
	d.say("\nCtrl-C here stops every peer and removes %s.", d.dir)
}

func (d *demo) close() error {
	for _, p := range d.peers {
		p.Kill()
	}
	return os.RemoveAll(d.dir)
}

func (d *demo) say(format string, args ...any) { fmt.Fprintf(d.out, format+"\n", args...) }
