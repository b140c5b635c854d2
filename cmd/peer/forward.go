package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/mattn/go-isatty"
	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/run"
)

func forwardCommand(a *app) *cobra.Command {
	var forwarding client.Forwarding
	var stdio bool
	cmd := &cobra.Command{
		Use:        "forward NAME",
		SuggestFor: []string{"tunnel", "port-forward", "ssh"},
		Short:      "Reach a service through a local port, or standard input and output",
		Long: `Listen on a local port, and carry each connection to a peer that has published the
service with 'peer resource add NAME --port PORT', even one behind a NAT. Of several,
idle and near ones get the connections, and one that fails is passed over.

It runs until Ctrl-C or, if it is given, --timeout. For a forward that lasts, see
'forwards' in the configuration.

With --stdio it makes one connection, and ends with that. For ssh, put this in
~/.ssh/config:

  Host home
    ProxyCommand peer forward ssh --peer %h --stdio`,
		Example: `  peer forward wiki --listen 127.0.0.1:8080
  peer forward db --listen 127.0.0.1:5432 --peer ben --wait
  peer forward dns --udp --listen 127.0.0.1:5353`,
		RunE: func(cmd *cobra.Command, args []string) error {
			forwarding.Name = args[0]
			flags := cmd.Flags()
			switch {
			case stdio && (flags.Changed("listen") || flags.Changed("idle-timeout") || forwarding.UDP):
				return api.Errorf(api.ErrInvalid, "--stdio carries one TCP connection; it does not go with --listen, --udp or --idle-timeout")
			case stdio:
				return a.caller.stream(func(ctx context.Context, peer *client.Client) error {
					return forwardStdio(ctx, a.console, peer, forwarding)
				})
			}
			return a.caller.stream(func(ctx context.Context, peer *client.Client) error {
				for event, err := range peer.Forward(ctx, forwarding) {
					if err == nil {
						err = a.console.print(event, plain(forwardText(event))+"\n")
					}
					if err != nil {
						return err
					}
				}
				return nil
			})
		},
	}
	cmd.Flags().StringVar(&forwarding.Listen, "listen", "127.0.0.1:0", "the `HOST:PORT` to listen on; port 0 picks a free one")
	cmd.Flags().StringVar(&forwarding.Peer, "peer", "", "use only this `PEER`, given by its whole name or its ID")
	cmd.Flags().BoolVar(&stdio, "stdio", false, "connect standard input and output, in place of a port")
	cmd.Flags().BoolVar(&forwarding.UDP, "udp", false, "carry datagrams, to a service that was added with --udp")
	cmd.Flags().DurationVar(&forwarding.IdleTimeout, "idle-timeout", 0, "forget a UDP client after this long without a datagram (default 1m)")
	cmd.Flags().BoolVar(&forwarding.Wait, "wait", false, "wait for the service, if nobody offers it yet")
	return cmd
}

func forwardText(e client.ForwardEvent) string {
	if e.Holder == nil {
		return fmt.Sprintf("%s leads nowhere for now: %s", e.Listen, e.Problem)
	}
	text := fmt.Sprintf("%s leads to %s on %s", e.Listen, e.Holder.Name, e.Holder.PeerName)
	if e.Holder.Port != 0 {
		text += fmt.Sprint(", port ", e.Holder.Port)
	}
	return text
}

// forwardStdio ends when both directions have, and passes on the end of each.
func forwardStdio(ctx context.Context, con *console, peer *client.Client, f client.Forwarding) error {
	conn, err := dialService(ctx, peer, f)
	if err != nil {
		return err
	}
	defer conn.Close()
	sent, received := make(chan error, 1), make(chan error, 1)
	input := &noteFailure{Reader: con.stdin}
	go func() { // nothing can interrupt a read of standard input, so it may last until the process ends
		if _, err := io.Copy(conn, input); err == nil {
			_ = conn.CloseWrite() // as with a failed write, reading finds the reason
		}
		sent <- input.err
	}()
	go func() {
		_, err := io.Copy(con.stdout, conn)
		if out, ok := con.stdout.(io.Closer); ok && err == nil {
			err = out.Close()
		}
		received <- err
	}()
	awaitInput := !readsTerminal(con.stdin) // nobody should have to type an end of file
	for awaitOutput := true; awaitOutput || awaitInput; {
		select {
		case err = <-sent:
			awaitInput = false
		case err = <-received:
			awaitOutput = false
		case <-ctx.Done():
			err = api.Errorf(api.ErrUnknown, "stopped before the connection had ended")
		}
		if err != nil {
			_ = conn.Reset()
			return err
		}
	}
	return conn.Close()
}

func dialService(ctx context.Context, peer *client.Client, f client.Forwarding) (conn *client.Conn, err error) {
	for range run.Tries(ctx, 100*time.Millisecond, time.Second) {
		conn, err = peer.DialService(ctx, client.Target{Name: f.Name, Peer: f.Peer})
		if mayPass := errors.Is(err, api.ErrNotFound) || errors.Is(err, api.ErrUnavailable); !f.Wait || !mayPass {
			break
		}
	}
	return conn, err
}

// noteFailure tells a failed read from the failed write that io.Copy may return.
type noteFailure struct {
	io.Reader
	err error
}

func (r *noteFailure) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		r.err = fmt.Errorf("cannot read standard input: %w", err)
	}
	return n, err
}

func readsTerminal(r io.Reader) bool {
	file, ok := r.(*os.File)
	return ok && isatty.IsTerminal(file.Fd())
}
