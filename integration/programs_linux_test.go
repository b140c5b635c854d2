package integration

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"example.com/kith/api/client"
	"example.com/kith/internal/peerproc"
)

// needPrograms skips a test without them, and returns their paths, which may be in sbin.
func needPrograms(t *testing.T, names ...string) map[string]string {
	paths := map[string]string{}
	for _, name := range names {
		path, err := exec.LookPath(name)
		if err != nil {
			if path, err = exec.LookPath("/usr/sbin/" + name); err != nil {
				t.Skipf("%s is not installed", name)
			}
		}
		paths[name] = path
	}
	return paths
}

// serve runs a program in the namespace until the test ends.
func (ns *namespace) serve(program string, args ...string) {
	log, err := os.Create(filepath.Join(ns.t.TempDir(), "log"))
	noErrors(ns.t, err)
	defer log.Close()
	cmd := peerproc.Command(ns.t.Context(), program, args...)
	cmd.Stdout, cmd.Stderr = log, log
	ns.do(func() { err = cmd.Start() })
	noErrors(ns.t, err)
	ns.t.Cleanup(func() {
		_ = cmd.Wait() // the end of the test has killed it
		if text, _ := os.ReadFile(log.Name()); ns.t.Failed() {
			ns.t.Logf("log of %s:\n%s", program, text)
		}
	})
}

// serveWeb answers every path with largePage.
func (ns *namespace) serveWeb(addr string) {
	var listener net.Listener
	var err error
	ns.do(func() { listener, err = net.Listen("tcp", addr) })
	noErrors(ns.t, err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(largePage()) })}
	go func() { _ = server.Serve(listener) }()
	ns.t.Cleanup(func() { server.Close() })
}

// prints returns a check that a script succeeds, and prints what matches a pattern.
func (ns *namespace) prints(pattern, format string, args ...any) func(context.Context) error {
	return func(ctx context.Context) error {
		script := fmt.Sprintf(format, args...)
		var out []byte
		var err error
		ns.do(func() { out, err = exec.CommandContext(ctx, "sh", "-ec", script).CombinedOutput() })
		if err != nil || !regexp.MustCompile(pattern).Match(out) {
			return fmt.Errorf("want %q from %s (%w):\n%.2000s", pattern, script, err, out)
		}
		return nil
	}
}

// sshSetup makes keys in dir, and the configurations of a server and a client.
func sshSetup(t *testing.T, ns *namespace, dir, dataDir string) (server, client string) {
	ns.sh("cd %s; mkdir -p /run/sshd; ssh-keygen -q -t ed25519 -N '' -f host; ssh-keygen -q -t ed25519 -N '' -f user; echo ada $(cat host.pub) >known", dir)
	server = saveConfig(t, filepath.Join(dir, "sshd_config"), strings.ReplaceAll(`ListenAddress 127.0.0.1:22
HostKey DIR/host
AuthorizedKeysFile DIR/user.pub
AuthenticationMethods publickey
StrictModes no
PidFile none
Subsystem sftp internal-sftp
`, "DIR", dir))
	client = saveConfig(t, filepath.Join(dir, "ssh_config"), fmt.Sprintf(`ProxyCommand %s forward ssh --peer %%h --stdio --data-dir %s
IdentityFile %s/user
IdentitiesOnly yes
UserKnownHostsFile %[3]s/known
BatchMode yes
`, binary(t), dataDir, dir))
	return server, client
}

