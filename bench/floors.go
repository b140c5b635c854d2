package main

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/dgraph-io/badger/v4"
	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
)

// floors measures the libraries alone, which nothing built on them can beat.
func (b *bench) floors(ctx context.Context) error {
	for range b.runs {
		err := errors.Join(
			b.streamFloor(ctx, "TCP", "/ip4/127.0.0.1/tcp/0"),
			b.streamFloor(ctx, "QUIC", "/ip4/127.0.0.1/udp/0/quic-v1"),
			b.badgerFloor(ctx, "Floor: synced Badger commit of 1 value", 1),
			b.badgerFloor(ctx, "Floor: synced Badger commit of 64 values", 64),
		)
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) streamFloor(ctx context.Context, transport, listen string) error {
	const echo = "/echo"
	server, err := libp2p.New(libp2p.ListenAddrStrings(listen))
	if err != nil {
		return err
	}
	defer server.Close()
	server.SetStreamHandler(echo, func(s network.Stream) { _, _ = io.Copy(s, s) })
	caller, err := libp2p.New(libp2p.ListenAddrStrings(listen))
	if err != nil {
		return err
	}
	defer caller.Close()
	if err := caller.Connect(ctx, peer.AddrInfo{ID: server.ID(), Addrs: server.Addrs()}); err != nil {
		return err
	}
	stream, err := caller.NewStream(ctx, server.ID(), echo)
	if err != nil {
		return err
	}
	reply := make([]byte, len(value))
	return b.floor(ctx, "Floor: libp2p stream round trip, "+transport, 1, func() error {
		if _, err := stream.Write(value); err != nil {
			return err
		}
		_, err := io.ReadFull(stream, reply)
		return err
	})
}

func (b *bench) badgerFloor(ctx context.Context, work string, values int) error {
	dir, err := os.MkdirTemp(b.dir, "badger")
	if err != nil {
		return err
	}
	db, err := badger.Open(badger.DefaultOptions(dir).WithSyncWrites(true).WithDetectConflicts(false).WithLogger(nil))
	if err != nil {
		return err
	}
	err = b.floor(ctx, work, values, func() error {
		return db.Update(func(txn *badger.Txn) (err error) {
			for range values {
				err = errors.Join(err, txn.Set([]byte(randomKey(writeKeys)), value))
			}
			return err
		})
	})
	return errors.Join(err, db.Close(), os.RemoveAll(dir))
}

func (b *bench) floor(ctx context.Context, work string, operations int, do func() error) error {
	l, err := drive(ctx, 1, b.duration/3, func(ctx context.Context, _, _ int) error { return errors.Join(do(), ctx.Err()) })
	if err != nil {
		return err
	}
	b.results.add(kithName, work, perSecond, l.rate()*float64(operations))
	b.results.add(kithName, work, medianMillis, l.millis(0.5))
	return nil
}
