package integration

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"example.com/kith/api/client"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/peerproc"
	"example.com/kith/internal/socket"
)

const fileLimit, surge = 256, 300

// limitFiles is `ulimit -n` for a peer that runs.
func (p *node) limitFiles(limit uint64) {
	p.t.Helper()
	noErrors(p.t, unix.Prlimit(p.PID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: fileLimit}, nil))
}

// requireReserve requires that an eighth of the limit is free for the store.
func (p *node) requireReserve() {
	p.t.Helper()
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.PID()))
	if noErrors(p.t, err); len(open) > fileLimit*7/8 {
		p.t.Fatalf("%s has %d descriptors open", p.Name, len(open))
	}
}

// shortage returns the problem with descriptors that `peer doctor` reports, if any.
func (p *node) shortage() (text string, err error) {
	r := p.cli("doctor")
	for line := range strings.Lines(r.stdout) {
		if strings.HasPrefix(line, "problem: ") && strings.Contains(line, "descriptors") {
			text = line
		}
	}
	return text, r.err()
}

func (p *node) awaitShortage(of string) {
	p.t.Helper()
	eventually(p.t, func(context.Context) error {
		text, err := p.shortage()
		if err == nil && (!strings.Contains(text, of) || of == "" && text != "") {
			return fmt.Errorf("the doctor of %s says %q, want %q", p.Name, text, of)
		}
		return err
	})
}

// startLimited runs a peer under `ulimit -n`.
func (p *node) startLimited(flags ...string) {
	p.t.Helper()
	p.Wrapper = []string{"/bin/sh", "-c", fmt.Sprintf(`ulimit -n %d && exec "$0" "$@"`, fileLimit)}
	p.start(flags...)
}

func startEcho(t *testing.T) (port string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	noErrors(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() { _, _ = io.Copy(conn, struct{ io.Reader }{conn}); conn.Close() }()
		}
	}()
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
}

func echoes(conn net.Conn) error {
	_ = conn.SetDeadline(time.Now().Add(patience))
	if _, err := conn.Write([]byte{1}); err != nil {
		return err
	}
	_, err := conn.Read(make([]byte, 1))
	return err
}

// crowd opens a surge of connections, and keeps those that pass try, which may be nil.
func crowd(t *testing.T, network, addr string, try func(net.Conn) error) (conns []net.Conn, leave func()) {
	t.Helper()
	leave = func() {
		for _, conn := range conns {
			conn.Close()
		}
	}
	t.Cleanup(leave)
	for range surge {
		conn, err := net.Dial(network, addr)
		if err == nil && try != nil {
			if err = try(conn); err != nil {
				conn.Close()
			}
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("connection %d was neither taken nor refused", len(conns)+1)
		}
		if err == nil {
			conns = append(conns, conn)
		}
	}
	return conns, leave
}

func TestForwardsLeaveTheStoreItsDescriptors(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	near, far := n.add(), n.add()
	near.cli("init").ok()
	near.startLimited()
	token := near.invite("--uses", "2")
	far.startLimited("--token", token)
	roomy := n.add()
	roomy.start("--token", token)
	n.awaitReplicas(3)
	far.cli("resource", "add", "echo", "--port", startEcho(t)).ok()

	for _, c := range []struct{ from, refuser *node }{{near, near}, {roomy, far}, {far, far}} {
		eventually(t, func(context.Context) error { return c.from.cli("locate", "echo").err() })
		events := startFeed[client.ForwardEvent](t, c.from.Dir, "forward", "echo")
		awaitText(t, events.path, "\n")
		addr := events.last().Listen
		conns, leave := crowd(t, "tcp", addr, echoes)
		if len(conns) < 50 || len(conns) == surge {
			t.Fatalf("%s took %d connections", c.from.Name, len(conns))
		}
		awaitText(t, events.path, "limit of open files is 256")
		for i := range 6 {
			n.peers[i%3].pipe(make([]byte, 1<<20), "put", fmt.Sprint("k", i), "-", "--timeout=50s").ok()
		}
		near.requireReserve()
		far.requireReserve()
		c.refuser.awaitShortage("forwarded connections")
		noErrors(t, echoes(conns[0]), echoes(conns[len(conns)-1]))

		leave()
		c.refuser.awaitShortage("")
		eventually(t, func(context.Context) error {
			conn, err := net.Dial("tcp", addr)
			if err != nil {
				return err
			}
			defer conn.Close()
			return echoes(conn)
		})
	}
	roomy.Kill() // so that the next write needs both of the others
	near.pipe(make([]byte, 1<<20), "put", "last", "-", "--timeout=50s").ok()
	if !strings.Contains(far.Log(), "short of descriptors") {
		t.Error("the log does not tell of the shortage")
	}
}

