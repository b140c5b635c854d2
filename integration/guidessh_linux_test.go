package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// The guide's commands, on two machines behind NATs. The reader has an sshd, and a key for it.
func TestInternetGuideToSSH(t *testing.T) {
	w := newInternet(t)
	programs := needPrograms(t, "ssh", "ssh-keygen", "sshd")
	page, err := os.ReadFile("../docs/guides/getting-started.md")
	noErrors(t, err)
	commands := regexp.MustCompile(`(?m)^(home|laptop)\$ (.+)$`).FindAllStringSubmatch(string(page), -1)
	if len(commands) == 0 {
		t.Fatal("the guide has no commands for home and laptop")
	}
	dir, home, laptop := t.TempDir(), w.site(randomPorts).machine("home"), w.site(randomPorts).machine("laptop")
	w.server("hub").found().invite(home, laptop)
	eventually(t, w.whole)
	sshd, _ := sshSetup(t, home.namespace, dir, laptop.dir)
	home.serve(programs["sshd"], "-D", "-e", "-f", sshd)
	eventually(t, home.prints(":22 ", "ss -ltn"))
	noErrors(t, os.Mkdir(filepath.Join(dir, ".ssh"), 0o700))
	saveConfig(t, filepath.Join(dir, ".ssh", "config"), strings.ReplaceAll("IdentityFile DIR/user\nIdentitiesOnly yes\nUserKnownHostsFile DIR/known\nHostKeyAlias ada\nBatchMode yes\n", "DIR", dir))

	var printed string
	for _, command := range commands {
		m := map[string]*machine{"home": home, "laptop": laptop}[command[1]]
		// ssh does not go by $HOME. What is piped in is typed into the remote shell.
		setup := fmt.Sprintf(`export HOME=%s PEER_DATA_DIR=%s PATH=%s:$PATH; ssh() { command ssh -F ~/.ssh/config "$@"; }`, dir, m.dir, filepath.Dir(binary(t)))
		printed = m.sh("%s; echo ip -br addr show lan | %s", setup, command[2])
	}
	if !strings.Contains(printed, home.ip+"/") {
		t.Errorf("the shell is not at %s:\n%s", home.ip, printed)
	}
}
