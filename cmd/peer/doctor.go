package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith/api/client"
	"example.com/kith/internal/display"
)

func doctorCommand(a *app) *cobra.Command {
	var check bool
	cmd := &cobra.Command{
		Use:   "doctor [PEER]",
		Short: "Say what is wrong, and what to do",
		Long: `Say what is wrong, and what to do about it: members that cannot be reached, groups
without a quorum, services that fail their checks, a full disk or a wrong clock.

It also shows whether others can dial this peer, whether it is safe to turn off, and
the link to PEER or to each member: its path, round trip, clock skew and version.`,
		Example: `  peer doctor
  peer doctor ben
  peer doctor --check >/dev/null || echo "Kith needs attention"
  peer doctor --json | jq -e '.needed_by == []' && sudo poweroff`,
		RunE: func(_ *cobra.Command, args []string) error {
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				d, err := peer.Diagnose(ctx, strings.Join(args, ""))
				if err != nil {
					return err
				}
				err = a.console.print(d, describeSelf(d)+describeLinks(d)+describeFindings(d.Findings))
				if problem := slices.IndexFunc(d.Findings, isProblem); err == nil && check && problem >= 0 {
					return errors.New(d.Findings[problem].Text)
				}
				return err
			})
		},
	}
	cmd.Flags().BoolVar(&check, "check", false, "exit with code 1 if there is a problem; notes do not count")
	return cmd
}

func isProblem(f client.Finding) bool { return f.Severity == "problem" }

var reachabilities = map[string]string{
	"public":   "public: other sites can dial it",
	"hidden":   "hidden behind a NAT or firewall",
	"loopback": "loopback: this machine only",
	"guest":    "guest: it dials members, and nobody dials it",
	"unknown":  "unknown: no member at another site has tested it",
}

func describeSelf(d client.Diagnosis) string {
	rows := [][]string{
		{"Peer", fmt.Sprintf("%s (%s), version %s", d.Name, shortID(d.ID), d.Version)},
		{"Reachability", reachabilities[d.Reachability]},
	}
	if len(d.OutsideIPs) > 0 {
		rows = append(rows, []string{"Seen as", strings.Join(d.OutsideIPs, ", ")})
	}
	if len(d.Relays) > 0 {
		rows = append(rows, []string{"Relays", peerNames(d.Relays...)})
	}
	if d.UDP != "unknown" {
		rows = append(rows, []string{"UDP", d.UDP})
	}
	off := "yes: no group loses its quorum"
	if len(d.NeededBy) > 0 {
		off = "no: there would be no quorum in " + strings.Join(d.NeededBy, ", ")
	}
	return table(append(rows, []string{"Safe to turn off", off})...)
}

func describeLinks(d client.Diagnosis) string {
	if len(d.Links) == 0 {
		return ""
	}
	rows := [][]string{{"PEER", "PATH", "OVER", "RTT", "CLOCK SKEW", "VERSION"}}
	for _, l := range d.Links {
		if l.Error != "" {
			rows = append(rows, []string{peerNames(l.PeerRef), "none", "-", "-", "-", "-"})
			continue
		}
		rows = append(rows, []string{
			peerNames(l.PeerRef), describePath(l.Path, l.Relay), l.Transport, describeRTT(l.RTT),
			fmt.Sprintf("%+.1fs", l.ClockSkew.Round(100*time.Millisecond).Seconds()), l.Version,
		})
	}
	text := "\n" + table(rows...)
	if d.LinksOmitted > 0 {
		text += fmt.Sprintf("%d more members were not examined; name one to see it.\n", d.LinksOmitted)
	}
	return text
}

func describePath(path client.Path, relay client.PeerRef) string {
	switch path {
	case "":
		return "-"
	case client.PathRelayed:
		return "relayed via " + peerNames(relay)
	}
	return string(path)
}

func describeRTT(rtt time.Duration) string {
	if rtt == 0 {
		return "-"
	}
	return fmt.Sprintf("%.1fms", rtt.Seconds()*1000)
}

func describeFindings(findings []client.Finding) string {
	if len(findings) == 0 {
		return "\nNothing is wrong.\n"
	}
	var text strings.Builder
	for _, f := range findings {
		if !f.Since.IsZero() {
			f.Text += " That has been so for " + display.Duration(time.Since(f.Since)) + "."
		}
		fmt.Fprintf(&text, "\n%s: %s\n  %s\n", plain(f.Severity), plain(f.Text), plain(f.Advice))
	}
	return text.String()
}
