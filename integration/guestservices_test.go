package integration

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"example.com/kith/api/client"
	"example.com/kith/internal/peerproc"
)

// serveLines answers each line on a port of loopback with a prefix and that line.
func serveLines(t *testing.T, prefix string) (port string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	noErrors(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				for lines := bufio.NewScanner(conn); lines.Scan(); {
					fmt.Fprintln(conn, prefix, lines.Text())
				}
			}()
		}
	}()
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
}

// forwardedLines runs `peer forward`, and is linesAt for its port.
func (p *node) forwardedLines(t *testing.T, service string) (connect func(want string) net.Conn) {
	port, err := peerproc.FreePort()
	noErrors(t, err)
	address := fmt.Sprint("127.0.0.1:", port)
	cmd := peerproc.Command(t.Context(), binary(t), "--data-dir", p.Dir, "forward", service, "--listen", address, "--wait")
	noErrors(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's end has killed it
	return linesAt(t, port)
}

// linesAt returns a function that waits for a connection on which the wanted service has answered.
func linesAt(t *testing.T, port int) (connect func(want string) net.Conn) {
	address := fmt.Sprint("127.0.0.1:", port)
	return func(want string) (conn net.Conn) {
		t.Helper()
		eventually(t, func(ctx context.Context) (err error) {
			if conn, err = new(net.Dialer).DialContext(ctx, "tcp", address); err != nil {
				return err
			}
			_ = conn.SetDeadline(time.Now().Add(patience))
			fmt.Fprintln(conn, "ping")
			if got, err := bufio.NewReader(conn).ReadString('\n'); got != want+" ping\n" {
				conn.Close()
				return fmt.Errorf("%s answers %q (%w)", address, got, err)
			}
			return nil
		})
		t.Cleanup(func() { conn.Close() })
		return conn
	}
}

func requireCutInTime(t *testing.T, conn net.Conn) {
	t.Helper()
	_ = conn.SetDeadline(time.Now().Add(10 * time.Second))
	if _, err := io.ReadAll(conn); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a connection that has lost its grant ends with %v", err)
	}
}

func TestGuestReachesAndPublishesServices(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 3)
	n.awaitReplicas(3)
	admin := n.peers[0]
	admin.cli("resource", "add", "wiki", "--port", serveLines(t, "wiki")).ok()
	admin.cli("resource", "add", "vault", "--port", serveLines(t, "vault")).ok()
	guest, config := n.add(), filepath.Join(t.TempDir(), "peer.yaml")
	port, err := peerproc.FreePort()
	noErrors(t, err, os.WriteFile(config, fmt.Appendf(nil, "forwards:\n  wiki: {listen: '127.0.0.1:%d'}\n", port), 0o600))
	guest.start("--config", config, "--token", admin.invite("--role", "guest", "--allow", "service:wiki", "--allow", "offer:till", "--allow", "offer:ssh"))
	linesAt(t, port)("wiki")

	guest.cli("forward", "vault", "--listen", "127.0.0.1:0").fails(1, "service:vault")
	guest.pipe([]byte("x\n"), "forward", "vault", "--stdio").fails(1, "service:vault")
	guest.pipe([]byte("x\n"), "forward", "wiki", "--stdio").prints("wiki x\n")
	guest.cli("resource", "add", "wiki", "--port", "1").fails(1, "offer:wiki")
	guest.pipe([]byte("x\n"), "forward", "till", "--stdio").fails(1, "service:till")
	admin.cli("token", "create", "ci", "--allow", "offer:till").fails(2, "only a guest")
	guest.cli("resource", "add", "till", "--port", serveLines(t, "till"), "--check-tcp").ok()
	if found := decode[[]client.Resource](admin.cli("locate", "till", "--json")); len(found) != 1 || found[0].Attrs["kith.guest"] != guest.Name {
		t.Errorf("the guest's service is found as %+v", found)
	}

	// Every member has a service of this name, so the one that holds the guest's has two.
	guest.cli("resource", "add", "ssh", "--port", serveLines(t, "guest")).ok()
	for _, p := range n.peers[:3] {
		p.cli("resource", "add", "ssh", "--port", serveLines(t, "member")).ok()
	}
	guestID := decode[client.Status](guest.cli("status", "--json")).ID
	for _, p := range n.peers[:3] {
		p.pipe([]byte("x\n"), "forward", "ssh", "--stdio").prints("member x\n")
		p.pipe([]byte("x\n"), "forward", "ssh", "--stdio", "--peer", p.Name).prints("member x\n")
		p.pipe([]byte("x\n"), "forward", "ssh", "--stdio", "--peer", guest.Name+".peer.kith").prints("guest x\n")
	}
	admin.cli("forward", "wiki", "--stdio", "--peer", guest.Name).fails(3, "no healthy service")
	namesake := n.add()
	namesake.start("--name", guest.Name, "--token", admin.invite("--role", "guest", "--allow", "service:ssh"))
	namesake.pipe([]byte("x\n"), "forward", "ssh", "--stdio", "--peer", guestID).prints("guest x\n")
	n.peers[1].cli("forward", "ssh", "--stdio", "--peer", guest.Name).fails(2, "names 2 guests")
	namesake.cli("leave").ok()

	member := n.memberOf(guest)
	toTill := n.except(member)[0].forwardedLines(t, "till")
	toTill("till")
	member.Kill()
	toTill("till")
	member.start()

	toWiki := guest.forwardedLines(t, "wiki")
	wiki, till := toWiki("wiki"), toTill("till")
	admin.cli("access", "set", guest.Name, "--allow", "service:wiki").ok()
	requireCutInTime(t, till)
	eventually(t, func(context.Context) error {
		if r := admin.cli("locate", "till"); r.err() == nil {
			return fmt.Errorf("it is still found: %s", r)
		}
		return nil
	})
	fmt.Fprintln(wiki, "still")
	if got, err := bufio.NewReader(wiki).ReadString('\n'); got != "wiki still\n" {
		t.Errorf("a connection that kept its grant has %q, %v", got, err)
	}
	guest.cli("reload").ok()
	admin.cli("revoke", guest.Name).ok()
	requireCutInTime(t, wiki)
}
