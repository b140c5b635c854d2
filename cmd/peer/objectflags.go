package main

import (
	"context"
	"crypto/rand"
	"errors"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/display"
)

// objectFlags are the flags that commands on objects share. A command declares
// those that it takes.
type objectFlags struct {
	cmd       *cobra.Command
	group     string
	id        string
	ifVersion uint64
	guard     guardFlags
	streamed  bool // --timeout bounds only a stretch without progress
}

func (f *objectFlags) addGroup(cmd *cobra.Command) {
	f.cmd = cmd
	cmd.Flags().StringVar(&f.group, "group", api.MainGroup, "the replica `GROUP`")
}

// addWrite declares the flags of every write.
func (f *objectFlags) addWrite(cmd *cobra.Command) {
	f.addGroup(cmd)
	cmd.Flags().StringVar(&f.id, "id", "", "for 24 hours, a repeat with this `REQUEST` id returns the first result and changes nothing")
}

func (f *objectFlags) addIfVersion(cmd *cobra.Command) {
	cmd.Flags().Uint64Var(&f.ifVersion, "if-version", 0, "fail with exit code 4 unless the object has version `N`; 0: unless it is absent")
}

// write is like call, for a change to objects. It sends a request id even if
// the user gave none, so that an unknown outcome can always be retried.
func (c *caller) write(f *objectFlags, fn func(context.Context, *client.Client, []client.Option) error) error {
	if f.id == "" {
		f.id = rand.Text()
	}
	opts, err := f.guardOptions()
	if err != nil {
		return err
	}
	opts = append(opts, client.InGroup(f.group), client.RequestID(f.id))
	if f.cmd.Flags().Changed("if-version") {
		opts = append(opts, client.IfVersion(f.ifVersion))
	}
	call := c.call
	if f.streamed {
		call = c.transfer
	}
	err = call(func(ctx context.Context, peer *client.Client) error { return fn(ctx, peer, opts) })
	return ifUnknown(err, "It is safe to run the command again, through any peer, with --id "+display.ShellWord(f.id))
}

// ifUnknown adds advice to an error that leaves a change in doubt.
func ifUnknown(err error, advice string) error {
	if api.Code(err) != api.Code(api.ErrUnknown) {
		return err
	}
	return errors.Join(err, errors.New("The change may or may not have been made. "+advice))
}
