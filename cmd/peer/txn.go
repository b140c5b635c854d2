package main

import (
	"context"
	"io"
	"math"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/txnfile"
)

func txnCommand(a *app) *cobra.Command {
	var flags objectFlags
	cmd := &cobra.Command{
		Use:   "txn FILE|-",
		Short: "Run a transaction over several objects and groups",
		Long: `Run the transaction in a YAML or JSON file, all or nothing. If a condition does not
hold, the exit code is 4. Each step sees the steps before it.

  conditions:
    - {name: order/7, exists: false}
    - {name: price, value: "12"}         # or version: N
  steps:
    - {call: stock, op: counter.add, args: -1, group: store}
    - {put: order/7, value: paid, ttl: 72h}
    - {delete: cart/7}
    - {get: motd}

Values are taken as they are written; value_base64 and args_base64 give any bytes.
A condition or step without a group means that of --group.`,
		Example: `  peer txn order.yaml --id order-7
  echo 'steps: [get: a, get: b]' | peer txn - --json`,
		RunE: func(cmd *cobra.Command, args []string) error {
			file, err := a.readTxn(args[0])
			if err != nil {
				return err
			}
			run := func(ctx context.Context, peer *client.Client, opts []client.Option) error {
				results, err := peer.Txn(ctx, &file.Txn, opts...)
				if err != nil {
					return err
				}
				return a.console.print(map[string]any{"results": results}, txnTable(file.Steps, results))
			}
			if file.Writes() || cmd.Flags().Changed("id") || flags.guard != (guardFlags{}) {
				return a.caller.write(&flags, run)
			}
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				return run(ctx, peer, []client.Option{client.InGroup(flags.group)})
			})
		},
	}
	flags.addWrite(cmd)
	flags.addGuard(cmd)
	return cmd
}

func (a *app) readTxn(path string) (*txnfile.File, error) {
	if path == "-" {
		return a.parseTxn(a.console.stdin, "standard input")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, api.Errorf(api.ErrInvalid, "cannot read the transaction: %w", err)
	}
	defer file.Close()
	return a.parseTxn(file, path)
}

func (a *app) parseTxn(from io.Reader, name string) (*txnfile.File, error) {
	counted := &io.LimitedReader{R: from, N: math.MaxInt32}
	file, err := txnfile.Read(counted, name)
	a.caller.allowFor(math.MaxInt32 - int(counted.N))
	return file, err
}

func txnTable(steps []txnfile.Step, results []client.StepResult) string {
	if len(steps) == 0 {
		return "The conditions hold.\n"
	}
	rows := [][]string{{"STEP", "NAME", "VERSION", "RESULT"}}
	for i, result := range results[:min(len(results), len(steps))] {
		row := append([]string{steps[i].Action, steps[i].Name}, resultCells(result)...)
		if action := steps[i].Action; (action == "get" || action == "delete") && !result.Found {
			row[len(row)-1] = "(not found)"
		}
		rows = append(rows, row)
	}
	return table(rows...)
}

// resultCells returns a result's version, if it has one, and its value.
func resultCells(result client.StepResult) []string {
	cells := []string{"", excerpt(result.Value, int64(len(result.Value)))}
	if result.Version != 0 {
		cells[0] = strconv.FormatUint(result.Version, 10)
	}
	return cells
}

func resultCommand(a *app) *cobra.Command {
	var flags objectFlags
	var wait bool
	cmd := &cobra.Command{
		Use:   "result ID",
		Short: "Print the result of an earlier write",
		Long: `Print what the put, delete, call or txn with this --id returned, through whichever
peer it was made, or fail as it did. The exit code is 3 if no such write has
committed in the last 24 hours; one that is still running may yet.

A get or delete that found no object is an empty row, and no failure.`,
		Example: `  peer result order-1042
  peer result render-7 --wait --timeout 5m`,
		RunE: func(_ *cobra.Command, args []string) error {
			opts := []client.Option{client.InGroup(flags.group)}
			if wait {
				opts = append(opts, client.Wait())
			}
			return a.caller.call(func(ctx context.Context, peer *client.Client) error {
				results, err := peer.Result(ctx, args[0], opts...)
				if err != nil {
					return err
				}
				return printResults(a.console, results)
			})
		},
	}
	flags.addGroup(cmd)
	cmd.Flags().BoolVar(&wait, "wait", false, "wait for the write to commit, until --timeout")
	return cmd
}

// printResults shows the result of a call as `peer call` does, and others as a table.
func printResults(con *console, results []client.StepResult) error {
	if !con.json && len(results) == 1 && results[0].Version == 0 && len(results[0].Value) > 0 {
		return printResult(con, results[0].Value)
	}
	rows := [][]string{{"STEP", "VERSION", "RESULT"}}
	for i, result := range results {
		rows = append(rows, append([]string{strconv.Itoa(i + 1)}, resultCells(result)...))
	}
	return con.print(map[string]any{"results": results}, table(rows...))
}
