package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"io"
	"log"
	"net"
	"os"
	"path"
	"slices"
	"syscall"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/grpc"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/peerproc"
)

// bareServer does only the input and output that a peer cannot avoid, with the same
// libraries. A batch of puts goes to both other servers, all three sync it to a log,
// and Badger gets it later. A batch of gets is one round trip. There are no versions,
// locks, outcomes or lookups, so it stores nothing correctly: it estimates how fast the
// protocol could be if its logic were free. Its goroutines end with the process.
type bareServer struct {
	puts, gets, syncs chan errand
	logged            chan []byte
	others            []io.ReadWriter
}

type errand struct {
	data []byte
	done chan struct{}
}

const (
	bareProtocol = "/bare"
	bareQueue    = 1024
	bareLogBytes = 2 << 20
)

var keyBytes = len(key(0))

func must[T any](result T, err error) T {
	check(err)
	return result
}

func check(err error) {
	if err != nil {
		log.Fatal("a bare server: ", err)
	}
}

func post(to chan<- errand, data []byte) <-chan struct{} {
	e := errand{data, make(chan struct{})}
	to <- e
	return e.done
}

func serveBare(dir string, self int) {
	s := &bareServer{
		puts: make(chan errand, bareQueue), gets: make(chan errand, bareQueue), syncs: make(chan errand, bareQueue),
		logged: make(chan []byte, bareQueue),
	}
	go s.store(bareFile(dir, self, "db"))
	go s.syncLog(bareFile(dir, self, "log"))
	s.connect(dir, self)
	go inBatches(s.puts, true, func(batch []byte) {
		synced := post(s.syncs, batch)
		ask(batch, s.others...)
		<-synced
	})
	go inBatches(s.gets, true, func(batch []byte) { ask(batch, s.others[0]) })
	server := grpc.NewServer(grpc.UnknownServiceHandler(s.handle),
		grpc.NumStreamWorkers(64), grpc.StaticStreamWindowSize(1<<20), grpc.StaticConnWindowSize(1<<20)) // as in a peer
	check(server.Serve(must(new(net.ListenConfig).Listen(context.Background(), "unix", bareFile(dir, self, "sock")))))
}

// handle relies on puts and gets not coming together, since they share the streams.
func (s *bareServer) handle(_ any, stream grpc.ServerStream) error {
	if method, _ := grpc.MethodFromServerStream(stream); path.Base(method) == "Get" {
		get := &kithv1.GetRequest{}
		check(stream.RecvMsg(get))
		<-post(s.gets, []byte(get.Name))
		return stream.SendMsg(&kithv1.GetResponse{Value: value})
	}
	put := &kithv1.PutRequest{}
	check(stream.RecvMsg(put))
	<-post(s.puts, append([]byte(put.Name), put.Value...))
	return stream.SendMsg(&kithv1.PutResponse{})
}

// inBatches runs all waiting errands as one. If it is to gather, it first waits much as
// a peer does: for as many as last time, and for no more than twice the time that took.
func inBatches(errands <-chan errand, gather bool, run func(batch []byte)) {
	expected, took := 0, time.Duration(0)
	for first := range errands {
		batch, late := []errand{first}, time.After(2*took)
		for waiting := gather; waiting && len(batch) < expected; {
			select {
			case e := <-errands:
				batch = append(batch, e)
			case <-late:
				waiting = false
			}
		}
		for range len(errands) {
			batch = append(batch, <-errands)
		}
		var data []byte
		for _, e := range batch {
			data = append(data, e.data...)
		}
		began := time.Now()
		run(data)
		expected, took = len(batch)+len(errands), time.Since(began)
		for _, e := range batch {
			close(e.done)
		}
	}
}

func (s *bareServer) connect(dir string, self int) {
	ctx := context.Background()
	host := must(libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0")))
	host.SetStreamHandler(bareProtocol, s.answer)
	check(os.WriteFile(bareFile(dir, self, "addr"), must(json.Marshal(peer.AddrInfo{ID: host.ID(), Addrs: host.Addrs()})), 0o600))
	for i := 1; i < clusterSize; i++ {
		var other peer.AddrInfo
		check(peerproc.Await(ctx, func() error {
			raw, _ := os.ReadFile(bareFile(dir, (self+i)%clusterSize, "addr")) // nothing is no JSON either
			if err := json.Unmarshal(raw, &other); err != nil {
				return err
			}
			return host.Connect(ctx, other)
		}))
		s.others = append(s.others, must(host.NewStream(ctx, other.ID, bareProtocol)))
	}
}

func ask(batch []byte, streams ...io.ReadWriter) {
	frame := append(binary.BigEndian.AppendUint32(nil, uint32(len(batch))), batch...)
	for _, stream := range streams {
		must(stream.Write(frame))
	}
	for _, stream := range streams {
		must(io.ReadFull(stream, frame[:1]))
	}
}

func (s *bareServer) answer(stream network.Stream) {
	in, size := bufio.NewReaderSize(stream, 16<<10), make([]byte, 4)
	for _, err := io.ReadFull(in, size); err == nil; _, err = io.ReadFull(in, size) {
		batch := make([]byte, binary.BigEndian.Uint32(size))
		must(io.ReadFull(in, batch))
		if bytes.HasSuffix(batch, value) {
			<-post(s.syncs, batch)
		}
		must(stream.Write(size[:1]))
	}
}

func (s *bareServer) syncLog(path string) {
	check(os.WriteFile(path, make([]byte, 2*bareLogBytes), 0o600))
	file := must(os.OpenFile(path, os.O_WRONLY, 0))
	var turn []byte
	inBatches(s.syncs, false, func(batch []byte) {
		must(file.WriteAt(batch, int64(len(turn))))
		check(syscall.Fdatasync(int(file.Fd())))
		if turn = append(turn, batch...); len(turn) > bareLogBytes/2 { // a peer logs each value twice
			s.logged <- turn
			turn = nil
		}
	})
}

func (s *bareServer) store(dir string) {
	db := must(badger.Open(badger.DefaultOptions(dir).WithSyncWrites(true).WithDetectConflicts(false).
		WithCompression(options.None).WithBlockCacheSize(0).WithLogger(nil)))
	for turn := range s.logged {
		puts := slices.SortedFunc(slices.Chunk(turn, keyBytes+valueBytes), bytes.Compare)
		check(db.Update(func(txn *badger.Txn) error {
			for _, put := range puts {
				check(txn.Set(put[:keyBytes], put[keyBytes:]))
			}
			return nil
		}))
	}
}
