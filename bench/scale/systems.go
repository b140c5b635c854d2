package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"

	"example.com/kith/api/client"
	"example.com/kith/internal/peerproc"
	"example.com/kith/internal/socket"
)

const (
	kithName, serfName = "kith", "serf"
	// address is private, as a peer that listens only on loopback leaves out its work on NATs.
	address = "10.77.0.1"
	// Members listen from firstPort on, below the ports that the system hands out.
	firstPort, maxSize = 10000, 5000
)

// system is a growing network of processes.
type system interface {
	// add starts one more member.
	add(context.Context) (*view, error)
	pids() []int
	killAll()
}

func nameOf(member int) string { return fmt.Sprint("m", member) }

var (
	kithChange = regexp.MustCompile(`member is (alive|transit|dead)"? name=(m\d+)`)
	serfChange = regexp.MustCompile(`EventMember(Join|Failed): (m\d+) `)
)

type kithPeers struct {
	binary, dir string
	peers       []*peerproc.Peer
}

func (k *kithPeers) add(ctx context.Context) (*view, error) {
	name := nameOf(len(k.peers))
	p, err := peerproc.New(k.binary, name, filepath.Join(k.dir, name))
	if err != nil {
		return nil, err
	}
	p.IP, p.Port = address, firstPort+len(k.peers)
	k.peers = append(k.peers, p)
	v := newView(name, p.Dir+".log", kithChange)
	defer p.Client.Close()
	if len(k.peers) == 1 {
		if out, err := peerproc.Command(ctx, k.binary, "init", "--data-dir", p.Dir).CombinedOutput(); err != nil {
			return nil, fmt.Errorf("peer init: %w: %s", err, out)
		}
		return v, p.Start(ctx)
	}
	token, err := k.peers[0].Client.Invite(ctx, client.Invitation{})
	if err != nil {
		return nil, err
	}
	if err := p.Launch("--token", token); err != nil {
		return nil, err
	}
	return v, peerproc.Await(ctx, func() error {
		if err := v.read(); err != nil || v.othersAlive() > 0 {
			return err
		}
		return fmt.Errorf("%s has not joined: %s", name, p.Log())
	})
}

func (k *kithPeers) launchAll() error {
	for _, p := range k.peers {
		if err := p.Launch(); err != nil {
			return err
		}
	}
	return nil
}

func (k *kithPeers) pids() (pids []int) {
	for _, p := range k.peers {
		pids = append(pids, p.PID())
	}
	return pids
}

func (k *kithPeers) killAll() {
	for _, p := range k.peers {
		if p.Running() {
			_ = p.Signal(os.Kill) // all first, or the last would have time to accuse the rest
		}
	}
	for _, p := range k.peers {
		p.Kill()
	}
}

func (k *kithPeers) profile(ctx context.Context, member int, name string) ([]byte, error) {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket.Path(k.peers[member].Dir))
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://peer/debug/pprof/"+name, nil)
	if err != nil {
		return nil, err
	}
	res, err := (&http.Transport{DialContext: dial, DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer res.Body.Close()
	return io.ReadAll(res.Body)
}

func (k *kithPeers) goroutines(ctx context.Context, member int) (total float64, err error) {
	text, err := k.profile(ctx, member, "goroutine?debug=1")
	if err == nil {
		_, err = fmt.Sscanf(string(text), "goroutine profile: total %f", &total)
	}
	return total, err
}

// saveProfiles does nothing without a directory.
func (k *kithPeers) saveProfiles(ctx context.Context, dir string) error {
	if dir == "" {
		return nil
	}
	for _, name := range []string{"goroutine", "heap"} {
		data, err := k.profile(ctx, len(k.peers)/2, name)
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, fmt.Sprintf("%s-%d.pprof", name, len(k.peers))), data, 0o600); err != nil {
			return err
		}
	}
	return nil
}

type serfAgents struct {
	dir    string
	agents []*exec.Cmd
}

func (s *serfAgents) add(context.Context) (*view, error) {
	i := len(s.agents)
	log, err := os.Create(filepath.Join(s.dir, nameOf(i)+".log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	agent := peerproc.Command(context.Background(), "serf", "agent", "-profile=lan", "-node="+nameOf(i),
		fmt.Sprint("-bind=", address, ":", firstPort+i), serfRPC(i),
		fmt.Sprint("-retry-join=", address, ":", firstPort), "-retry-interval=1s")
	agent.Stdout = log
	if err := agent.Start(); err != nil {
		return nil, err
	}
	s.agents = append(s.agents, agent)
	return newView(nameOf(i), log.Name(), serfChange), nil
}

func serfRPC(member int) string { return fmt.Sprint("-rpc-addr=127.0.0.1:", firstPort+maxSize+member) }

func (*serfAgents) join(ctx context.Context, member int) error {
	if out, err := peerproc.Command(ctx, "serf", "join", serfRPC(member), fmt.Sprint(address, ":", firstPort)).CombinedOutput(); err != nil {
		return fmt.Errorf("serf join: %w: %s", err, out)
	}
	return nil
}

func (s *serfAgents) pids() (pids []int) {
	for _, agent := range s.agents {
		pids = append(pids, agent.Process.Pid)
	}
	return pids
}

func (s *serfAgents) killAll() {
	for _, agent := range s.agents {
		_, _ = agent.Process.Kill(), agent.Wait() // which reports the signal
	}
}