func TestInternetRealProgramsThroughARelay(t *testing.T) {
	w := newInternet(t)
	programs := needPrograms(t, "curl", "ssh", "ssh-keygen", "scp", "sshd", "rsync", "dig", "dnsmasq")
	dir, home := t.TempDir(), w.site(randomPorts)
	hub, ada, ben := w.server("hub").found("--proxy", "0.0.0.0:1080"), home.machine("ada"), w.site(randomPorts).machine("ben")
	hub.invite(ada)
	config := saveConfig(t, filepath.Join(dir, "ben.yaml"), "forwards:\n  dns: {listen: '127.0.0.1:5353', udp: true}\n")
	ben.launch("--token", hub.token(), "--proxy", "127.0.0.1:1080", "--config", config)
	eventually(t, pathIs(ada, ben, client.PathRelayed))

	// A machine on ada's LAN that runs no peer.
	nas := newNamespace(t)
	nas.plug("lan", home.namespace)
	nasIP := home.lease(nas)
	nas.serveWeb(":80")
	nas.serve(programs["dnsmasq"], "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--host-record=printer.lan,192.0.2.7")
	sshd, ssh := sshSetup(t, ada.namespace, dir, ben.dir)
	ada.serve(programs["sshd"], "-D", "-e", "-f", sshd)
	ada.cli("resource", "add", "ssh", "--port", "22", "--allow", "ben").ok()
	ada.cli("resource", "add", "nas", "--address", nasIP+":80", "--check-tcp", "--check-timeout", "30s").ok()
	ada.cli("resource", "add", "dns", "--address", nasIP+":53", "--udp").ok()
	page := saveConfig(t, filepath.Join(dir, "page"), string(largePage()))

	useAll := func() {
		t.Helper()
		eventually(t, ben.prints(ada.ip, "ssh -F %s ada ip -br addr show lan", ssh))
		eventually(t, ben.prints("^192.0.2.7\n$", "dig @127.0.0.1 -p 5353 +short +time=10 printer.lan"))
		eventually(t, ben.prints("", "curl -q -fsS --noproxy '' -x http://127.0.0.1:1080 http://nas.kith/ | cmp - %s", page))
		// Once each works, none of them may fail.
		for _, script := range []string{
			"curl -q -fsS --noproxy '' -x socks5h://127.0.0.1:1080 http://ada.peer.kith:80/ >copy",
			"ssh -F ssh_config ada cat <page >copy",
			"scp -q -F ssh_config page ada:$PWD/copy",
			"rsync -e 'ssh -F ssh_config' ada:$PWD/page copy",
			"ssh -F ssh_config -o 'ProxyCommand " + binary(t) + " forward ssh --stdio --data-dir " + ben.dir + "' ada cat $PWD/page >copy",
		} {
			ben.sh("cd %s; rm -f copy; %s; cmp page copy", dir, script)
		}
	}
	useAll()
	hub.cli("forward", "ssh", "--peer", "ada", "--stdio").fails(1, "does not allow")

	token := strings.TrimSpace(hub.cli("token", "create", "tablet", "--allow", "service:nas").ok())
	viaHub := func(want, scheme, token, host string) func(context.Context) error {
		return nas.prints(want, "curl -q -s -o /dev/null -w '%%{http_code}' --noproxy '' -x %s://%s:1080 -U 'any:%s' http://%s/ || true", scheme, hub.ip, token, host)
	}
	eventually(t, viaHub("200", "http", token, "nas.kith"))
	eventually(t, viaHub("200", "socks5h", token, "ada.peer.kith"))
	eventually(t, viaHub("403", "http", token, "ssh.kith"))
	eventually(t, viaHub("407", "http", "wrong", "nas.kith"))
	hub.cli("token", "revoke", "tablet").ok()
	eventually(t, viaHub("407", "http", token, "nas.kith"))

	ada.end(os.Kill)
	ada.launch()
	useAll()
	eventually(t, pathIs(ada, ben, client.PathRelayed))
	w.checkNoStrays()
}

func TestInternetDNSBehindResolvers(t *testing.T) {
	w := newInternet(t)
	programs := needPrograms(t, "dig", "dnsmasq", "unbound")
	hub, holder := w.server("hub").found("--dns", "127.0.0.1:8600"), w.server("web1.lan")
	hub.invite(holder)
	eventually(t, w.whole)
	holder.cli("resource", "add", "api.prod", "--port", "8080").ok()

	hub.serve(programs["dnsmasq"], "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--listen-address=127.0.0.1", "--bind-interfaces",
		"--port=5301", "--server=/kith/127.0.0.1#8600")
	// At its strictest, unbound asks for each label in turn and believes every NXDOMAIN.
	dir := t.TempDir()
	hub.serve(programs["unbound"], "-d", "-c", saveConfig(t, filepath.Join(dir, "unbound.conf"), fmt.Sprintf(`server:
  interface: 127.0.0.1@5302
  directory: %q
  chroot: ""
  username: ""
  pidfile: ""
  use-syslog: no
  do-not-query-localhost: no
  domain-insecure: kith
  qname-minimisation-strict: yes
  harden-below-nxdomain: yes
stub-zone:
  name: kith
  stub-addr: 127.0.0.1@8600
`, dir)))
	for _, port := range []int{5301, 5302} {
		eventually(t, hub.prints("SOA", "dig @127.0.0.1 -p %d kith SOA", port))
		for _, c := range [][2]string{
			{"prod.resource.kith", "(?s)NOERROR.*ANSWER: 0"},
			{"lan.peer.kith", "(?s)NOERROR.*ANSWER: 0"},
			{"api.prod.resource.kith", `A\s+` + holder.ip},
			{"web1.lan.peer.kith", `A\s+` + holder.ip},
			{"_api.prod._tcp.resource.kith SRV", `SRV\s+1 1 8080 `},
			{"nothing.prod.resource.kith", "NXDOMAIN"},
			{"wan.peer.kith", "NXDOMAIN"},
		} {
			if err := hub.prints(c[1], "dig @127.0.0.1 -p %d +time=20 %s", port, c[0])(t.Context()); err != nil {
				t.Error(err)
			}
		}
	}
}
