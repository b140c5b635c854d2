package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/child"
)

const fenceVariable = "PEER_FENCE"

func lockCommand(a *app) *cobra.Command {
	var flags objectFlags
	var ttl time.Duration
	var try, show bool
	var mode string
	cmd := &cobra.Command{
		Use:   "lock NAME -- COMMAND...",
		Short: "Run a command while holding a lock",
		Long: `Wait for a lock, run a command, and release the lock. The command finds its fencing
token, which is higher than any before it, in PEER_FENCE. Its exit code is passed on.

If the lock cannot be renewed, the command is stopped before anybody else gets
it, and the exit code is 6. A machine that freezes cannot stop anything in time,
so guard writes with --if-lock, and have other systems refuse lower tokens.

Signals are passed on. After one that stops the command, the lock is held until all
its processes have ended.

--timeout bounds the wait (exit code 5), and not the command.`,
		Example: `  peer lock deploy -- ./deploy.sh
  peer lock nightly --try -- ./report.sh
  peer lock leader -- peer put owner ada --if-lock leader
  peer lock hot --mode token -- ./short-step.sh
  peer lock deploy --show`,
		Args: func(cmd *cobra.Command, args []string) error {
			if show && len(args) != 1 {
				return errors.New("with --show, give only the lock's name")
			}
			if !show && (cmd.ArgsLenAtDash() != 1 || len(args) < 2) {
				return errors.New("give the lock's name, then --, then the command")
			}
			return nil
		},
		RunE: func(_ *cobra.Command, args []string) error {
			if show {
				return a.showLock(args[0], flags.group)
			}
			if _, err := exec.LookPath(args[1]); err != nil { // before anybody has to wait for it
				return api.Errorf(api.ErrInvalid, "cannot run the command: %w", err)
			}
			cfg, err := a.flags.config()
			if err = cmp.Or(err, api.CheckName("lock", args[0])); err != nil {
				return err
			}
			peer, err := a.caller.client()
			if err != nil {
				return err
			}
			defer peer.Close()
			opts := []client.Option{client.InGroup(flags.group), client.TTL(ttl), client.Mode(api.LockMode(mode)), client.OnWaiting(waitingNotice(a.console, args[0]))}
			if try {
				opts = append(opts, client.Try())
			}
			signals := make(chan os.Signal, 16)
			defer signal.Stop(signals)
			var lease *client.Lease
			err = a.caller.unbounded(func(ctx context.Context) (err error) {
				signal.Notify(signals, os.Interrupt, syscall.SIGQUIT, syscall.SIGTERM)
				ctx, stop := signal.NotifyContext(ctx, syscall.SIGQUIT)
				defer stop()
				lease, err = peer.Lock(ctx, args[0], opts...)
				return err
			})
			if err != nil {
				return err
			}
			defer releaseLock(a.console, lease)
			signal.Notify(signals, child.PassedSignals()...)
			return runLocked(a.console, lease, child.Attached{Command: args[1:], Signals: signals}, cfg.DataDir)
		},
	}
	flags.addGroup(cmd)
	cmd.Flags().DurationVar(&ttl, "ttl", api.DefaultLockTTL, "how long others wait for a holder that has gone silent")
	cmd.Flags().BoolVar(&show, "show", false, "only say who holds the lock, since when, and who waits")
	cmd.Flags().BoolVar(&try, "try", false, "exit with code 4 if somebody holds the lock")
	cmd.Flags().StringVar(&mode, "mode", string(api.LockLease), "`MODE` is lease, or token for a busy lock: faster, but waiters are not served in strict order")
	return cmd
}

// waitingNotice tells somebody at a terminal why nothing happens. Scripts see only
// their command's output.
func waitingNotice(con *console, name string) func(int) {
	told := -1
	return func(ahead int) {
		if ahead == told || !isTerminal(con.stderr) {
			return
		}
		behind := ""
		told = ahead
		if ahead > 0 {
			behind = fmt.Sprintf(", behind %d", ahead)
		}
		fmt.Fprintf(con.stderr, "Waiting for the lock %s%s.\n", plain(name), behind)
	}
}

func runLocked(con *console, lease *client.Lease, command child.Attached, dataDir string) error {
	if err := con.print(lease.Fence, ""); err != nil {
		return err
	}
	command.Env = []string{fmt.Sprint(fenceVariable, "=", lease.Token), "PEER_DATA_DIR=" + dataDir}
	command.Grace = func() time.Duration { return min(time.Until(lease.Expires()), lease.TTL/5) - lease.TTL/20 }
	err := command.Run(lease.Context())
	if exit, ok := errors.AsType[*child.ExitError](err); ok {
		return exitStatus(exit.Code)
	}
	switch {
	case err == nil:
		return nil
	case lease.Context().Err() != nil:
		return api.Errorf(api.ErrUnknown, "the command was stopped, because %v", err)
	}
	return api.Errorf(api.ErrInvalid, "cannot run the command: %w", err)
}

func releaseLock(con *console, lease *client.Lease) {
	lost := lease.Context().Err() != nil
	timeout := min(defaultTimeout, lease.TTL)
	if lost {
		timeout = min(time.Second, timeout)
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	if err := lease.Release(ctx); err != nil && !lost {
		fmt.Fprintf(con.stderr, "peer: warning: the lock stays taken for up to %v, because %s\n", lease.TTL, plain(err.Error()))
	}
}

// guardFlags make a write depend on a lock.
type guardFlags struct{ lock, lockGroup, fence string }

func (f *objectFlags) addGuard(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.guard.lock, "if-lock", "", "fail with exit code 4 unless the `LOCK` is held under the fencing token")
	cmd.Flags().StringVar(&f.guard.fence, "fence", "", "the fencing `TOKEN` for --if-lock (default: $"+fenceVariable+")")
	cmd.Flags().StringVar(&f.guard.lockGroup, "lock-group", "", "the `GROUP` of that lock (default: as --group)")
}

// guardOptions returns the option for --if-lock, if that was given.
func (f *objectFlags) guardOptions() ([]client.Option, error) {
	flags, fence := f.cmd.Flags(), f.guard.fence
	if !flags.Changed("if-lock") {
		if flags.Changed("fence") || flags.Changed("lock-group") {
			return nil, api.Errorf(api.ErrInvalid, "--fence and --lock-group need --if-lock, with the lock's name")
		}
		return nil, nil
	}
	if !flags.Changed("fence") {
		fence = os.Getenv(fenceVariable)
	}
	token, err := strconv.ParseUint(fence, 10, 64)
	if err != nil {
		return nil, api.Errorf(api.ErrInvalid, "%.80q is not a fencing token; run this under `peer lock`, or give --fence", fence)
	}
	guard := client.Guard(client.Fence{Lock: f.guard.lock, Group: cmp.Or(f.guard.lockGroup, f.group), Token: token})
	return []client.Option{guard}, api.CheckName("lock", f.guard.lock)
}
