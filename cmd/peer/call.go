package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"example.com/kith/api/client"
)

func callCommand(a *app) *cobra.Command {
	var flags objectFlags
	var threads int
	var decentralised bool
	cmd := &cobra.Command{
		Use:   "call NAME TYPE.OP [ARGS]",
		Short: "Run an operation on an object, exactly once",
		Long: `Run an operation on an object, atomically and exactly once, and print its result.
If ARGS is -, standard input is read. The built-in operations are:

  counter.add N    counter.get       counter.transfer '{"to": NAME, "amount": N}'
  queue.push ITEM  queue.pop         queue.peek    queue.len
  set.add ITEM     set.remove ITEM   set.has ITEM  set.list   set.len   set.pop
  json.merge PATCH json.get`,
		Example: `  peer call hits counter.add 1
  peer call stock counter.add -1 --id order-1042
  peer call jobs queue.push "resize 7.png" --threads 3
  peer call jobs queue.pop --decentralised --id pop-17
  peer call settings json.merge '{"theme": "dark"}'`,
		RunE: func(_ *cobra.Command, args []string) (err error) {
			var opArgs []byte
			if len(args) > 2 {
				if opArgs, err = a.console.input(args[2]); err != nil {
					return err
				}
			}
			a.caller.allowFor(len(opArgs))
			return a.caller.write(&flags, func(ctx context.Context, peer *client.Client, opts []client.Option) error {
				if decentralised {
					opts = append(opts, client.Decentralised())
				}
				result, err := peer.Call(ctx, args[0], args[1], opArgs, append(opts, client.Threads(threads))...)
				if err != nil {
					return err
				}
				return printResult(a.console, result)
			})
		},
	}
	flags.addWrite(cmd)
	flags.addGuard(cmd)
	cmd.Flags().IntVar(&threads, "threads", 0, "run `M` copies on different peers, of which one commits (default: the peer chooses)")
	cmd.Flags().BoolVar(&decentralised, "decentralised", false, "finish even if this peer dies; 'peer result' then fetches the result from any other")
	return cmd
}

// printResult ends a result with a line break. JSON has it as text, and in
// base64 for results that are not text.
func printResult(con *console, result []byte) error {
	doc := map[string]any{"result": string(result), "result_base64": append([]byte{}, result...)}
	if len(result) > 0 && result[len(result)-1] != '\n' {
		result = append(slices.Clip(result), '\n')
	}
	return con.printBytes(doc, result)
}
