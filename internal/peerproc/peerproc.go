// Package peerproc runs `peer run` as child processes on loopback, for the demo
// and for tests.
package peerproc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"example.com/kith/api/client"
)

const pollInterval = 20 * time.Millisecond

// Peer is a data directory and a port, and the process that runs there, if any.
// One goroutine at a time may start and stop it; any may use Client.
type Peer struct {
	Name   string
	Dir    string
	IP     string // to listen on; New sets 127.0.0.1
	Port   int    // for both TCP and QUIC; it stays the same across restarts
	Client *client.Client
	// Env is added to the environment of each start.
	Env []string
	// Wrapper, if set, is a command that becomes the peer, whose command line follows it.
	Wrapper []string

	binary  string
	process *os.Process
	exited  chan struct{}
	exitErr error
}

// New picks a port for a peer that is not running yet. Its log goes beside dir.
func New(binary, name, dir string) (*Peer, error) {
	port, err := FreePort()
	if err != nil {
		return nil, err
	}
	return &Peer{Name: name, Dir: dir, IP: "127.0.0.1", Port: port, Client: client.New(dir), binary: binary}, nil
}

// Command prepares a run of the binary that the user's own PEER_* variables do
// not reach, and that does not outlive this process.
func Command(ctx context.Context, binary string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "PEER_") })
	cmd.SysProcAttr = dieWithParent()
	return cmd
}

// RunArgs is the command line that runs the peer.
func (p *Peer) RunArgs() []string {
	return []string{
		"run", "--data-dir", p.Dir, "--name", p.Name,
		"--listen", fmt.Sprintf("/ip4/%s/tcp/%d", p.IP, p.Port),
		"--listen", fmt.Sprintf("/ip4/%s/udp/%d/quic-v1", p.IP, p.Port),
	}
}

// Start launches the peer and waits until it answers.
func (p *Peer) Start(ctx context.Context, flags ...string) error {
	if err := p.Launch(flags...); err != nil {
		return err
	}
	return p.AwaitReady(ctx)
}

// Launch starts the peer's process, with more flags for `peer run`.
func (p *Peer) Launch(flags ...string) error {
	log, err := os.OpenFile(p.logPath(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	line := slices.Concat(p.Wrapper, []string{p.binary}, p.RunArgs(), flags)
	cmd := Command(context.Background(), line[0], line[1:]...)
	cmd.Env = append(cmd.Env, p.Env...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	p.process, p.exited = cmd.Process, exited
	go func() {
		p.exitErr = cmd.Wait()
		close(exited)
	}()
	return nil
}

// AwaitReady waits until a launched peer answers, or its process ends.
func (p *Peer) AwaitReady(ctx context.Context) error {
	var err error
	awaitErr := Await(ctx, func() error {
		if !p.Running() {
			err = fmt.Errorf("%s ended as it started: %s", p.Name, p.Log())
			return nil
		}
		_, err := p.Client.Status(ctx)
		return err
	})
	return errors.Join(err, awaitErr)
}

// Running reports whether the peer has a process that has not ended.
func (p *Peer) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.process != nil
	}
}

// PID is the process of the last launch.
func (p *Peer) PID() int { return p.process.Pid }

// Signal sends a signal to the process of the last launch.
func (p *Peer) Signal(sig os.Signal) error { return p.process.Signal(sig) }

// Wait waits for the process to end, and returns an error unless it exited with 0.
func (p *Peer) Wait(ctx context.Context) error {
	select {
	case <-p.exited:
		return p.exitErr
	case <-ctx.Done():
		return fmt.Errorf("%s is still running: %w", p.Name, ctx.Err())
	}
}

// Stop sends SIGTERM and waits.
func (p *Peer) Stop(ctx context.Context) error {
	if err := p.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	return p.Wait(ctx)
}

// Kill ends the process, if there is one, as kill -9 does.
func (p *Peer) Kill() {
	if p.Running() {
		_ = p.process.Kill() // it fails only if the process has just ended
		<-p.exited
	}
	_ = p.Client.Close() // the next call must not find a dead connection
}

// Log returns what all of the peer's runs have printed.
func (p *Peer) Log() string {
	text, err := os.ReadFile(p.logPath())
	if err != nil {
		return err.Error()
	}
	return string(text)
}

func (p *Peer) logPath() string { return p.Dir + ".log" }

// Sees returns an error unless p believes that subject is in the given state.
func (p *Peer) Sees(ctx context.Context, subject *Peer, want client.State) error {
	members, err := p.Client.Members(ctx)
	if err != nil {
		return err
	}
	state := client.State("unknown")
	for _, m := range members {
		if m.Name == subject.Name && state != want {
			state = m.State
		}
	}
	if state != want {
		return fmt.Errorf("%s sees %s as %s, not %s", p.Name, subject.Name, state, want)
	}
	return nil
}

// Await repeats check until it returns nil. If ctx ends first, it returns what
// check last reported in time.
func Await(ctx context.Context, check func() error) error {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for err := check(); err != nil; {
		select {
		case <-ctx.Done():
			return fmt.Errorf("gave up waiting: %w", err)
		case <-ticker.C:
		}
		if next := check(); next == nil || ctx.Err() == nil {
			err = next
		}
	}
	return nil
}
