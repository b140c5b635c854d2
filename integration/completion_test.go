package integration

import (
	"context"
	"fmt"
	"testing"
)

func (p *node) awaitOffer(want string, words ...string) {
	p.t.Helper()
	eventually(p.t, func(context.Context) error {
		if offered := p.cli(append([]string{"__complete"}, words...)...).ok(); offered != want+":4\n" {
			return fmt.Errorf("after %q it offers %q", words, offered)
		}
		return nil
	})
}

func TestCompletionOffersTasksThatHaveNeverRun(t *testing.T) {
	t.Parallel()
	n := startNetwork(t, 1)
	p := n.peers[0]
	n.add().start("--token", p.invite(), "--config", writeConfig(t, "tasks: {greet: {command: [/bin/echo]}, build: {command: [/bin/echo]}}"))
	p.awaitOffer("build\ngreet\n", "task", "run", "")
	p.awaitOffer("greet\n", "task", "keep", "name", "g")
	eventually(t, func(context.Context) error {
		return p.cli("task", "schedule", "yearly", "greet", "--cron", "0 0 1 1 *").err()
	})
	p.awaitOffer("yearly\n", "task", "stop", "")
}