func freeAddr(t *testing.T) string {
	port, err := peerproc.FreePort()
	noErrors(t, err)
	return fmt.Sprint("127.0.0.1:", port)
}

// fetch returns the status and the text of a page, over a new connection.
func fetch(ctx context.Context, url string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	res, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return "", err
	}
	defer res.Body.Close()
	text, err := io.ReadAll(res.Body)
	return fmt.Sprint(res.StatusCode, " ", string(text)), err
}

func wantPage(t *testing.T, url, phrase string) {
	t.Helper()
	eventually(t, func(ctx context.Context) error {
		page, err := fetch(ctx, url)
		if err == nil && !strings.Contains(page, phrase) {
			return fmt.Errorf("%s is %.200q, without %q", url, page, phrase)
		}
		return err
	})
}

// listeningPeer has every kind of listener, and a task.
type listeningPeer struct {
	*node
	t                 *testing.T
	web, dns, tcp, ws string
}

func startListeningPeer(t *testing.T) listeningPeer {
	p := listeningPeer{node: newNetwork(t).add(), t: t, web: freeAddr(t), dns: freeAddr(t), ws: freeAddr(t)}
	p.tcp = fmt.Sprint("127.0.0.1:", p.Port)
	p.cli("init").ok()
	_, wsPort, _ := net.SplitHostPort(p.ws)
	p.startLimited("--http", p.web, "--dns", p.dns, "--listen", "/ip4/127.0.0.1/tcp/"+wsPort+"/ws", "--config", writeConfig(t, `tasks: {greet: {command: [echo, hello]}}`))
	return p
}

// awaitServing requires an answer from each listener.
func (p listeningPeer) awaitServing() {
	p.t.Helper()
	eventually(p.t, func(context.Context) error { return p.pipe(make([]byte, 1<<20), "put", "k", "-").err() })
	p.cli("task", "run", "greet").prints("hello\n")
	wantPage(p.t, "http://"+p.web+"/metrics", "200 ")
	wantPage(p.t, "http://"+p.ws, "404 ")
	eventually(p.t, func(ctx context.Context) error {
		_, _, err := (&dns.Client{Net: "tcp"}).ExchangeContext(ctx, new(dns.Msg).SetQuestion("p1.peer.kith.", dns.TypeA), p.dns)
		return err
	})
	eventually(p.t, func(context.Context) error {
		conn, err := net.Dial("tcp", p.tcp)
		if err != nil {
			return err
		}
		defer conn.Close()
		return echoes(conn) // libp2p greets first
	})
}

func TestEveryListenerKeepsToTheBudget(t *testing.T) {
	t.Parallel()
	p := startListeningPeer(t)
	// The clients have said something, so that the server waits longer for more.
	_, leaveWeb := crowd(t, "tcp", p.web, func(conn net.Conn) error {
		_, err := io.WriteString(conn, "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
		return err
	})
	wantPage(t, "http://"+p.web+"/metrics", "503 the peer has no descriptors to spare for more connections to the dashboard: its limit of open files is 256")
	wantPage(t, "http://"+p.web+"/healthz", "200 ok")
	p.requireReserve()
	leaveWeb()
	p.awaitShortage("")

	_, leaveSocket := crowd(t, "unix", socket.Path(p.Dir), func(conn net.Conn) error {
		_, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: peer\r\n\r\n")
		return err
	})
	eventually(t, func(ctx context.Context) error {
		if r := p.cli("put", "refused", "v"); r.code != 5 || !strings.Contains(r.stderr, "limit of open files is 256") {
			return errors.New(r.String())
		}
		conn, err := grpc.NewClient("unix:"+socket.Path(p.Dir), grpc.WithTransportCredentials(insecure.NewCredentials()))
		if err != nil {
			return err
		}
		defer conn.Close()
		err = conn.Invoke(ctx, "/kith.v1.ObjectService/Get", &kithv1.GetRequest{}, &kithv1.GetResponse{})
		if status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), "limit of open files is 256") {
			return fmt.Errorf("gRPC gives %w", err)
		}
		return nil
	})
	p.awaitShortage("connections to the control socket")
	p.requireReserve()
	leaveSocket()

	var leaves []func()
	for _, addr := range []string{p.tcp, p.ws, p.dns} {
		_, leave := crowd(t, "tcp", addr, nil)
		leaves = append(leaves, leave)
	}
	p.pipe(make([]byte, 1<<20), "put", "k", "-").ok()
	p.cli("task", "run", "greet").prints("hello\n")
	p.requireReserve()
	for _, leave := range leaves {
		leave()
	}
	p.awaitServing()
	p.awaitShortage("")
	if log := p.Log(); !strings.Contains(log, "more connections from peers") || !strings.Contains(log, "more DNS connections") {
		t.Error("the log does not tell of each shortage")
	}
}

