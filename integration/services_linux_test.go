package integration

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"example.com/kith/api/client"
	"example.com/kith/internal/peerproc"
)

// startCounter serves TCP: it reads to the end, and then says how much that was.
func startCounter(t *testing.T) (addr string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	noErrors(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			if n, err := io.Copy(io.Discard, conn); err == nil {
				fmt.Fprint(conn, n, " bytes")
			}
			conn.Close()
		}
	}()
	return listener.Addr().String()
}

// startUDPEcho answers each datagram with the same, and then with its sender's address.
func startUDPEcho(t *testing.T) (addr string) {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	noErrors(t, err)
	t.Cleanup(func() { socket.Close() })
	go func() {
		buffer := make([]byte, 1<<16)
		for n, from, err := socket.ReadFrom(buffer); err == nil; n, from, err = socket.ReadFrom(buffer) {
			_, _ = socket.WriteTo(buffer[:n], from)
			_, _ = socket.WriteTo([]byte(from.String()), from)
		}
	}()
	return socket.LocalAddr().String()
}

func (p *node) proxyAddr() string {
	ports := regexp.MustCompile(`serving the proxy.*:(\d+)`).FindAllStringSubmatch(p.Log(), -1)
	return "127.0.0.1:" + ports[len(ports)-1][1]
}

// awaitForward waits until a forward of the configuration has a holder, and returns where it listens.
func (p *node) awaitForward(name string) (addr string) {
	p.t.Helper()
	eventually(p.t, func(ctx context.Context) error {
		forwards, err := p.Client.Forwards(ctx)
		for _, f := range forwards {
			if f.Name == name && f.Holder != nil {
				addr = f.Listen
				return nil
			}
		}
		return fmt.Errorf("the forwards are %+v (%w)", forwards, err)
	})
	return addr
}

