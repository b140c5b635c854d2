package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"

	"example.com/kith/api/client"
)

const watchInterval = time.Second

// Escape sequences: go to the top left, clear from there down, and cut or wrap
// lines that are too long.
const toTop, eraseBelow, cutLines, wrapLines = "\x1b[H", "\x1b[J", "\x1b[?7l", "\x1b[?7h"

func (a *app) watchMembers() error {
	return a.caller.stream(func(ctx context.Context, peer *client.Client) error {
		ticker := time.NewTicker(watchInterval)
		defer ticker.Stop()
		var shown []client.Member
		for {
			members, err := peer.Members(ctx)
			if ctx.Err() != nil {
				return nil
			}
			if err == nil {
				err = showMembers(a.console, members, shown)
			}
			shown = members
			if err != nil {
				return err
			}
			select {
			case <-ticker.C:
			case <-ctx.Done():
			}
		}
	})
}

func showMembers(con *console, members, before []client.Member) error {
	if isTerminal(con.stdout) && !con.json {
		_, height, _ := term.GetSize(int(con.stdout.(*os.File).Fd())) // 0 if it has no size
		_, err := io.WriteString(con.stdout, membersScreen(members, height))
		return err
	}
	same := func(a, b client.Member) bool { return a.ID == b.ID && a.State == b.State }
	if slices.EqualFunc(members, before, same) {
		return nil
	}
	return con.print(members, membersHeading(members)+"\n"+membersTable(members)+"\n")
}

func membersHeading(members []client.Member) string {
	var counts []string
	for _, state := range []client.State{client.Alive, client.Transit, client.Dead, client.Left} {
		others := slices.DeleteFunc(slices.Clone(members), func(m client.Member) bool { return m.State == state })
		if count := len(members) - len(others); count > 0 {
			counts = append(counts, fmt.Sprint(count, " ", state))
		}
	}
	return time.Now().Format(time.TimeOnly) + "  " + strings.Join(counts, ", ")
}

// membersScreen draws over the previous screen. If not all members fit, those in trouble come first.
func membersScreen(members []client.Member, height int) string {
	const otherLines = 4 // two headings, the line about the rest, and the cursor's
	text := membersHeading(members) + "\n"
	if room := max(height-otherLines, 1); height > 0 && len(members) > room+1 {
		rank := func(m client.Member) int {
			return -slices.Index([]client.State{client.Alive, client.Dead, client.Transit}, m.State)
		}
		members = slices.SortedStableFunc(slices.Values(members), func(a, b client.Member) int { return rank(a) - rank(b) })
		text += membersTable(members[:room]) + fmt.Sprintf("and %d more\n", len(members)-room)
	} else {
		text += membersTable(members)
	}
	return toTop + cutLines + eraseToEnd + strings.ReplaceAll(text, "\n", "\n"+eraseToEnd) + eraseBelow + wrapLines
}