func TestListenersAndChecksOutwaitHavingNoDescriptors(t *testing.T) {
	t.Parallel()
	p := startListeningPeer(t)
	p.cli("resource", "add", "echo", "--port", startEcho(t), "--check-tcp", "--check-interval", "100ms").ok()
	p.must(func(ctx context.Context) error { _, err := p.Client.Status(ctx); return err }) // its connection stays open
	p.limitFiles(0)
	for network, addrs := range map[string][]string{"tcp": {p.web, p.dns, p.tcp, p.ws}, "unix": {socket.Path(p.Dir)}} {
		for _, addr := range addrs {
			conn, err := net.Dial(network, addr)
			noErrors(t, err)
			defer conn.Close()
		}
	}
	eventually(t, func(ctx context.Context) error {
		d, err := p.Client.Diagnose(ctx, "")
		if err == nil && !(slices.ContainsFunc(d.Findings, func(f client.Finding) bool { return strings.Contains(f.Text, "short of descriptors") }) &&
			strings.Contains(p.Log(), "more health checks")) {
			return fmt.Errorf("no check has waited, or the findings are %v", d.Findings)
		}
		return err
	})
	p.limitFiles(fileLimit)
	p.awaitServing()
	if strings.Contains(p.Log(), "unhealthy") {
		t.Error("the peer blamed a resource for its own shortage")
	}
}

func TestCommandsTakeTurnsAtTheDescriptors(t *testing.T) {
	t.Parallel()
	const count = 40 // together they would need more than the limit
	p, dir := newNetwork(t).add(), t.TempDir()
	gate, config := filepath.Join(dir, "gate"), filepath.Join(dir, "peer.yaml")
	noErrors(t, unix.Mkfifo(gate, 0o600), os.WriteFile(config, nil, 0o600))
	p.cli("init").ok()
	p.startLimited("--config", config)

	command := fmt.Sprintf(`[sh, -c, ': < "$0"; echo {}', %q], timeout: 1m`, gate)
	var resources, probes []string
	for i := range count {
		resources = append(resources, fmt.Sprintf("r%d: {check: {command: %s, interval: 1h}}", i, command))
		probes = append(probes, fmt.Sprintf("p%d: {command: %s, interval: 1h}", i, command))
	}
	noErrors(t, os.WriteFile(config, fmt.Appendf(nil, "task_slots: %d\ntasks: {gated: {command: %s}}\nresources: {%s}\nplugins: {probes: {%s}}",
		count, command, strings.Join(resources, ", "), strings.Join(probes, ", ")), 0o600), p.Signal(unix.SIGHUP))
	awaitText(t, p.Dir+".log", "reloaded the configuration")
	var batch sync.WaitGroup
	defer batch.Wait()
	batch.Go(func() {
		if r := p.pipe([]byte(strings.Repeat("x\n", count)), "task", "run", "gated", "--each", "-"); r.stdout != strings.Repeat("{}\n", count) {
			t.Error(r)
		}
	})
	p.awaitShortage("tasks, health checks, runs of plugins")
	p.requireReserve()
	p.pipe(make([]byte, 1<<20), "put", "k", "-").ok()

	open, err := os.OpenFile(gate, os.O_RDWR, 0)
	noErrors(t, err)
	t.Cleanup(func() { open.Close() })
	eventually(t, func(context.Context) error {
		if healthy := strings.Count(p.Log(), "resource is healthy"); healthy != count {
			return fmt.Errorf("%d resources are healthy", healthy)
		}
		return nil
	})
	batch.Wait()
	p.awaitShortage("")
	if log := p.Log(); strings.Contains(log, "unhealthy") || strings.Contains(log, "a plugin failed") {
		t.Error("a check or a probe failed")
	}
}
