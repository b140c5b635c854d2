package integration

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"testing"

	"example.com/kith/internal/peerproc"
)

func TestInternetForwardBetweenTwoNATs(t *testing.T) {
	w := newInternet(t)
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip("curl is not installed")
	}
	_, a, b := hubAndHomes(w, w.site(randomPorts), w.site(randomPorts))
	var server *httptest.Server
	a.do(func() {
		server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(largePage()) }))
	})
	defer server.Close()
	a.cli("resource", "add", "wiki", "--port", fmt.Sprint(server.Listener.Addr().(*net.TCPAddr).Port), "--check-tcp").ok()
	addr := (&node{Peer: &peerproc.Peer{Dir: b.dir}}).forward(t, "wiki")
	if page := b.sh("curl -q --silent --show-error --max-time 50 --noproxy '*' http://%s/", addr); page != string(largePage()) {
		t.Errorf("%d other bytes came", len(page))
	}
}