func TestReachingServices(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 1)
	holder, user := n.peers[0], n.add()
	config := saveConfig(t, filepath.Join(n.dir, "peer.yaml"), "proxy: 127.0.0.1:0\nforwards:\n  wiki: {listen: '127.0.0.1:0'}\n")
	user.start("--token", holder.invite(), "--config", config, "--label", "zone=attic", "--label", "rack=7")
	eventually(t, n.whole)
	if status := user.cli("status").ok(); !strings.Contains(status, "leads nowhere") {
		t.Errorf("before its service, a forward shows as:\n%s", status)
	}
	holders := startFeed[[]client.Resource](t, user.Dir, "locate", "wiki", "--watch")
	awaitText(t, holders.path, "[]\n")
	web, counter := startWebServer(t, "front page"), startCounter(t)
	holder.cli("resource", "add", "wiki", "--port", web.port, "--check-http", "http://127.0.0.1:"+web.port+"/health", "--check-header", "X-Key: s3cret",
		"--check-interval", "100ms", "--check-timeout", "30s", "--check-failures", "2").ok()
	holder.cli("resource", "add", "count", "--address", counter).ok()
	holder.cli("resource", "add", "private", "--port", web.port, "--allow", holder.Name).ok()
	awaitText(t, holders.path, `"peer_name":"p1"`)

	t.Run("proxy", func(t *testing.T) {
		unpublished := startWebServer(t, "unpublished")
		curl := func(want string, args ...string) {
			t.Helper()
			if out, _ := useTool(t, "curl", append([]string{"-q", "-sS", "--noproxy", "", "-w", " %{http_code}"}, args...)...); !regexp.MustCompile(want).MatchString(out) {
				t.Errorf("want %q from curl %v:\n%.500s", want, args, out)
			}
		}
		for _, way := range []string{"-x http://", "-px http://", "-x socks5h://"} {
			via := strings.Fields(way + user.proxyAddr())
			curl("^front page 200front page 200$", append(via, "http://wiki.kith/", "http://WIKI.resource.kith:81/")...)
			curl("403|SOCKS5", append(via, "http://127.0.0.1:"+unpublished.port+"/")...)
			curl("403|SOCKS5", append(via, "http://private.kith/")...)
		}
		via := []string{"-x", "http://" + user.proxyAddr()}
		curl("no healthy service.*\n 502", append(via, "http://p1.peer.kith:"+unpublished.port+"/")...)
		curl(`"PROXY `+user.proxyAddr()+`" : "DIRECT"`, "--noproxy", "*", "http://"+user.proxyAddr()+"/proxy.pac")

		// A request that is sent ahead of the answer to CONNECT, with a half-close.
		conn, err := net.Dial("tcp", user.proxyAddr())
		noErrors(t, err)
		defer conn.Close()
		_, port, _ := net.SplitHostPort(counter)
		fmt.Fprintf(conn, "CONNECT p1.peer.kith:%s HTTP/1.1\r\nHost: x\r\n\r\n%s", port, strings.Repeat("x", 9000))
		noErrors(t, conn.(*net.TCPConn).CloseWrite(), conn.SetDeadline(time.Now().Add(patience)))
		if got, err := io.ReadAll(conn); err != nil || !strings.HasSuffix(string(got), "\r\n\r\n9000 bytes") {
			t.Errorf("CONNECT gave %q, %v", got, err)
		}
	})

	t.Run("a request is sent once", func(t *testing.T) {
		requests := make(chan string, 10)
		server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if requests <- r.RequestURI; r.URL.Path == "/crash" {
				panic(http.ErrAbortHandler)
			}
		}))
		defer server.Close()
		holder.cli("resource", "add", "app", "--address", server.Listener.Addr().String()).ok()
		conn, err := net.Dial("tcp", user.proxyAddr())
		noErrors(t, err)
		defer conn.Close()
		replies := bufio.NewReader(conn)
		for _, path := range []string{"/?a;b", "/crash"} {
			fmt.Fprintf(conn, "GET http://app.kith%s HTTP/1.1\r\nHost: app.kith\r\n\r\n", path)
			res, err := http.ReadResponse(replies, nil)
			if err == nil {
				res.Body.Close()
			}
			if (err != nil) != (path == "/crash") || len(requests) != 1 || <-requests != path {
				t.Fatalf("GET %s: %v, %v; %d more requests arrived", path, res, err, len(requests))
			}
		}
	})

	t.Run("stdio", func(*testing.T) {
		user.pipe(make([]byte, 1<<20), "forward", "count", "--peer", "p1", "--stdio").prints("1048576 bytes")
		user.cli("forward", "count", "--peer", "p2", "--stdio").fails(3, "p2")
		user.cli("forward", "private", "--stdio").fails(1, "does not allow")
	})

	t.Run("reload and UDP", func(t *testing.T) {
		holder.cli("resource", "add", "echo", "--address", startUDPEcho(t), "--udp").ok()
		wiki := user.awaitForward("wiki")
		saveConfig(t, config, "forwards:\n  wiki: {listen: 8081}\n")
		user.cli("reload").fails(2, "line 2", "8081")
		base := "forwards:\n  wiki: {listen: '127.0.0.1:0'}\n"
		saveConfig(t, config, base+"  count: {listen: '"+counter+"'}\n")
		user.cli("reload").fails(1, "count", "in use")
		saveConfig(t, config, base+"  ping: {service: echo, udp: true, idle_timeout: 1s, listen: '127.0.0.1:0'}\n")
		user.cli("reload", "--json").prints(`{"needs_restart":["proxy"]}` + "\n")
		if now := user.awaitForward("wiki"); now != wiki {
			t.Errorf("a forward that has not changed moved from %s to %s", wiki, now)
		}

		conn, err := net.Dial("udp", user.awaitForward("ping"))
		noErrors(t, err)
		defer conn.Close()
		buffer := make([]byte, 1<<16)
		exchange := func(size int) (sender string, err error) {
			sent := bytes.Repeat([]byte{byte(size)}, size)
			_, _ = conn.Write(sent)
			_ = conn.SetDeadline(time.Now().Add(2 * time.Second))
			if n, err := conn.Read(buffer); err != nil || !bytes.Equal(buffer[:n], sent) {
				return "", fmt.Errorf("%d bytes came back as %d: %w", size, n, err)
			}
			n, err := conn.Read(buffer)
			return string(buffer[:n]), err
		}
		var first string
		for _, size := range []int{0, 1, 1400, 9000} {
			eventually(t, func(context.Context) (err error) { // on a busy machine the session may end first
				first, err = exchange(size)
				return err
			})
		}
		eventually(t, func(context.Context) error {
			<-time.After(1200 * time.Millisecond) // the idle time is what is tested
			if sender, err := exchange(1); err != nil || sender == first {
				return fmt.Errorf("the session from %s outlasts its idle time (%w)", sender, err)
			}
			return nil
		})
	})

	t.Run("failing services", func(t *testing.T) {
		web.sick.Store(true)
		awaitText(t, holders.path, "}]\n[]\n")
		if list := user.cli("resource", "list", "--all").ok(); !regexp.MustCompile(`wiki +p1 .* failing since \d{4}-.*status 503`).MatchString(list) {
			t.Errorf("the network's services:\n%s", list)
		}
		if shown := holder.cli("resource", "list", "--json").ok() + holder.Log(); strings.Contains(shown, "s3cret") {
			t.Errorf("a check's header shows in:\n%s", shown)
		}
		web.sick.Store(false)
	})

	t.Run("a plain restart", func(t *testing.T) {
		user.stop()
		run := peerproc.Command(t.Context(), binary(t), "run", "--data-dir", user.Dir, "--config", config, "--listen", "/ip4/127.0.0.1/tcp/0",
			"--label", "rack-")
		noErrors(t, run.Start())
		defer func() { _, _ = run.Process.Signal(os.Interrupt), run.Wait() }()
		if page, err := useTool(t, "curl", "-q", "-sS", "--noproxy", "*", "http://"+user.awaitForward("wiki")); page != "front page" {
			t.Errorf("through the forward: %q, %v", page, err)
		}
		members, err := user.Client.Members(t.Context())
		if err != nil || len(members) != 2 || members[1].Name != "p2" || fmt.Sprint(members[1].Labels) != "map[zone:attic]" {
			t.Errorf("the members are %+v, %v", members, err)
		}
	})
}
