package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"example.com/kith/api"
	"example.com/kith/api/client"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/socket"
)

const peakUnit = "MiB at the fullest peer's peak"

// peaks measures the memory that greedy and stuck clients cost, each on new peers.
func (b *bench) peaks(ctx context.Context) error {
	cases := []struct {
		work string
		run  func(context.Context, *kithCluster) error
	}{
		{"A batch asks 1,000 times for 4 MiB", greedyBatch},
		{"200 watchers stop; 1,000 values of 20 kB", stalledWatchers(1000, 20_000, watchByClient)},
		{"200 watchers stop; 20 values of 1 MB", stalledWatchers(20, 1_000_000, watchByClient)},
		{"200 watchers stop; 5 values of 4 MB", stalledWatchers(5, 4_000_000, watchByClient)},
		{"200 gRPC watchers stop; 20 values of 1 MB", stalledWatchers(20, 1_000_000, watchByGRPC)},
		{"Plugins with 1 MiB grow a table, and recurse", greedyPlugins},
	}
	for range b.runs {
		for _, c := range cases {
			err := b.withKith(ctx, func(ctx context.Context, k *kithCluster) error {
				ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
				defer cancel()
				before := memory(k, "VmHWM")
				err := c.run(ctx, k)
				b.results.add(kithName, c.work, "MiB before", before)
				b.results.addWithTarget(kithName, c.work, peakUnit, memory(k, "VmHWM"), atMost(256))
				return err
			})
			if err != nil {
				return fmt.Errorf("%s: %w", c.work, err)
			}
		}
	}
	return nil
}

func greedyBatch(ctx context.Context, k *kithCluster) error {
	peer, batch := k.peers[0].Client, &client.Batch{}
	if err := putValues(ctx, peer, "large", 1, api.MaxValueBytes); err != nil {
		return err
	}
	for range 1000 {
		batch.Get("large0")
	}
	results, err := peer.RunBatch(ctx, batch)
	served := slices.DeleteFunc(results, func(r client.BatchResult) bool { return errors.Is(r.Err, api.ErrInvalid) })
	if err == nil && len(served) != api.MaxTxnBytes/api.MaxValueBytes {
		err = fmt.Errorf("%d gets were not refused", len(served))
	}
	return err
}

// watchFunc calls pause once the watch has begun, and returns when it has seen so many objects.
type watchFunc func(ctx context.Context, dataDir string, pause func(), objects int) error

func watchByClient(ctx context.Context, dataDir string, pause func(), objects int) error {
	peer := client.New(dataDir)
	defer peer.Close()
	for update, err := range peer.Watch(ctx, "watched/") {
		if update.Current {
			pause()
		}
		objects -= len(update.Changes)
		if err != nil || objects == 0 {
			return err
		}
	}
	return ctx.Err()
}

func watchByGRPC(ctx context.Context, dataDir string, pause func(), objects int) error {
	conn, err := dial(socket.Path(dataDir))
	if err != nil {
		return err
	}
	defer conn.Close()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, "/kith.v1.ObjectService/Watch")
	if err == nil {
		err = errors.Join(stream.SendMsg(&kithv1.WatchRequest{Prefix: "watched/"}), stream.CloseSend())
	}
	for err == nil && objects > 0 {
		res := &kithv1.WatchResponse{}
		err = stream.RecvMsg(res)
		if res.Current {
			pause()
		}
		objects -= len(res.Events)
	}
	return err
}

// stalledWatchers also has one that keeps reading, and five that go on afterwards.
func stalledWatchers(count, size int, watch watchFunc) func(context.Context, *kithCluster) error {
	return func(ctx context.Context, k *kithCluster) error {
		const stalled, resumed, settling = 200, 5, 3 * time.Second
		peer, resume := k.peers[0], make(chan struct{})
		checked, ctx := errgroup.WithContext(ctx)
		var begun, others sync.WaitGroup
		defer others.Wait()
		staying, leave := context.WithCancel(ctx)
		defer leave()
		for i := range stalled + 1 {
			begun.Add(1)
			started := sync.OnceFunc(begun.Done)
			watchUntil := func(end <-chan struct{}) error {
				defer started()
				return watch(staying, peer.Dir, func() {
					started()
					if i < stalled {
						<-end
					}
				}, count)
			}
			if i >= stalled-resumed {
				checked.Go(func() error { return watchUntil(resume) })
			} else {
				others.Go(func() { _ = watchUntil(staying.Done()) })
			}
		}
		begun.Wait()
		err := putValues(ctx, peer.Client, "watched/", count, size)
		time.Sleep(settling)
		close(resume)
		return errors.Join(err, checked.Wait())
	}
}

// plugin returns a module that describes the operation NAME.op, which runs the code.
func plugin(name, code string) []byte {
	sized := func(text string) string { return string(rune(len(text))) + text }
	describe := "\x41\x00\x41\x00\x41" + string(rune(len(name+".op"))) + "\x10\x00" // reply(0, 0, length)
	return []byte("\x00asm\x01\x00\x00\x00" +
		"\x01" + sized("\x02\x60\x00\x00\x60\x03\x7f\x7f\x7f\x00") + // types
		"\x02" + sized("\x01"+sized("kith")+sized("reply")+"\x00\x01") + // imports
		"\x03" + sized("\x02\x00\x00") + // functions
		"\x04" + sized("\x01\x70\x00\x01") + // a table
		"\x05" + sized("\x01\x00\x01") + // a memory
		"\x07" + sized("\x03"+sized("kith_describe")+"\x00\x01"+sized("kith_call")+"\x00\x02"+sized("memory")+"\x02\x00") +
		"\x0a" + sized("\x02"+sized("\x00"+describe+"\x0b")+sized("\x00"+code+"\x0b")) +
		"\x0b" + sized("\x01\x00\x41\x00\x0b"+sized(name+".op")))
}

func greedyPlugins(ctx context.Context, k *kithCluster) error {
	peer := k.peers[0].Client
	for name, code := range map[string]string{
		"table":     "\xd0\x70\x41\x80\x80\x80\x18\xfc\x0f\x00\x1a", // table.grow by 50 million
		"recursion": "\x10\x02",
	} {
		if _, err := peer.AddPlugin(ctx, plugin(name, code), client.PluginLimits{MemoryMiB: 1}); err != nil {
			return err
		}
		if _, err := peer.Call(ctx, "object", name+".op", nil); err == nil || !strings.Contains(err.Error(), "limit of 1 MiB") {
			return errors.Join(fmt.Errorf("the limit did not stop %s.op", name), err)
		}
	}
	return nil
}
