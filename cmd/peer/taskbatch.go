package main

import (
	"context"
	"iter"

	"golang.org/x/sync/errgroup"

	"example.com/kith/api/client"
)

// outputsAtOnce bounds the outputs that are being read, or wait to be printed. Reading one takes
// two round trips, so one at a time would fall behind a batch of short tasks.
const outputsAtOnce = 16

// readOutputs returns the whole output of each of some tasks that have ended.
func readOutputs(ctx context.Context, peer *client.Client, tasks []client.Task) ([]client.TaskOutput, error) {
	outputs := make([]client.TaskOutput, len(tasks))
	reads, ctx := errgroup.WithContext(ctx)
	for i, t := range tasks {
		reads.Go(func() (err error) {
			outputs[i], err = wholeOutput(ctx, peer, t.ID, client.Wait())
			return err
		})
	}
	return outputs, reads.Wait()
}

// mergedNews is WatchTasks, but yields as one the news that came while the caller was busy.
func mergedNews(ctx context.Context, peer *client.Client, id string) iter.Seq2[client.TaskNews, error] {
	return func(yield func(client.TaskNews, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		arrived := make(chan client.TaskNews, 32*outputsAtOnce)
		var watching errgroup.Group
		watching.Go(func() error {
			defer close(arrived)
			for news, err := range peer.WatchTasks(ctx, id) {
				if err != nil {
					return err
				}
				select {
				case arrived <- news:
				case <-ctx.Done(): // which also ends the watch
				}
			}
			return nil
		})
		defer func() {
			cancel()
			_ = watching.Wait() // an error has been yielded, or is no longer wanted
		}()
		for news := range arrived {
			for range len(arrived) {
				later := <-arrived
				news = client.TaskNews{Tasks: append(news.Tasks, later.Tasks...), CutOff: later.CutOff}
			}
			if !yield(news, nil) {
				return
			}
		}
		if err := watching.Wait(); err != nil {
			yield(client.TaskNews{}, err)
		}
	}
}
