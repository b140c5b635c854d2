// Peer runs a peer of a Kith network, and is its command line: each command
// parses its arguments, calls the control API and prints the answer.
package main

import (
	"fmt"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"

	"example.com/kith/internal/child"
)

// sections lists every command, in the order of the help.
var sections = []section{
	{"Network", []command{
		demoCommand,
		initCommand,
		runCommand,
		inviteCommand,
		statusCommand,
		membersCommand,
		eventsCommand,
		doctorCommand,
		connectCommand,
		leaveCommand,
	}},
	{"Services and resources", []command{
		resourceCommand,
		forwardCommand,
		locateCommand,
		findCommand,
		nearbyCommand,
	}},
	{"Objects", []command{
		putCommand,
		getCommand,
		deleteCommand,
		listCommand,
		watchCommand,
		historyCommand,
		callCommand,
		txnCommand,
		resultCommand,
		exportCommand,
		importCommand,
		groupCommand,
	}},
	{"Tasks", []command{
		taskCommand,
		drainCommand,
	}},
	{"Locks and messages", []command{
		lockCommand,
		publishCommand,
		subscribeCommand,
		queryCommand,
		broadcastCommand,
		electCommand,
	}},
	{"Access", []command{
		accessCommand,
		promoteCommand,
		demoteCommand,
		revokeCommand,
		tokenCommand,
		auditCommand,
	}},
	{"Backup and recovery", []command{
		backupCommand,
		restoreCommand,
		salvageCommand,
		adoptCommand,
		etcdCommand,
	}},
	{"Analysis", []command{
		quorumCommand,
		simCommand,
	}},
	{"Setup", []command{
		configCommand,
		reloadCommand,
		pluginCommand,
		completionCommand,
		versionCommand,
	}},
}

type section struct {
	title    string
	commands []command
}

type command func(*app) *cobra.Command

func main() {
	if os.Getpid() == 1 {
		code, err := child.Init()
		if err != nil {
			fmt.Fprintln(os.Stderr, "peer:", err)
			code = 1
		}
		os.Exit(code)
	}
	// A crash then ends with SIGABRT. Go's own exit code, 2, means a mistake in the input here.
	debug.SetTraceback("crash")
	os.Exit(newApp(os.Stdin, os.Stdout, os.Stderr).execute(os.Args[1:]))
}
