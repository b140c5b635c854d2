package main

import (
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"example.com/kith/internal/display"
)

// runLine executes a command line against a directory where no peer runs.
func runLine(t *testing.T, args ...string) (code int, stdout, stderr string) {
	t.Setenv("PEER_DATA_DIR", t.TempDir())
	t.Setenv("PEER_CONFIG", "")
	var out, errs strings.Builder
	code = newApp(strings.NewReader(""), &out, &errs).execute(args)
	return code, out.String(), errs.String()
}

func TestWrongUsageExitsWith2(t *testing.T) {
	for line, want := range map[string]string{
		"":                           "name one of the commands",
		"resource":                   "name one of the commands",
		"membres":                    "did you mean members?",
		"resource remove x":          "did you mean rm or move?",
		"help membres":               "did you mean members?",
		"status now":                 "takes no arguments",
		"put k":                      "VALUE is missing",
		"put k two words":            "too many arguments",
		"put k v --if-version -1":    `"-1"`,
		"put k v --id=":              "--id is empty",
		"get k --bogus":              "unknown flag: --bogus",
		"get k --timeout 5":          "--timeout",
		"get k --timeout 0s":         "must be positive",
		"get k --data-dir=":          "--data-dir is empty",
		"call k op --threads -1":     "-1 threads",
		"resource add x --attr gpu":  "KEY=VALUE",
		"invite --role king":         "member, admin or guest",
		"invite --uses 0":            "at least 1",
		"invite --ttl -1h":           "must be positive",
		"demo --peers 2":             "from 3",
		"group show one --group two": "name one group",
		"forwrd wiki --listen :8080": "did you mean forward?",
		"forward wiki --lisen :8080": "did you mean --listen?",
		"forward wiki -listen :8080": "did you mean --listen?",
		"task run greet -n":          "put -- before",
		"invite --ttl 7d":            "--ttl: expected a duration such as",
		"resource add x --port http": "--port: expected a whole number",
		"invite lsit":                "did you mean list?",
		"run --token kithapi_abc":    "this is an API token",
		"--version":                  "`peer version`",
		"run kith1abc":               "give a token with --token",
	} {
		code, stdout, stderr := runLine(t, strings.Fields(line)...)
		if code != 2 || stdout != "" || !strings.Contains(stderr, want) {
			t.Errorf("peer %s: exit %d, stdout %q, stderr %q; want exit 2 and %q", line, code, stdout, stderr, want)
		}
	}
}

func TestInvitationIsNotTakenForAnAPIToken(t *testing.T) {
	t.Setenv("PEER_API", "127.0.0.1:0")
	t.Setenv("PEER_API_TOKEN", "kith1secret")
	if code, _, stderr := runLine(t, "get", "k"); code != 1 || !strings.Contains(stderr, "holds an invitation") || strings.Contains(stderr, "secret") {
		t.Errorf("exit %d, stderr %q", code, stderr)
	}
}

func TestNegativeNumbersAreArguments(t *testing.T) {
	for line, want := range map[string]string{
		"call k op -1":               "-1",
		"call k op -1 --id -2":       "-1",
		"--json call k op --id x -1": "-1",
		"call k op --json -.5":       "-.5",
		"call k op -- -x":            "-x",
	} {
		var got []string
		a := newApp(nil, nil, nil)
		root := &cobra.Command{Use: "peer"}
		root.PersistentFlags().Bool("json", false, "")
		call := callCommand(a)
		call.RunE = func(_ *cobra.Command, args []string) error { got = args; return nil }
		root.AddCommand(call)
		a.prepare(root)
		root.SetArgs(escapeNegativeNumbers(root, strings.Fields(line)))
		if err := root.Execute(); err != nil || !reflect.DeepEqual(got, []string{"k", "op", want}) {
			t.Errorf("peer %s: got %q, %v", line, got, err)
		}
	}
}

func TestEveryCommandHasAnExampleAndIsInTheManual(t *testing.T) {
	manual, err := os.ReadFile("../../docs/reference/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		path := cmd.CommandPath()
		code, help, _ := runLine(t, append(strings.Fields(path)[1:], "--help")...)
		if _, examples, _ := strings.Cut(help, "Examples:"); code != 0 || cmd.Short == "" || !strings.Contains(examples, path) {
			t.Errorf("the help of %s lacks a summary or an example:\n%s", path, help)
		}
		if !strings.Contains(string(manual), "`"+path) {
			t.Errorf("docs/reference/commands.md does not list %s", path)
		}
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(newApp(nil, nil, nil).root())
}

func TestControlCharactersAreShownAndNotSent(t *testing.T) {
	const hostile = "é\x1b[2J\u009b\u202e\x7f\r\n\t"
	if got, want := plain(hostile+"\xff"), `é\x1b[2J\u009b\u202e\x7f\r\n\t\xff`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if got, want := table([]string{"a\tb", "c", ""}, []string{"d", "e\n", "f"}), "a\\tb  c\nd     e\\n  f\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	var out strings.Builder
	var back string
	if err := display.WriteJSON(&out, hostile); err != nil {
		t.Fatal(err)
	}
	err := json.Unmarshal([]byte(out.String()), &back)
	if err != nil || back != hostile || strings.ContainsFunc(strings.TrimSuffix(out.String(), "\n"), display.IsControl) {
		t.Errorf("JSON %q reads back as %q, %v", out.String(), back, err)
	}
}
