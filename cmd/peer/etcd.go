package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

func etcdCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "etcd",
		Short:   "Move from etcd to an ordered group",
		Long:    `Move from etcd to an ordered group, which 'peer run --etcd' serves to etcd's clients.`,
		Example: "  peer etcd import 127.0.0.1:2379",
	}
	cmd.AddCommand(etcdImportCommand(a))
	return cmd
}

func etcdImportCommand(a *app) *cobra.Command {
	var group, caFile, certFile, keyFile, user string
	cmd := &cobra.Command{
		Use:   "import ENDPOINT",
		Short: "Copy a running etcd's keys into a group",
		Long: `Copy the keys and leases of a running etcd into an ordered group that has no keys,
and create the group if there is none. Stop etcd's writers first: the copy is of one
moment. The group's revisions continue above etcd's, and history is not copied.
It is the peer that connects to ENDPOINT. There is no time limit, unless --timeout
is given.`,
		Example: `  peer etcd import 127.0.0.1:2379
  peer etcd import https://10.0.0.5:2379 --cacert ca.crt --cert client.crt --key client.key`,
		RunE: func(_ *cobra.Command, args []string) error {
			from := client.EtcdSource{Endpoint: args[0]}
			from.User, from.Password, _ = strings.Cut(user, ":")
			from.Password = cmp.Or(from.Password, os.Getenv("ETCDCTL_PASSWORD"))
			if err := errors.Join(readPEM(caFile, &from.CA), readPEM(certFile, &from.Cert), readPEM(keyFile, &from.Key)); err != nil {
				return err
			}
			return a.caller.stream(func(ctx context.Context, peer *client.Client) error {
				done, err := peer.ImportEtcd(ctx, group, from)
				if err != nil {
					return err
				}
				return a.console.print(done, describeEtcdImport(done))
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&group, "group", api.EtcdGroup, "copy into this `GROUP`")
	flags.StringVar(&caFile, "cacert", "", "trust the authority in this PEM `FILE` (default: the system's)")
	flags.StringVar(&certFile, "cert", "", "show etcd the certificate in this PEM `FILE`")
	flags.StringVar(&keyFile, "key", "", "the PEM `FILE` with the key of --cert")
	flags.StringVar(&user, "user", "", "log in as `NAME`[:PASSWORD]; prefer ETCDCTL_PASSWORD for the password")
	return cmd
}

func readPEM(file string, into *[]byte) (err error) {
	if file == "" {
		return nil
	}
	if *into, err = os.ReadFile(file); err != nil {
		return api.Errorf(api.ErrInvalid, "cannot read a certificate or key: %w", err)
	}
	return nil
}

func describeEtcdImport(done client.EtcdImport) string {
	text := fmt.Sprintf("Copied etcd's revision %d into the group %s (keys: %d, leases: %d), which is now at revision %d.\n",
		done.SourceRevision, plain(done.Group), done.Keys, done.Leases, done.Revision)
	if done.MissedRevisions > 0 {
		text += fmt.Sprintf("etcd went on to revision %d meanwhile, and the copy lacks those changes. To have them, stop its writers, delete the group and import again.\n",
			done.SourceRevision+done.MissedRevisions)
	}
	return text
}
