package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

func auditCommand(a *app) *cobra.Command {
	var ago time.Duration
	var object, group string
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Show who changed the network, or last wrote an object",
		Long: `Show who admitted, revoked, granted, changed a group, restored or added a plugin,
and when, oldest first. The latest 10,000 entries are kept. With --object, show who
last wrote that object.`,
		Example: `  peer audit --since 24h
  peer audit --object config/db`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var since time.Time
			switch given := cmd.Flags().Changed; {
			case given("group") && !given("object"):
				return api.Errorf(api.ErrInvalid, "--group names the group of an object, so it needs --object")
			case given("since") && ago <= 0:
				return api.Errorf(api.ErrInvalid, "--since is %s; it must be positive, such as 24h", ago)
			case given("since"):
				since = time.Now().Add(-ago)
			}
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				if cmd.Flags().Changed("object") {
					record, err := peer.LastWrite(ctx, object, client.InGroup(group))
					if err != nil {
						return err
					}
					older := func(r client.AuditRecord) bool { return !r.Time.IsZero() && r.Time.Before(since.Truncate(time.Second)) }
					return printAudit(a.console, slices.DeleteFunc([]client.AuditRecord{record}, older))
				}
				records, unread, err := peer.Audit(ctx, since)
				if err != nil {
					return err
				}
				if len(unread) > 0 {
					fmt.Fprintf(a.console.stderr, "peer: warning: changes to the settings of these groups are missing, since they have no quorum: %s\n", plain(strings.Join(unread, ", ")))
				}
				return printAudit(a.console, records)
			})
		},
	}
	cmd.Flags().DurationVar(&ago, "since", 0, "show only what is no older than this")
	cmd.Flags().StringVar(&object, "object", "", "show who last wrote the object `NAME`")
	cmd.Flags().StringVar(&group, "group", api.MainGroup, "the object's replica `GROUP`")
	return cmd
}

func printAudit(con *console, records []client.AuditRecord) error {
	rows := [][]string{{"TIME", "BY", "ACTION", "SUBJECT", "DETAIL"}}
	for _, r := range records {
		when, by := r.Time.Local().Format(time.DateTime), cmp.Or(r.By.Name, r.By.ID)
		switch {
		case r.Time.IsZero():
			when, by, r.Detail = "unknown", "unknown", "written through an older release"
		case r.By.Kind != "peer":
			by = r.By.Kind + " " + by
		}
		rows = append(rows, []string{when, by, r.Action, cmp.Or(r.SubjectName, r.Subject), r.Detail})
	}
	return con.print(records, table(rows...))
}
